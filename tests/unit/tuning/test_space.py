import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import whisper_ray
from tests.support.sweeps import draw_all
from whisper_ray.config import load_config
from whisper_ray.data.schedule import Schedule
from whisper_ray.errors import UserError
from whisper_ray.tuning.rungs import CommonUpdateEnds, examples_after, step_reaching
from whisper_ray.tuning.space import Interval, Space

RATE = "train.learning_rate"


def space_of(*sources, examples=1000):
    config = load_config(*sources)
    return Space.of(config, load_config(config, {RATE: 1e-4}), examples)


@pytest.mark.parametrize(
    "text",
    [
        "tune:\n  space:\n    train.learning_rate: {min: 1e-6, max: 1e-3, log: true}",
        "tune:\n  space:\n    train:\n      learning_rate: {min: 1.0e-6, max: 0.001, log: yes}",
        "tune.space.train.learning_rate:\n  min: 1e-6\n  max: 1e-3\n  log: true",
    ],
)
def test_a_range_reads_the_same_however_it_is_nested(text, tmp_path):
    (tmp_path / "job.yaml").write_text(text)
    word = f"tune.space.{RATE}={{min: 1e-6, max: 1e-3, log: true}}"
    for source in (tmp_path / "job.yaml", word, load_config(word)):
        assert space_of(source).learning == {RATE: Interval(1e-6, 1e-3, True, False)}


def test_listed_values_get_their_keys_types():
    space = space_of("tune.space.lora.rank=[null, 8]", "tune.space.data.language=no,007")
    assert space.learning == {"lora.rank": [None, 8], "data.language": ["no", "007"]}


def test_the_usual_space_is_around_the_models_own_rate():
    space = space_of()
    assert space.learning == {
        RATE: Interval(1e-5, 1e-3, True, False),
        "train.batch_size": [8, 16, 32],
    }
    assert space.speed == {"train.accumulation": [1, 2, 4]}
    assert space_of(examples=20).learning["train.batch_size"] == [8, 16]


def test_a_grid_spaces_a_range_and_batch_sizes_double():
    space = space_of(
        "tune.search=grid",
        f"tune.space.{RATE}={{min: 1e-6, max: 1e-3, log: true}}",
        "tune.space.train.batch_size={min: 4, max: 40}",
    )
    assert space.learning == {RATE: [1e-6, 1e-5, 1e-4, 1e-3], "train.batch_size": [4, 8, 16, 32]}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.learning_rat=[1]", "Did you mean train.learning_rate"),
        ("train.batch_size=[8, 0]", "train.batch_size=0"),
        ("train.batch_size=[]", "has no values"),
        ("train.batch_size=[8", "write a list as"),
        ("train.warmup={min: 0.1}", "train.warmup.max: field required"),
        ("train.warmup={min: 0.5, max: 0.1}", "a min below its max"),
        ("train.warmup={min: 0, max: 0.1, log: true}", "above 0 if it is log"),
        ("train.warmup={min: 0, max: 2}", "less than or equal to 1"),
        ("text.prefix={min: 0, max: 2}", "is not a number"),
        ("data.eval=[a, b]", "must be the same for every trial"),
    ],
)
def test_a_bad_space_names_its_key(word, message):
    with pytest.raises(UserError, match=message):
        space_of(f"tune.space.{word}")


def ranges(*keys, points):
    return {"tune.space": {key: {"min": 1, "max": 9000, "points": points} for key in keys}}


WIDE = ("train.seed", "lora.rank", "lora.alpha", "train.weight_decay")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (ranges(*WIDE, points=1000) | {"tune.search": "grid"}, "makes a grid of .* limit is"),
        (ranges("workers", "train.accumulation", points=100), "10,000 layouts to time"),
        (ranges("train.seed", points=10**12), "points: input should be less than or equal to 1000"),
        ({"tune.space.train.seed": list(range(1001))}, "lists too many values"),
    ],
)
def test_a_space_that_is_too_large_is_refused_first(settings, message):
    with pytest.raises(UserError, match=message):
        whisper_ray.tune(settings)


def test_a_vast_space_may_be_sampled(tmp_path):
    state = draw_all(space_of(ranges(*WIDE, points=1000)), "random", tmp_path, most=3)
    assert len({json.dumps(trial.config) for trial in state.trials}) == 3


@given(
    size=st.integers(1, 400),
    batch_sizes=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    wanted=st.integers(1, 1200),
    reduction=st.integers(2, 5),
)
def test_every_batch_size_ends_an_update_on_every_rung(size, batch_sizes, wanted, reduction):
    ends = CommonUpdateEnds(size, batch_sizes)
    total = ends.at_or_after(wanted)
    rungs = ends.rungs(total, reduction)
    assert wanted <= total and all(0 < rung < total for rung in rungs)
    for schedule in (Schedule(size, batch_size, seed=0) for batch_size in batch_sizes):
        for point in (*rungs, total):
            assert examples_after(schedule, step_reaching(schedule, point)) == point
        steps = range(1, step_reaching(schedule, (rungs or [total])[0]) + 1)
        assert sum(len(schedule.examples(step)) for step in steps) == (rungs or [total])[0]
