"""A file that whisper-ray did not write is as it was, after any sequence of verbs.

The user here plants files, runs a verb, and does what a refusal says, until the verb succeeds.
`WHISPER_RAY_SEQUENCES=500 pytest tests/integration/test_foreign_files.py` tries more sequences.
"""

import os
import random
import re
import shutil
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

import whisper_ray
from tests.support import write_rows
from tests.support.without_ray import make_quick_t5, press_ctrl_c, verbs_without_ray, watching

SEQUENCES = int(os.environ.get("WHISPER_RAY_SEQUENCES", 8))


class Verb(NamedTuple):
    function: str
    reads: str
    writes: str = "output"
    suffix: str = ""
    settings: tuple[str, ...] = ()
    changed: str = "eval.max_tokens=1"
    grows: str | None = None


TRAINING = ("lora.rank=2", "train.batch_size=2", "checkpoint.every=1", "checkpoint.keep=1")
SWEEP = (*TRAINING, "train.max_steps=1", "eval.metric=loss", "tune.search=grid")
SWEEP += ("tune.space.train.learning_rate=[1e-4, 1e-2, 1e-3]",)
VERBS = {
    "check": Verb("check", "data.train", "check.to", changed="text.max_source_tokens=4"),
    "plan": Verb("plan", "data.train"),
    "train": Verb("train", "data.train", "output", "", TRAINING, "train.seed=1", "train.max_steps"),
    "tune": Verb("tune", "data.train", "output", "", SWEEP, "train.seed=1", "tune.trials"),
    "evaluate": Verb("evaluate", "data.eval", settings=("eval.against=../inputs/t5",)),
    "predict": Verb("predict", "data.input"),
    "predict to a file": Verb("predict", "data.input", suffix=".jsonl"),
    "export": Verb("export", "data.train", "export.to", changed="export.quantization=bfloat16"),
}
CORPORA = {"data.train": range(4), "data.eval": range(4, 6), "data.input": range(6, 8)}
# `OUT` stands for the output's name. Each name that a verb writes gets near names too.
NEAR = [
    "OUT/.lock",
    "OUT/ray.log",
    "OUT/.git/HEAD",
    "OUT/model/README.md",
    "OUT/model/onnx/model.onnx",
    "OUT/checkpoints/step-000000004-keep/manifest.json",
    "OUT/checkpoints/step-000000000/notes.txt",
    "OUT/trials/trial-099/model/config.json",
    ".OUT.partial/notes.txt",
    "mlflow.db.lock",
    "cache/indexes/0123456789abcdef.arrow",
]
RECORDS = {"run.json", "sweep.json", "predict.json", "export.json", "manifest.json"}
MLFLOWS_OWN = {"mlflow.db", "mlflow.db-journal", "mlartifacts"}


def state_of(path):
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.is_file() else "a folder" if path.is_dir() else None


@contextmanager
def at_each_rename(action):
    """Just before and just after: that is where a file gets its name."""

    def hooked(rename):
        def call(*paths, **options):
            is_the_verb = threading.current_thread() is threading.main_thread()
            is_the_verb and action()
            rename(*paths, **options)
            is_the_verb and action()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, hooked(getattr(os, name)))
        yield


class User:
    """What it prints is the story of a failure."""

    def __init__(self, root, seed):
        self.random, self.root, self.home = random.Random(seed), root, root / "home"
        for path in (*self.home.iterdir(), *(root / "elsewhere").iterdir()):
            if path.name not in MLFLOWS_OWN:  # a new store takes seconds to make
                shutil.rmtree(path) if state_of(path) == "a folder" else path.unlink()
        self.fixed = {path: state_of(path) for path in (root / "inputs").rglob("*")}
        """No refusal excuses a change in these, or asks for one."""
        self.planted = {}
        self.used, self.budget = defaultdict(set), defaultdict(lambda: 1)
        self.numbers = count()

    def paths(self):
        tops = [path for path in self.home.iterdir() if path.name not in MLFLOWS_OWN]
        found = [path for top in tops for path in (top, *top.rglob("*"))]
        return sorted(path for path in found if "/.whisper-ray" not in str(path))

    def is_free(self, path):
        blocked = (state_of(above) not in (None, "a folder") for above in path.parents)
        return state_of(path) is None and not any(blocked)

    def write(self, path, into, content=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content or f'{{"mine": {next(self.numbers)}}}\n'.encode())
        into[path] = state_of(path)

    def plant(self, path, kinds=("file",) * 5 + ("folder", "link", "link to nothing")):
        if not self.is_free(path):
            return
        print(f"plant a {(kind := self.random.choice(kinds))}: {path}")
        if kind.startswith("link"):
            self.fixed[target := self.root / f"elsewhere/{next(self.numbers)}"] = None
            if kind == "link":
                self.write(target, self.fixed)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
            self.planted[path] = target
        else:
            self.write(path / "notes.txt" if kind == "folder" else path, self.planted)

    def plant_names(self, names, out, share):
        paths = [self.home / name.replace("OUT", out) for name in names]
        for path in self.random.sample(paths, len(paths)):
            if self.random.random() < share:
                self.plant(path)

    def plant_near(self, names, out, share):
        near = [f"{name}-keep" for name in names]
        near += [str(Path(name).with_name(f".{Path(name).name}.partial")) for name in names]
        self.plant_names(near + NEAR, out, share)

    def plant_in_folders(self, share):
        for path in self.paths():
            if state_of(path) == "a folder" and self.random.random() < share:
                self.plant(path / self.random.choice(["notes.txt", "README.md", ".gitattributes"]))

    def crowd_the_cache(self):
        for number in range(40):
            self.write(path := self.home / f"cache/indexes/mine-{number}.arrow", self.fixed)
            os.utime(path, (0, 0))

    def edit(self, share):
        """Each file stays valid, and a model's weights keep their size."""
        for path in self.paths():
            is_a_record = path.name in RECORDS or path.name.startswith("rank-")
            is_ours = path in self.planted or path in self.fixed
            if is_a_record or is_ours or not path.is_file() or self.home / "cache" in path.parents:
                continue
            if self.random.random() < share:
                print(f"edit {path}")
                old, is_weights = path.read_bytes(), path.suffix == ".safetensors"
                new = old[:-4] + bytes([old[-4] ^ 1]) + old[-3:] if is_weights else old + b" "
                self.write(path, self.planted, new)

    def plant_corpus(self, name, names, out):
        """The verb's input, under a name that the verb writes."""
        paths = [self.home / each.replace("OUT", out) for each in names if each.endswith(".jsonl")]
        if free := list(filter(self.is_free, paths)):
            corpus = self.root / f"inputs/{VERBS[name].reads}.jsonl"
            self.write(path := self.random.choice(free), self.planted, corpus.read_bytes())
            return path
        return None

    def call(self, name, out, *words):
        verb = VERBS[name]
        words = (*verb.settings, f"{verb.writes}={self.home / out}{verb.suffix}", *words)
        words += (f"{verb.grows}={self.budget[name, out]}",) if verb.grows else ()
        print(verb.function, *words)
        usual = {key: self.root / f"inputs/{key}.jsonl" for key in CORPORA}
        usual |= {"model": self.root / "inputs/t5", "device": "cpu", "eval.max_tokens": 2}
        try:
            result = getattr(whisper_ray, verb.function)(usual, *words)
        finally:
            before = self.planted | self.fixed
            harmed = [str(path) for path in before if state_of(path) != before[path]]
            assert not harmed, f"no longer as the user left them: {harmed}"
        # A sweep succeeds though a trial fails, which would hide a late refusal.
        assert not [trial["reason"] for trial in result.get("trials", ()) if trial["reason"]]

    def run(self, name, out, changed=False, overwrite=False, stop_at=None, corpus=None):
        """Gives whether it succeeded. It may be stopped, or find another verb's output there."""
        verb, output = VERBS[name], self.home / f"{out}{VERBS[name].suffix}"
        used = self.used[output]
        is_shared = name not in ("plan", "export", "predict to a file")
        for folder in [self.home] + [output] * is_shared:
            if self.is_free(folder / "bystander.txt"):
                self.write(folder / "bystander.txt", self.fixed)
        while True:
            words = [verb.changed] * changed + ["overwrite=true"] * overwrite
            words += [f"{verb.reads}={corpus}"] * (corpus in self.planted)
            try:
                with watching() as seen, self.stopping(stop_at) as stopped:
                    self.call(name, out, *words)
                break
            except whisper_ray.UserError as error:
                print(f"refused: {(message := str(error))}")
            assert not seen.updates and not seen.batches, f"refused after work began: {message}"
            if self.move_away(message, output):
                continue
            is_named = verb.changed.partition("=")[0] in message or "the settings" in message
            if (name, not changed) in used and is_named and not overwrite:
                assert "overwrite=true" in message
                overwrite = True
                continue
            is_taken = any(other != name for other, _ in used) or (verb.suffix and output.exists())
            assert is_taken and str(output) in message, f"refused without a cause: {message}"
            return False
        if overwrite and not stopped:
            used.discard((name, not changed))
        used |= {(name, changed)} if name != "plan" else set()
        return not stopped

    @contextmanager
    def stopping(self, stop_at):
        moments, stopped = count(), []

        def stop():
            if next(moments) == stop_at:
                print(f"Ctrl-C at moment {stop_at}")
                stopped.append(True)
                press_ctrl_c()

        try:
            with at_each_rename(stop):
                yield stopped
        except KeyboardInterrupt:
            if not stopped:
                raise

    def move_away(self, message, output):
        """What the message names, of the user's own: a file, or a folder that holds some."""

        words = [word.rstrip(".,:") for word in re.split(r"[\s=`]", message)]
        places = {(output if str(output) in words else Path()) / word for word in words if word}
        folders = places - {output, *output.parents}
        named = [path for path in self.planted if path in places or folders & {*path.parents}]
        for path in named:
            del self.planted[path]
            path.unlink()
            with suppress(OSError):
                os.removedirs(path.parent)  # as far up as they are empty
        return bool(named)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("foreign")
    make_quick_t5(root / "inputs/t5")
    for key, numbers in CORPORA.items():
        rows = [{"source": f"boat {n} sails", "target": f"boat {n}"} for n in numbers]
        write_rows(root / f"inputs/{key}.jsonl", rows)
    for name in ("home", "elsewhere"):
        (root / name).mkdir()
    with pytest.MonkeyPatch.context() as patch:
        verbs_without_ray(patch)
        patch.chdir(root / "home")
        patch.setenv("WHISPER_RAY_CACHE", str(root / "home/cache"))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield root


@pytest.fixture(scope="module")
def written(root):
    """For each verb, every name that a clean run writes, if only for a moment."""

    def names_of(name):
        user, paths = User(root, 0), set()
        user.budget[name, "OUT"] = 2
        with at_each_rename(lambda: paths.update(user.paths())):
            user.call(name, "OUT")
        found = {str(path.relative_to(user.home)) for path in (*paths, *user.paths())}
        return sorted(found - {"OUT", "cache", "cache/indexes"})

    names = {name: names_of(name) for name in VERBS}
    assert {"OUT/adapter", "OUT/model/config.json", "OUT/metrics.jsonl"} <= set(names["train"])
    return names


@pytest.mark.parametrize("name", VERBS)
def test_every_name_that_a_verb_writes_is_taken(root, written, name):
    user = User(root, name)
    user.budget[name, "out"] = 2
    user.crowd_the_cache()
    for each in reversed(written[name]):  # a folder's files first, or it would be a file itself
        user.plant(user.home / each.replace("OUT", "out"), ["file"])
    user.plant_near(written[name], "out", share=1)
    assert user.run(name, "out")


@pytest.mark.parametrize("name", [name for name in VERBS if name != "plan"])
@pytest.mark.parametrize("overwrite", [False, True], ids=["going on", "overwrite"])
def test_every_file_of_an_output_is_edited_and_every_folder_added_to(root, name, overwrite):
    user = User(root, name)
    assert user.run(name, "out")
    user.edit(share=1)
    user.plant_in_folders(share=1)
    user.budget[name, "out"] += 1
    assert user.run(name, "out", changed=overwrite, overwrite=overwrite)


@pytest.mark.parametrize("seed", sorted({*range(SEQUENCES), 59}))  # 59 stops a trial as it starts
def test_any_sequence_of_verbs(root, written, seed):
    user, usual = User(root, seed), list(VERBS)[seed % len(VERBS)]
    chance, choice = lambda share: user.random.random() < share, user.random.choice
    for _ in range(5):
        name = usual if chance(0.6) else choice(list(VERBS))
        out = "out" if chance(0.85) else "other"
        user.plant_names(written[choice([name, name, usual, "train"])], out, choice([0, 0.05, 0.3]))
        user.plant_near(written[name], out, choice([0, 0.05, 0.3]))
        user.plant_in_folders(choice([0, 0.3]))
        user.edit(choice([0, 0, 0.1]))
        user.budget[name, out] += chance(0.5)
        moments = 2 * len(written[name]) + 1
        user.run(
            name,
            out,
            changed=chance(0.25),
            overwrite=chance(0.25),
            stop_at=user.random.randrange(moments) if chance(0.3) else None,
            corpus=user.plant_corpus(name, written[name], out) if chance(0.15) else None,
        )
