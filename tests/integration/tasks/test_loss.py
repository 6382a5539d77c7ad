import pytest
import torch

from whisper_ray.tasks import loss


@pytest.mark.parametrize("trains_head", [True, False])
@pytest.mark.parametrize("logits_at_once", [1, 800, 10**6])
def test_the_loss_by_vocabulary_is_cross_entropy(monkeypatch, logits_at_once, trains_head):
    monkeypatch.setitem(loss._SLICE_LOGITS, "cpu", logits_at_once)
    torch.manual_seed(0)
    # In float64 it takes the same path, with no rounding to hide a mistake behind.
    hidden = torch.randn(2, 9, 8, dtype=torch.float64, requires_grad=True)
    head = torch.randn(301, 8, dtype=torch.float64, requires_grad=trains_head)
    scored, labels = torch.tensor([0, 1, 2, 9, 10, 17]), torch.tensor([0, 300, 7, 7, -100, 256])
    ours = loss.summed_loss(hidden, head, scored, labels)
    logits = hidden.flatten(0, 1)[scored] @ head.T
    stock = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    assert ours.item() == pytest.approx(stock.item(), rel=1e-6)
    trained = [hidden, head][: 1 + trains_head]
    gradients = (torch.autograd.grad(0.3 * value, trained) for value in (ours, stock))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


def test_a_pass_with_no_labels_has_no_loss_in_half_precision():
    hidden, nothing = torch.randn(1, 2, 8).bfloat16().requires_grad_(), torch.zeros(0).long()
    head = torch.randn(101, 8).bfloat16().requires_grad_()
    (value := loss.summed_loss(hidden, head, nothing, nothing)).backward()
    assert value == 0 and not head.grad.any()
