"""The planner's two layers without storage, against whole models with real tensors."""

import pytest
import torch
import transformers as hf

from tests.support import WHISPER, cost_model_for, tensors
from whisper_ray.config import load_config
from whisper_ray.hub import ModelFiles
from whisper_ray.job.specs import task_spec
from whisper_ray.planner.model_profile import Arithmetic, ModelProfile
from whisper_ray.tasks import tasks_for
from whisper_ray.tasks.adapters import adapt
from whisper_ray.tasks.base import Shape
from whisper_ray.tasks.published_shapes import PUBLISHED
from whisper_ray.tasks.specs import TrainableSpec

FROZEN = "train.freeze_encoder=true"
SHAPES = {
    "whisper": PUBLISHED[WHISPER] | {"d_model": 48, "encoder_layers": 9, "decoder_layers": 5},
    "mt5": hf.MT5Config(d_model=32, d_kv=8, vocab_size=99, num_decoder_layers=12).to_dict(),
}


@pytest.mark.parametrize(
    "setting",
    ["skills.keep=true", "skills.keep=false", "skills.freeze_layers=0.7", "lora.rank=4", FROZEN],
)
@pytest.mark.parametrize("family", SHAPES)
def test_parameters_and_activations_are_those_of_the_whole_model(family, setting):
    config, shape = load_config(setting), Shape(3, 40, 24)
    cost_model = cost_model_for(SHAPES[family], config)
    objective = cost_model.build(cost_model.depths).train()
    (task, *_) = tasks_for(SHAPES[family], None, None)
    adapt(objective.model, trainable := task.trainable(task_spec(config)))
    objective.loss.forward = lambda hidden, *_, **__: hidden.sum()
    weights = {p.untyped_storage().data_ptr() for p in objective.parameters()}
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
        objective(**tensors(cost_model.blank(shape)))
    real = sum(storage.nbytes() for address, storage in saved.items() if address not in weights)

    profile = ModelProfile(cost_model, trainable)
    assert profile.parameters == sum(p.numel() for p in objective.parameters())
    assert profile.trained == sum(p.numel() for p in objective.parameters() if p.requires_grad)
    counted = profile.activation_bytes(shape, Arithmetic(4, False), recompute=False)
    assert real <= counted < 1.2 * real  # it adds the backward pass's temporaries
    assert profile.activation_bytes(shape, Arithmetic(4, False), recompute=True) < counted / 2


def test_the_published_shapes_are_the_hubs():
    def parameters(shape):
        return ModelProfile(cost_model_for(shape, load_config()), TrainableSpec()).parameters

    real = ModelFiles.find(WHISPER).read_json("config.json")
    assert parameters(PUBLISHED[WHISPER]) == parameters(real) == 37_760_640
    assert parameters(PUBLISHED["google/mt5-small"]) == 300_176_768
