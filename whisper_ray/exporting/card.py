"""The model card: what an export was tuned from, on what, how, and how it scored."""

import re
from pathlib import PurePosixPath
from typing import Any

import yaml

from whisper_ray.config import flatten
from whisper_ray.config.schema import ExportConfig
from whisper_ray.errors import counted
from whisper_ray.job.weights import Weights, config_of
from whisper_ray.metrics import show_score
from whisper_ray.redaction import without_secrets
from whisper_ray.runs.outcome import scores_at
from whisper_ray.storage import read_json, read_json_lines
from whisper_ray.tasks.protocols import Task
from whisper_ray.tasks.speech.task import SpeechTask

# fmt: off
_SETTINGS = (
    "train.batch_size", "train.learning_rate", "train.warmup", "train.decay", "train.weight_decay",
    "train.precision", "train.seed", "train.freeze_encoder", "lora.rank", "text.prefix", "augment.",
)
# fmt: on


def model_card(task: Task, weights: Weights, settings: ExportConfig) -> str:
    """It names files and never their folders, since it may be published."""
    is_speech = task.name == "speech"
    base = str(config_of(weights.run).model) if weights.run else weights.base or task.model.name
    generation = {}
    if isinstance(task, SpeechTask):
        generation = {"language": task.language, "task": "translate" * task.translates}
    front = {
        "library_name": "transformers" if settings.format == "hf" else "ctranslate2",
        "pipeline_tag": "automatic-speech-recognition" if is_speech else None,
        "base_model": base if _is_hub_id(base) else None,
        "language": generation.get("language") and [generation["language"]],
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
        f"{_code(_name(base))}, {how} whisper-ray. Its weights are {settings.quantization}.",
        "",
        "```python",
        _usage(task, settings.format, generation),
        "```",
    ]
    return "\n".join(lines + (_of_run(weights) if weights.run else [])) + "\n"


def _usage(task: Task, kind: str, generation: dict[str, Any]) -> str:
    if task.name == "speech" and kind == "hf":
        return (
            "from transformers import pipeline\n\n"
            'transcribe = pipeline("automatic-speech-recognition", FOLDER)\n'
            'print(transcribe("talk.wav", return_timestamps=True)["text"])'
        )
    if task.name == "speech":
        told = "".join(
            f", {key}={generation[key]!r}" for key in ("language", "task") if generation.get(key)
        )
        return (
            "from faster_whisper import WhisperModel\n\n"
            f'segments, _ = WhisperModel(FOLDER).transcribe("talk.wav"{told})\n'
            'print("".join(segment.text for segment in segments))'
        )
    if kind == "hf":
        return 'import whisper_ray\n\nwhisper_ray.predict(model=FOLDER, data={"input": "in.txt"})'
    return (
        "import ctranslate2, transformers\n\n"
        "tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)\n"
        "source = tokenizer.convert_ids_to_tokens(tokenizer.encode(PREFIX + TEXT))\n"
        "print(ctranslate2.Translator(FOLDER).translate_batch([source])[0].hypotheses[0])"
    )


def _of_run(weights: Weights) -> list[str]:
    run, lines = weights.run, ["", "## Data", ""]
    assert run is not None
    config, identity = config_of(run), (run.read_record() or {})["identity"]
    for split in ("train", "eval"):
        if rows := identity.get(f"data.{split}"):
            names = ", ".join(_code(_name(corpus.path)) for corpus, _ in config.data.corpora(split))
            lines.append(f"- {split}: {rows.partition(' (')[0]} of {names or 'the same, held out'}")
    lines += ["", "## Settings", "", "| Key | Value |", "|---|---|"]
    for key, value in flatten(
        config.model_dump(exclude={"augment": {"noise_folder", "snr_db"}})
    ).items():
        if key.startswith(_SETTINGS) and (value or key == "train.seed"):
            lines.append(f"| `{key}` | {_code(value)} |")
    rows = read_json_lines(run.metrics)
    before, after = scores_at(rows, 0) or {}, scores_at(rows, weights.step or -1)
    if run.result.exists() and (result := read_json(run.result))["model_step"] == weights.step:
        after = result["final"]
    lines += ["", "## Scores", ""]
    if not after:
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
