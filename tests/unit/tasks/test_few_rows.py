import pytest
import torch
from torch import nn

from whisper_ray.tasks.few_rows import favour_few_rows


@pytest.mark.parametrize("shape", [(8,), (1, 8), (5, 1, 8), (4, 8, 8), (3, 11, 8)])
@pytest.mark.parametrize("has_bias", [True, False])
def test_it_computes_what_the_stock_layer_does(shape, has_bias):
    torch.manual_seed(0)
    model, states = nn.Sequential(nn.Linear(8, 13, has_bias)), torch.randn(shape)
    expected, names = model(states), list(model.state_dict())
    favour_few_rows(model)
    assert type(model[0]) is not nn.Linear and list(model.state_dict()) == names
    torch.testing.assert_close(model(states), expected, check_stride=True)


def test_half_precision_keeps_the_stock_layer():
    favour_few_rows(layer := nn.Linear(8, 13).bfloat16())
    assert type(layer) is nn.Linear
