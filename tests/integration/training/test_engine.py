import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from deepspeed.ops.op_builder import CPUAdamBuilder
from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler

from tests.support import largest_gap, saved_weights, task_for
from tests.support.reference import parity_settings, run, train_plainly
from whisper_ray.runs.events import Scored, Warned
from whisper_ray.training.engine import adam
from whisper_ray.training.engine.loss_scale import read_scaler, restore_scaler


def is_mapped(tensor, folder):
    lines = [
        line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line
    ]
    spans = [[int(edge, 16) for edge in line.split()[0].split("-")] for line in lines]
    return any(start <= tensor.data_ptr() < end for start, end in spans)


def test_loading_maps_the_weights_and_neither_copies_nor_rounds_them(whisper, mt5, tmp_path):
    half = Path(shutil.copytree(whisper, tmp_path / "half"))
    hf.WhisperForConditionalGeneration.from_pretrained(whisper).half().save_pretrained(half)
    mislabelled = Path(shutil.copytree(whisper, tmp_path / "mislabelled"))
    shutil.copy(half / "config.json", mislabelled)
    for folder, dtype in {mt5: torch.float32, half: torch.half, mislabelled: torch.float32}.items():
        model = task_for(folder).network().load(folder)
        assert all(p.dtype == dtype and is_mapped(p, folder) for p in model.parameters())


def test_offload_needs_no_compiler_and_small_groups_change_nothing(mt5, tmp_path, monkeypatch):
    def fail(self):
        raise RuntimeError("c++: not found")

    monkeypatch.setattr(CPUAdamBuilder, "load", fail)
    monkeypatch.setattr(adam, "GROUP_ELEMENTS", 2000)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    settings = parity_settings(mt5, tmp_path)
    settings |= {"data.eval": settings["data.train"], "eval": {"on_host": True, "max_tokens": 2}}
    job, events = run(settings, tmp_path / "run", zero={"stage": 1, "offload": "optimizer"})
    assert "c++: not found" in next(e.message for e in events if isinstance(e, Warned))
    assert largest_gap(saved_weights(job.folder.model), train_plainly(settings, tmp_path)[0]) < 1e-5
    before, after = (event.metrics["loss"] for event in events if isinstance(event, Scored))
    assert after < before


@pytest.mark.compiles
@pytest.mark.parametrize(("stage", "offload"), [(2, "optimizer"), (3, "all")])
def test_deepspeeds_cpu_adam_gives_the_same_weights(mt5, tmp_path, stage, offload):
    settings = parity_settings(mt5, tmp_path)
    job, events = run(settings, tmp_path / "run", zero={"stage": stage, "offload": offload})
    assert not any(isinstance(event, Warned) for event in events)
    assert largest_gap(saved_weights(job.folder.model), train_plainly(settings, tmp_path)[0]) < 1e-5


def test_the_loss_scale_and_its_age_pass_between_both_scalers():
    theirs = DynamicLossScaler(512, 2000, 1, 1, False)
    for _ in range(7):
        theirs.update_scale(overflow=False)
    torchs = torch.amp.GradScaler("cpu")
    restore_scaler(torchs, read_scaler(theirs))
    again = DynamicLossScaler(2**16, 2000, 1, 1, False)
    restore_scaler(again, read_scaler(torchs))
    assert read_scaler(again) == {"loss_scale": 512, "loss_scale_age": 7}
    for _ in range(2000):
        for scaler in (theirs, again):
            scaler.update_scale(overflow=False)
        assert theirs.cur_scale == again.cur_scale
    assert again.cur_scale == 1024
