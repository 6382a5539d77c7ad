"""Real updates of models of random weights, for checks that may download nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from whisper_ray.job.jobs import OptimizerSpec
from whisper_ray.planner.layout import Layout
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.base import Batch, CostModel, Shape
from whisper_ray.tasks.specs import TrainableSpec
from whisper_ray.training.distributed import DistributedContext
from whisper_ray.training.engine import Engine, EngineSpec, create_engine

_ADAM = OptimizerSpec(1e-3, 0, "constant", weight_decay=0, max_grad_norm=1, compile_adam=False)
_TOKENS = 1000  # that every vocabulary has


def random_objective(cost_model: CostModel, trainable: TrainableSpec, device: str = "cpu") -> Any:
    """Always the same on one kind of device. A card makes a large one far sooner."""
    torch.manual_seed(0)
    with torch.device(device):
        objective: Any = cost_model.build(cost_model.depths)
    adapt(objective.model, trainable)
    return objective


def engine_for(
    objective: Any, cost_model: CostModel, layout: Layout, context: DistributedContext
) -> Engine:
    spec = EngineSpec(layout, _ADAM, seed=0, idle=cost_model.blank(Shape(1, 2, 2)))
    return create_engine(objective, spec, context, warn=lambda _: None)


def random_batch(cost_model: CostModel, shape: Shape) -> Batch:
    random, batch = np.random.RandomState(0), cost_model.blank(shape)
    inputs = dict(batch.inputs)
    for name, array in batch.inputs.items():
        if array.dtype == np.float32:
            inputs[name] = random.standard_normal(array.shape).astype(np.float32)
        elif name.endswith("input_ids") or name == "labels":
            inputs[name] = random.randint(_TOKENS, size=array.shape, dtype=np.int64)
    return replace(batch, inputs=inputs, tokens=len(inputs["labels"]), examples=shape.rows)
