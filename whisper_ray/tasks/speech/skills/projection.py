"""Keeps each matrix's gradient out of the directions in which its inputs are strongest.

A few directions carry most of a layer's input, in any language. Nearly all of what plain tuning
changes lies along them, which is why it changes what the model makes of every other language.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from whisper_ray.tasks.specs import PROJECTED_DIRECTIONS


def strongest_directions(inputs: Tensor) -> Tensor:
    """A basis `B`. `x - x B Bᵀ` scales a direction by a usual one's energy over its own."""
    rows = inputs.flatten(0, -2).float()
    with torch.random.fork_rng([rows.device] * rows.is_cuda):
        torch.manual_seed(0)
        _, singular, basis = torch.svd_lowrank(rows, min(PROJECTED_DIRECTIONS, *rows.shape))
    energies = singular.square()
    # Never under the mean, or a corpus of a few words would leave no direction to learn in.
    usual = (
        energies[-1].maximum(torch.linalg.vector_norm(rows) ** 2 / rows.shape[1]).clamp(min=1e-12)
    )
    return basis * (1 - usual / energies.maximum(usual)).sqrt()


@contextmanager
def measuring_directions(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """One pass made meanwhile gives a basis for each linear layer that trains, by its name."""
    found: dict[str, Tensor] = {}
    by_input = WeakTensorKeyDictionary()  # queries, keys and values share theirs

    def measure(name: str, _: nn.Module, arguments: tuple[Tensor]) -> None:
        if (inputs := arguments[0]) not in by_input:
            by_input[inputs] = strongest_directions(inputs).cpu()
        found[name] = by_input[inputs]

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, nn.Linear) and module.weight.requires_grad:
                hooks.enter_context(module.register_forward_pre_hook(partial(measure, name)))
        yield found


def project_gradients(model: nn.Module, directions: Mapping[str, Tensor]) -> None:
    """It is linear, so it gives the same update however that is cut into passes."""
    shared = {basis: _Projection(basis) for basis in directions.values()}
    for name, basis in directions.items():
        model.get_parameter(f"{name}.weight").register_hook(shared[basis])


class _Projection:
    def __init__(self, basis: Tensor) -> None:
        self._basis = basis

    def __call__(self, gradient: Tensor) -> Tensor:
        basis = self._basis = self._basis.to(gradient)  # only the first call moves it
        return gradient.addmm(gradient @ basis, basis.T, alpha=-1)
