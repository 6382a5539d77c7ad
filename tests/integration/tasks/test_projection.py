"""Which of Whisper's weights train by default, and in which directions."""

import pytest
import torch
from torch import nn

from tests.support import WHISPER, cost_model_for, demo_clips, task_for, write_rows
from whisper_ray.config import load_config
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.published_shapes import PUBLISHED
from whisper_ray.tasks.speech.skills.projection import (
    measuring_directions,
    project_gradients,
    strongest_directions,
)


def skewed(rows, width):
    """Inputs whose energy falls from one direction to the next, as a layer's do."""
    random = torch.Generator().manual_seed(0)
    turned = torch.linalg.qr(torch.randn(width, width, generator=random)).Q
    return torch.randn(rows, width, generator=random) / torch.arange(1, width + 1) @ turned


def test_a_direction_is_scaled_by_the_mean_energy_over_its_own():
    inputs = skewed(2000, 200)
    energies, directions = torch.linalg.eigh(inputs.double().T @ inputs.double())
    expected = directions * (energies.mean() / energies).clamp(max=1) @ directions.T
    basis = strongest_directions(inputs)
    assert torch.allclose(torch.eye(200) - basis @ basis.T, expected.float(), atol=1e-3)


@pytest.mark.parametrize("inputs", [skewed(3, 100), torch.ones(500, 100), torch.zeros(5, 100)])
def test_no_direction_is_closed_altogether_however_few_the_inputs(inputs):
    basis = strongest_directions(inputs)
    assert torch.linalg.eigvalsh(torch.eye(100) - basis @ basis.T).min() > 0.009


def test_measuring_draws_nothing_from_the_callers_random_numbers():
    before = torch.get_rng_state()
    assert torch.equal(strongest_directions(skewed(99, 80)), strongest_directions(skewed(99, 80)))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("dtype", "allowed"), [(torch.float32, 1e-5), (torch.bfloat16, 0.1)])
def test_a_gradient_is_projected_after_its_weight_has_changed_precision(dtype, allowed):
    model, inputs = nn.Sequential(nn.Linear(80, 4), nn.Linear(4, 4)), skewed(300, 80)
    model[1].requires_grad_(False)
    (plain,) = torch.autograd.grad(model(inputs).square().sum(), model[0].weight)
    with measuring_directions(model) as directions, torch.no_grad():
        model(inputs)
    (basis,) = directions.values()
    project_gradients(model, directions)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)  # as an engine does
    (found,) = torch.autograd.grad(model(inputs.to(dtype)).square().sum(), model[0].weight)
    expected = plain - plain @ basis @ basis.T
    assert (found - expected).norm() < allowed * expected.norm() < allowed * plain.norm() / 3


@pytest.mark.parametrize(
    ("setting", "layers", "trains_vectors"),
    [
        ("skills.keep=true", "123", False),
        ("skills.freeze_layers=0.5", "23", False),
        ("skills.project=false", "123", True),
        ("skills.keep=false", "0123", True),
        ("lora.rank=2", "0123", False),
    ],
)
def test_the_encoders_lowest_layers_and_the_vectors_stay(whisper, setting, layers, trains_vectors):
    task = task_for(whisper, setting)
    with torch.device("meta"):
        model = cost_model_for(PUBLISHED[WHISPER], load_config()).build((4, 1)).model
        adapt(model, task.trainable(task.spec))
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert {name.split(".")[3] for name in trained if "encoder.layers" in name} == set(layers)
    assert any(p.ndim == 1 for p in trained.values()) == trains_vectors


def test_directions_are_measured_on_speech_however_little_a_corpus_has(whisper, tmp_path):
    rows = [clip | {"text": ""} for clip in demo_clips(120)]
    rows[7]["text"] = "A word."
    task = task_for(whisper, "data.language=en", "data.no_speech=true")
    calibration = task.calibration(task.index(write_rows(tmp_path / "a.jsonl", rows), "train"))
    assert [clip["target"] for clip in calibration.clips] == ["A word."]
