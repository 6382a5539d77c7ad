import gc
import os
import platform
import tempfile

import pytest
from hypothesis import settings

from tests.support import make_t5, make_whisper
from tests.support.s3 import CREDENTIALS, MINIO, S3Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if platform.machine() == "x86_64":  # or `auto` would be bf16 on some CPUs, and fp32 on others
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"
os.environ.update(CREDENTIALS)  # before Ray starts, whose workers inherit them


def pytest_collection_modifyitems(items):
    """The slowest file first, so that another process does the rest meanwhile."""
    items.sort(key=lambda item: item.path.name != "test_end_to_end.py")


def has_a_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="whisper-ray-indexes-")
    config.add_cleanup(cache.cleanup)
    os.environ["WHISPER_RAY_CACHE"] = cache.name
    # DeepSpeed serves one kind of device in a process.
    on_gpu = config.option.markexpr == "gpu" and has_a_gpu()
    os.environ["DS_ACCELERATOR"] = "cuda" if on_gpu else "cpu"


def pytest_runtest_setup(item):
    gc.collect()
    gc.freeze()  # or the end of each run takes seconds, to look through all that is imported
    if item.get_closest_marker("gpu") and os.environ["DS_ACCELERATOR"] != "cuda":
        pytest.skip("needs a CUDA device, and `pytest -m gpu`")


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return make_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def mt5(tmp_path_factory):
    return make_t5(tmp_path_factory.mktemp("mt5"))


@pytest.fixture(autouse=True)
def no_outside_tracking(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not MINIO:
        pytest.skip("needs minio on the PATH: conda-forge's minio-server")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def assets_cache(tmp_path, monkeypatch):
    """Where a bucket's models are copied. The Hub's library reads its constant only on import."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
    return tmp_path
