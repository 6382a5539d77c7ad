import itertools
from functools import reduce

import pytest
import yaml

from whisper_ray.config import load_config
from whisper_ray.errors import UserError


def aliases(levels, width, leaf="x"):
    """A list that grows `width` times at each level."""
    inner = f"&a0 {leaf}"
    for level in range(levels):
        inner = f"&a{level + 1} [{inner}{f', *a{level}' * (width - 1)}]"
    return f"[{inner}]"


TEXTS = {
    "aliases": (aliases(4, 20), "too large"),
    "aliases of a long text": (aliases(2, 10, "x" * 100_000), "too large"),
    "values": ("[" + "1," * 100_001 + "]", "too large"),
    "characters": ("[" + "x" * 2**22 + "]", "too large"),
    "lists": ("[" * 2000 + "]" * 2000, "The limit is 32 levels"),
    "mappings": ("{a: " * 100_000 + "}" * 100_000, "The limit is 32 levels"),
    "a chain of aliases": (
        "[&a0 [], " + ", ".join(f"&a{n + 1} [*a{n}]" for n in range(40)) + "]",
        "The limit is 32 levels",
    ),
    "itself": ("[&a {a: *a}]", "holds itself"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_yaml_past_a_limit_is_refused(tmp_path, name):
    key, (text, message) = "data.train", TEXTS[name]
    (tmp_path / "job.yaml").write_text(f"{key}: {text}")
    with pytest.raises(UserError, match=f"job.yaml .*{message}"):
        load_config(tmp_path / "job.yaml")
    with pytest.raises(UserError, match=f"{key} .*{message}"):
        load_config(f"{key}={text}")


def test_a_file_without_end_is_refused(tmp_path):
    with (tmp_path / "job.yaml").open("wb") as file:
        file.truncate(2**28)
    with pytest.raises(UserError, match="too large"):
        load_config(tmp_path / "job.yaml")


def test_pythons_values_have_the_same_limits():
    itself = {}
    itself["train"] = itself
    for settings, message in (
        (itself, "holds itself"),
        (reduce(lambda inner, _: {"a": inner}, range(2000), {}), "32 levels"),
        ({"data.train": reduce(lambda inner, _: [inner] * 20, range(4), "x")}, "too large"),
        ({"eval.at": range(1, 10**6)}, "too large"),
        ({"eval.at": itertools.islice(itertools.count(1), 10**6)}, "at most 100000 items"),
        ({"train.seed": 10**5000}, "train.seed"),
        ({"x" * 10**6: 1}, "is not a config key"),
    ):
        with pytest.raises(UserError, match=message) as error:
            load_config(settings)
        assert len(str(error.value)) < 1000


@pytest.mark.parametrize(
    "word",
    [
        "train.epochs=1e18",
        f"train.max_steps={10**18}",
        f"train.batch_size={10**12}",
        f"eval.batch_size={10**12}",
        f"eval.every={10**30}",
        f"eval.beams={10**9}",
        f"workers={10**9}",
        f"hardware.gpus={10**9}",
        f"lora.rank={10**9}",
    ],
)
def test_an_absurd_number_is_refused_with_its_limit(word):
    with pytest.raises(UserError, match="should be less than or equal to 1"):
        load_config(word)


def test_a_large_config_with_aliases_is_read(tmp_path):
    corpora = [{"path": f"/{n}.csv", "audio_root": "/clips"} for n in range(2000)]
    text = yaml.safe_dump({"data": {"train": corpora, "eval": corpora}})
    assert "*id" in text
    (tmp_path / "job.yaml").write_text(text)
    data = load_config(tmp_path / "job.yaml").data
    assert [corpus.path for corpus in data.eval] == [corpus["path"] for corpus in corpora]
