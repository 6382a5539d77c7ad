import pytest
import torch

from whisper_ray.tasks import onednn

SWITCH = torch.backends.mkldnn.matmul


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    """With AMX, only the check of exactness then stands between fp32 and rounding."""
    monkeypatch.setattr(onednn, "_gains", lambda: True)
    onednn._stays_exact.cache_clear()
    yield
    onednn._stays_exact.cache_clear()


def test_products_keep_fp32s_precision_and_the_switch_goes_back():
    torch.manual_seed(0)
    states, weight, before = torch.randn(1500, 384), torch.randn(384, 384), SWITCH.fp32_precision
    with onednn.faster_products(states):
        found = states @ weight
    assert (found - states.double() @ weight.double()).abs().max() < 1e-3  # in bf16 it is 0.2
    assert SWITCH.fp32_precision == before


@pytest.mark.parametrize("rounds", [True, False])
def test_the_switch_is_used_only_if_it_rounds_nothing(monkeypatch, rounds):
    dtype = torch.bfloat16 if rounds else torch.float64
    monkeypatch.setattr(
        torch.Tensor, "__matmul__", lambda a, b: a.to(dtype).mm(b.to(dtype)).float()
    )
    with onednn.faster_products(torch.zeros(1)):
        assert (SWITCH.fp32_precision == "bf16") != rounds


def test_uses_that_overlap_leave_the_switch_as_it_was():
    before, uses = SWITCH.fp32_precision, [onednn._allowed_to_round() for _ in range(2)]
    for use in uses:
        use.__enter__()
    for use in uses:
        use.__exit__(None, None, None)
    assert SWITCH.fp32_precision == before
