"""Windows that lie end to end in a pass give what the stock model gives for each alone."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import sentence_pairs, task_for, tensors
from tests.support.passes import our_gradient, real_windows, relative_gap, sharpened, stock_gradient
from tests.support.reference import parity_settings
from whisper_ray.data.types import Row
from whisper_ray.tasks.batching import standard_size
from whisper_ray.tasks.speech.labels import Labels
from whisper_ray.tasks.speech.varlen import inputs as varlen
from whisper_ray.tasks.speech.varlen.products import attend_by_products


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_pass_has_the_stock_models_loss_and_gradient(whisper, tmp_path, is_frozen):
    task, windows = real_windows(parity_settings(whisper, tmp_path), tmp_path)
    model = sharpened(task.network().load(whisper))
    model.proj_out.requires_grad_(not is_frozen)
    loss, gradient = stock_gradient(model, task, windows)
    batch = task.encode(windows)
    for each in (batch, task.in_standard_sizes(batch)):
        found = our_gradient(model, each)
        assert found[0] == pytest.approx(loss, rel=1e-5)
        assert relative_gap(found[1], gradient) < 1e-4


def test_a_pass_in_bf16_is_near_the_stock_models_in_fp32(whisper, tmp_path):
    task, windows = real_windows(parity_settings(whisper, tmp_path), tmp_path)
    model = sharpened(task.network().load(whisper))
    loss, gradient = stock_gradient(model, task, windows)
    found = our_gradient(model, task.encode(windows), dtype=torch.bfloat16)
    assert found[0] == pytest.approx(loss, rel=1e-2)
    assert relative_gap(found[1], gradient) < 6e-2


@pytest.mark.parametrize(
    ("queries", "keys", "is_causal"),
    [(1, 1, True), (37, 37, True), (9, 400, False), (1000, 1000, False), (1500, 1500, False)],
)
def test_attention_by_products_is_torchs_and_keeps_no_probabilities(queries, keys, is_causal):
    torch.manual_seed(0)
    given = [
        torch.randn(1, count, 3, 8).double().transpose(1, 2) for count in (queries, keys, keys)
    ]
    given, saved = [part.requires_grad_() for part in given], []
    expected = torch.nn.functional.scaled_dot_product_attention(*given, is_causal=is_causal)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = attend_by_products(*given, is_causal)
    torch.testing.assert_close(found, expected)
    pull = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, given, pull) for x in (found, expected)))
    assert sum(map(torch.numel, saved)) == sum(map(torch.numel, given))


def test_standard_sizes_leave_a_text_pass_its_loss(mt5):
    task = task_for(mt5)
    batch = task.encode([Row([pair], 0, 0) for pair in sentence_pairs(11)])
    padded, network = task.in_standard_sizes(batch), task.network()
    assert all(padded.inputs[name].size > array.size for name, array in batch.inputs.items())
    objective = network.objective(network.load(mt5)).eval()
    torch.testing.assert_close(objective(**tensors(padded)), objective(**tensors(batch)))


@given(st.lists(st.tuples(st.integers(1, 1500), st.integers(1, 448)), min_size=1, max_size=70))
def test_no_added_window_is_empty_or_longer_than_whispers(sizes):
    heard = varlen.of_features([np.zeros((1, 2 * source), "f4") for source, _ in sizes])
    rows = [Labels([0] * target, [(0, 0)] * (target + 6)) for _, target in sizes]
    inputs = varlen.in_standard_sizes(heard | varlen.of_labels(rows, ()))
    for side, longest in {"source": 1500, "target": 448}.items():
        lengths = np.diff(inputs[f"{side}_bounds"])
        assert lengths.min() >= 1 and lengths.max() <= longest
    assert inputs["target_bounds"][-1] == inputs["decoder_input_ids"].size == len(inputs["labels"])


def test_standard_sizes_are_few_and_waste_little():
    rounded = {size: standard_size(size, in_an_octave=8, least=1) for size in range(2048, 8193)}
    assert len(set(rounded.values())) == 17
    assert all(size <= standard < 1.125 * size for size, standard in rounded.items())
