"""The `label` verb, and the same step for the long recordings of a corpus that is trained on."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from whisper_ray.commands.preflight import listening_job, require_persistent
from whisper_ray.config import Config, load_config
from whisper_ray.data.corpora import load_split
from whisper_ray.data.index import Index, Unaligned
from whisper_ray.errors import UserError, counted
from whisper_ray.job.inputs import accept, announcing
from whisper_ray.job.specs import task_of
from whisper_ray.job.weights import asked_blend, plain_weights
from whisper_ray.labelling.manifest import LabelSpec, write_labels
from whisper_ray.labelling.task import LabellingTask
from whisper_ray.locations import locate
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs.lock import locked
from whisper_ray.storage import require_apart
from whisper_ray.storage.label_folder import LabelFolder


def label(config: Config, terminal: Terminal) -> dict[str, Any]:
    if not config.data.input:
        raise UserError("Set data.input to the recordings, as in data.input=talks/.")
    if not config.output or config.output.lower().endswith((".jsonl", ".json")):
        raise UserError("Set output to a folder for the manifest, as in output=labels/talks.")
    (folder := LabelFolder(require_persistent("output", config.output))).require_free()
    with plain_weights(config.model, terminal, asked_blend(config)) as weights:
        task = _listener(load_config(config, {"model": weights.model}))
        index = _with_files(load_split(task, config.data, "input", announcing(terminal)))
        accept(index, "input", config.data, terminal)
        require_apart({"data.input": index.tables()}, folder.outputs())
        identity = {"model's files": task.model.digest()}
        paths = (corpus.path for corpus, _ in config.data.corpora("input"))
        # A table from Python is written in the output, under a name that each correction changes.
        identity["input"] = " and ".join(p for p in paths if not p.startswith(f"{folder.path}/"))
        with locked(folder.heard.path):
            if not config.overwrite:
                folder.require_same(identity)
            folder.write_record(identity)
            result = _write(config, task, index, folder, terminal)
    if not result["rows"]:
        raise UserError(
            f"Nothing was kept. {result['report']} shows why.\nCheck data.language, or try a "
            "larger model. For the model's own labels, label.min_score sets how sure it must be.",
            result,
        )
    return result


def align_long_rows(config: Config, terminal: Terminal, corpora: Sequence[Unaligned]) -> None:
    with plain_weights(config.label.model or config.model, terminal) as weights:
        task = _listener(load_config(config, {"model": weights.model}))
        for rows, name in corpora:
            folder = LabelFolder.of_run(locate(str(config.data.prepared)), name)
            terminal.say(
                f"{rows.path.name} has {counted(len(rows), 'recording')} over 30 s, of "
                f"{rows.hours:.2f} hours. Each is first aligned with its transcript."
            )
            folder.require_free()
            with locked(folder.heard.path):
                result = _write(config, task, rows, folder, terminal)
            terminal.say(
                f"{result['words_kept']:,} of {counted(result['words_in'], 'word')} were matched. "
                f"{result['report']} shows what was left out."
            )
            for warning in result["warnings"]:
                terminal.warn(warning)


def _listener(config: Config) -> LabellingTask:
    return LabellingTask.like(task_of(config), times_words=True)


def _with_files(index: Index) -> Index:
    """A manifest names a file and a time in it."""
    if not index.has("at"):
        return index
    inside = np.asarray(pc.is_valid(index.table["at"]))
    return index.without(inside, "unsupported", "is inside a shard, and needs a file of its own")


def _write(
    config: Config, task: LabellingTask, index: Index, folder: LabelFolder, terminal: Terminal
) -> dict[str, Any]:
    least = config.label.min_score
    spec = LabelSpec(None if least == "auto" else least, config.report.audio)
    return write_labels(
        task, index, folder, spec, partial(listening_job, config, terminal), terminal
    )
