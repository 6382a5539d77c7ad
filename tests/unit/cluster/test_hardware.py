import shutil
from contextlib import suppress

import pytest

from whisper_ray import UserError
from whisper_ray.cluster import hardware
from whisper_ray.planner import host_memory


@pytest.fixture(autouse=True)
def no_ray_and_no_card(monkeypatch):
    monkeypatch.setattr(hardware, "running_ray", lambda: False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize(
    ("device", "has_driver", "starts"),
    [("auto", False, 1), ("cpu", True, 1), ("auto", True, 0), ("cuda", False, 0)],
)
def test_ray_does_not_start_before_a_gpu_is_checked(monkeypatch, device, has_driver, starts):
    monkeypatch.setattr(shutil, "which", lambda name: name if has_driver else None)
    started = []
    with suppress(UserError):
        hardware.measure_hardware(device, 1, print, start_ray=lambda: started.append(True))
    assert len(started) == starts


def test_free_memory_is_measured_before_ray_takes_some(monkeypatch):
    def start_ray():
        monkeypatch.setattr(host_memory, "available_bytes", lambda: 0)

    monkeypatch.setattr(host_memory, "available_bytes", lambda: 2**50)
    assert hardware.measure_hardware("cpu", 1, print, start_ray=start_ray).host_bytes >= 2**50
