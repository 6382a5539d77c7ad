"""Writes what a user of the first release has stored, for `test_releases.py` to open.

    PYTHONPATH=THAT_RELEASE python tests/support/build_first_release.py FOLDER

`whisper_ray` and `tests.support` are that release's, so no name here follows a later renaming.
`built.json` has the settings of each output, and what the verb gave where it came to its end.
"""

import json
import sys
from pathlib import Path

import pytest
from without_ray import Names, make_quick_t5, verbs_without_ray, watching

import whisper_ray
from tests.support import demo_clips, make_whisper, sentence_pairs, write_rows

NAMES = Names(
    run_workers="whisper_ray.training.workforce.Workforce.run",
    workers_of_a_trial="whisper_ray.tuning.runner.Crew",
    hear_event="whisper_ray.training.progress.Progress.__call__",
)


def build(root):
    built, outputs = {}, root / "outputs"

    def run(verb, name, settings, key="output", **stop):
        settings = settings | {key: outputs / name}
        built[name] = {"settings": settings}
        with watching(**stop, names=NAMES):
            if stop:
                with pytest.raises(whisper_ray.Interrupted):
                    verb(settings)
            else:
                built[name]["result"] = verb(settings)

    def table(name, rows):
        return write_rows(root / "corpora" / f"{name}.jsonl", rows)

    pairs = [{key: text[:40] for key, text in pair.items()} for pair in sentence_pairs(12)]
    speech = {
        "model": make_whisper(root / "whisper"),
        "data.train": table("clips", demo_clips(12)),
        "data.eval": table("other-clips", demo_clips(2, "eval")),
        "data.language": "en",
        "speech.layout": "pack",
        "augment": {"speed": 0.1, "gain_db": 6, "noise": 0.5, "time_masks": 0.1},
    }
    text = {"model": make_quick_t5(root / "t5"), "data.train": table("pairs", pairs[:8])}
    lora = text | {"data.eval": table("other-pairs", pairs[8:]), "text.prefix": "say: "}
    lora |= {"lora.rank": 2}
    overlap = text | {"data.eval": table("some-of-the-same", pairs[6:])}
    usual = {"device": "cpu", "train.batch_size": 4, "train.max_steps": 4, "train.dropout": 0.1}
    usual |= {"eval.max_tokens": 2, "checkpoint": {"every": 2, "background": False}}
    # At a constant rate, a run that is extended is the same as one that was long from the start.
    steady = {"train.learning_rate": 0.01, "train.decay": "constant", "train.warmup": 0}

    for job, own in {"speech": speech, "lora": lora, "overlap": overlap}.items():
        settings = usual | steady | own
        run(whisper_ray.train, f"{job}-unbroken", settings)
        run(whisper_ray.train, f"{job}-stopped", settings, stop_at_update=4)
        run(whisper_ray.train, f"{job}-finished", settings | {"train.max_steps": 2})

    space = {"train.learning_rate": [1e-3, 1e-2, 1e-4]}
    sweep = usual | overlap | {"tune": {"search": "grid", "scheduler": "none", "space": space}}
    sweep |= {"eval.metric": "loss"}
    run(whisper_ray.tune, "sweep-unbroken", sweep)
    run(whisper_ray.tune, "sweep-stopped", sweep, stop_at_update=4 + 3)

    for job, rows in {"speech": demo_clips(4, "eval"), "lora": pairs[8:]}.items():
        model = {"model": outputs / f"{job}-finished"}
        settings = model | {"data.input": table(f"{job}-input", rows), "eval.batch_size": 2}
        settings |= {"eval.max_tokens": 3}
        run(whisper_ray.predict, f"{job}-predicted", settings)
        run(whisper_ray.predict, f"{job}-half-predicted", settings, stop_at_batch=2)
        run(whisper_ray.export, f"{job}-exported", model, key="export.to")
    unlimited = {"model": outputs / "lora-finished", "data.input": table("two", pairs[:2])}
    run(whisper_ray.predict, "cut-short", unlimited | {"eval.batch_size": 1}, stop_at_batch=2)
    run(whisper_ray.check, "checked", speech, key="check.to")
    (root / "built.json").write_text(json.dumps(built, default=str))


if __name__ == "__main__":
    assert not Path(whisper_ray.__file__).is_relative_to(Path(__file__).parents[2])
    verbs_without_ray(pytest.MonkeyPatch(), NAMES)
    build(Path(sys.argv[1]))
