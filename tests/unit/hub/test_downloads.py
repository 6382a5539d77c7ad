import pickle
import uuid

import huggingface_hub
import pytest

from tests.support.hub import ModelHub, serving_a_model
from whisper_ray.errors import RunError, UserError
from whisper_ray.hub import ModelFiles, downloads, forget_commits

CONFIG = b'{"model_type": "t5"}'


def version(weights):
    return {"config.json": CONFIG, "spiece.model": b"pieces", "pytorch_model.bin": weights}


def weights_of(model):
    return (model.folder_with_weights() / "pytorch_model.bin").read_bytes()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = ModelHub(f"me/{uuid.uuid4().hex}")
    hub.first = hub.push(version(b"first"))
    with serving_a_model(hub) as endpoint:
        constants, template = huggingface_hub.constants, "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(downloads, "BUSY_DELAYS_S", (0, 0, 0))
        yield hub


def as_a_new_process():
    forget_commits()
    downloads.download.cache_clear()


def test_a_node_downloads_the_commit_that_the_driver_found(hub):
    sent = pickle.dumps(ModelFiles.find(hub.name))
    hub.push(version(b"second"))
    assert weights_of(ModelFiles.find(hub.name)) == b"first"
    as_a_new_process()
    assert weights_of(ModelFiles.find(hub.name)) == b"second"
    assert weights_of(earlier := pickle.loads(sent)) == b"first"
    assert earlier.pinned == f"{hub.name}@{hub.first}"
    assert ModelFiles.find(earlier.pinned) == earlier
    assert ModelFiles.find(hub.name).digest() != earlier.digest()


def test_a_revision_follows_the_name(hub):
    commit = hub.push(version(b"proposed"), ref="refs/pr/1")
    model = ModelFiles.find(f"{hub.name}@refs/pr/1")
    assert (model.name, model.commit, weights_of(model)) == (hub.name, commit, b"proposed")
    with pytest.raises(UserError, match="no such branch, tag or commit"):
        ModelFiles.find(f"{hub.name}@v9")


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again_and_the_cache_stands_in(hub, status):
    hub.failures = [status, None, status]  # the commit, and then the list of files
    assert weights_of(ModelFiles.find(hub.name)) == b"first"
    as_a_new_process()
    hub.failures = [status] * 99
    assert weights_of(ModelFiles.find(hub.name)) == b"first"
    with pytest.raises(RunError, match="too busy"):
        ModelFiles.find(f"{hub.name}@never-cached")


def test_a_cached_model_opens_offline(hub, monkeypatch):
    online = ModelFiles.find(hub.name)
    weights_of(online)
    as_a_new_process()
    hub.asked.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    offline = ModelFiles.find(hub.name)
    assert (offline, weights_of(offline), hub.asked) == (online, b"first", [])
