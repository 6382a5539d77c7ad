"""Linear layers for decoding on a CPU, where each step has only a few rows."""

import torch
from torch import Tensor, nn

_MOST_ROWS = 32


def favour_few_rows(model: nn.Module) -> None:
    for module in model.modules():
        if (
            type(module) is nn.Linear
            and module.weight.is_cpu
            and module.weight.dtype == torch.float32
        ):
            module.__class__ = _FewRowsLinear


class _FewRowsLinear(nn.Linear):
    """MKL copies a product's right side before it starts, which takes longer than multiplying a
    few rows does. So the weight goes on the left."""

    def forward(self, states: Tensor) -> Tensor:
        if states.numel() > _MOST_ROWS * self.in_features:
            return super().forward(states)
        product = (self.weight @ states.reshape(-1, self.in_features).T).T.contiguous()
        product = product if self.bias is None else product.add_(self.bias)
        return product.view(*states.shape[:-1], self.out_features)
