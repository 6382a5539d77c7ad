"""The model card: what an export was tuned from, on what, how, and how it scored."""

import re
from pathlib import PurePosixPath
from typing import Any

import yaml

from whisper_ray.config import flatten
from whisper_ray.errors import counted
from whisper_ray.exporting import ExportFormat
from whisper_ray.job.weights import Weights
from whisper_ray.metrics import show_score
from whisper_ray.redaction import without_secrets
from whisper_ray.runs.outcome import scores_at
from whisper_ray.storage import read_json, read_json_lines
from whisper_ray.tasks.base import Task

# fmt: off
_SETTINGS = (
    "train.batch_size", "train.learning_rate", "train.warmup", "train.decay", "train.weight_decay",
    "train.precision", "train.seed", "train.freeze_encoder", "lora.rank", "text.prefix", "augment.",
)
# fmt: on
_UNTOLD = ("augment.noise_folder", "augment.snr_db")


def model_card(task: Task, weights: Weights, kind: ExportFormat, quantization: str) -> str:
    """It names files and never their folders, since it may be published."""
    settings = flatten(weights.run.read_config()) if weights.run else {}
    base = settings.get("model") or weights.base or task.model.name
    base = re.sub(r"@[0-9a-f]{40}$", "", base)
    language = task.prompt_settings().get("language")
    front = {
        "library_name": kind.LIBRARY,
        "pipeline_tag": "automatic-speech-recognition" if task.reads_audio else None,
        "base_model": base if _is_hub_id(base) else None,
        "language": language and [language],
        "tags": ["whisper-ray"],
    }
    how = "exported by"
    if weights.step:
        how = f"after {counted(weights.step, 'update')} of fine-tuning with"
    lines = [
        "---",
        yaml.safe_dump({key: value for key, value in front.items() if value}, sort_keys=False)
        + "---",
        "",
        f"{_code(_name(base))}, {how} whisper-ray. Its weights are {quantization}.",
        "",
        f"```{getattr(kind, 'USAGE_IN', 'python')}",
        'FOLDER = "."  # where these files are\n' * (not hasattr(kind, "USAGE_IN"))
        + kind.usage(task),
        "```",
    ]
    return "\n".join(lines + (_of_run(task, weights, settings) if weights.run else [])) + "\n"


def _of_run(task: Task, weights: Weights, settings: dict[str, Any]) -> list[str]:
    run, lines = weights.run, ["", "## Data", ""]
    assert run is not None
    identity = (run.read_record() or {})["identity"]
    for split in ("train", "eval"):
        if rows := identity.get(f"data.{split}"):
            given = settings.get(f"data.{split}", [])
            paths = [given] if isinstance(given, str) else [corpus["path"] for corpus in given]
            names = ", ".join(_code(_name(path)) for path in paths)
            lines.append(f"- {split}: {rows.partition(' (')[0]} of {names or 'the same, held out'}")
    lines += ["", "## Settings", "", "| Key | Value |", "|---|---|"]
    for key, value in settings.items():
        if key.startswith(_SETTINGS) and key not in _UNTOLD and (value or key == "train.seed"):
            lines.append(f"| `{key}` | {_code(value)} |")
    if task.reads_audio and settings.get("skills.keep"):
        lines.append(f"| `skills.blend` | {_code(weights.blend or settings['skills.blend'])} |")
    rows = read_json_lines(run.metrics)
    before, after = scores_at(rows, 0) or {}, scores_at(rows, weights.step or -1)
    if run.result.exists() and (result := read_json(run.result))["model_step"] == weights.step:
        after = result["final"]
    lines += ["", "## Scores", ""]
    if not after or weights.blend:
        return [*lines, "These weights were not scored on the whole of a held-out set."]
    lines += [
        "On the held-out rows, before any quantisation.",
        "",
        "| | Before | After |",
        "|---|---|---|",
    ]
    return lines + [
        f"| {n} | {show_score(n, before.get(n))} | {show_score(n, v)} |" for n, v in after.items()
    ]


def _is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+/[\w.-]+", name))


def _name(path: str) -> str:
    if _is_hub_id(name := path.removeprefix("hf://datasets/")):
        return name
    return PurePosixPath(without_secrets(path)).name


def _code(value: Any) -> str:
    return "`" + re.sub(r"[`\r\n]", " ", str(value)).replace("|", r"\|") + "`"
