"""Writes the manifest, the list of what was left out, and the page that shows both."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.index import Index, fingerprint_of
from whisper_ray.data.rows import Reject
from whisper_ray.errors import counted
from whisper_ray.labelling.listening import Heard, Resolve
from whisper_ray.labelling.recordings import Labelled, Labeller
from whisper_ray.labelling.segments import REASONS, Segment
from whisper_ray.labelling.task import LabellingTask
from whisper_ray.redaction import redact
from whisper_ray.reporting.page import as_mp3, render
from whisper_ray.reporting.terminal import Terminal, duration
from whisper_ray.storage import json_lines
from whisper_ray.storage.label_folder import LEFT_OUT, MANIFEST, PAGE, LabelFolder

_SAMPLES, _UNSPOKEN_SHOWN, _WARNINGS_SHOWN = 6, 20, 5
_LITTLE_KEPT = 0.5  # of a transcript's words


@dataclass(frozen=True)
class LabelSpec:
    min_score: float | None = None
    """For the model's own labels. None: by how they all score."""
    with_audio: bool = True


def write_labels(
    task: LabellingTask,
    index: Index,
    folder: LabelFolder,
    spec: LabelSpec,
    resolve: Resolve,
    terminal: Terminal,
) -> dict[str, Any]:
    with Heard.open(task, index, folder.heard) as heard:
        heard.listen(resolve, terminal)
        terminal.begin("Aligning")
        labeller, totals = Labeller(heard, index.table["target"]), _Totals()
        min_score = labeller.usual_min_score() if spec.min_score is None else spec.min_score
        rejects = [*index.rejects, *heard.rejects]
        with folder.files.replacing() as staged:
            _write_rows(labeller.each(min_score), rejects, staged, totals, terminal)
            result = totals.result(index.hours) | {"rejected": len(rejects)}
            result["min_score"] = min_score
            page = _page(folder.path.name, result, totals, spec.with_audio)
            (staged / PAGE).write_text(render("listening.html.j2", page), encoding="utf-8")
    files = {"manifest": MANIFEST, "left_out_file": LEFT_OUT, "report": PAGE}
    return {key: str(folder.path / name) for key, name in files.items()} | result


def _write_rows(
    recordings: Iterator[Labelled],
    rejects: list[Reject],
    folder: Path,
    totals: "_Totals",
    terminal: Terminal,
) -> None:
    with (
        (folder / MANIFEST).open("w", encoding="utf-8") as kept,
        (folder / LEFT_OUT).open("w", encoding="utf-8") as left_out,
    ):
        left_out.write(json_lines(reject.describe() for reject in rejects))
        numbers = count()
        for labelled in recordings:
            for segment, number in zip(labelled.segments, numbers, strict=False):
                row = _row(labelled, segment)
                if segment.reason:
                    left_out.write(
                        json_lines([row | {"reason": segment.reason, "heard": segment.heard}])
                    )
                else:
                    kept.write(json_lines([row | {"cue_number": number}]))
            left_out.write(json_lines(_unspoken(labelled)))
            next(numbers)  # what lies between two rows of the input is not known
            totals.add(labelled)
            terminal.count(totals.recordings)


def _row(labelled: Labelled, segment: Segment) -> dict[str, Any]:
    recording = labelled.recording
    offset = (recording.get("start") or 0) / SAMPLE_RATE
    about = {"speaker": recording.get("speaker"), "audio_channel": recording.get("channel")}
    by_a_model = labelled.transcript is None or bool(recording.get("model_labelled"))
    about |= {"language": labelled.language, "model_labelled": by_a_model}
    return {
        "audio": recording["audio"],
        "start": round(offset + segment.start, 3),
        "end": round(offset + segment.end, 3),
        "text": segment.text,
        "score": round(segment.score, 2),
        **{key: value for key, value in about.items() if value is not None},
        "recording": recording["id"],
        "recording_number": labelled.number,
    }


def _unspoken(labelled: Labelled) -> Iterator[dict[str, Any]]:
    for places in labelled.unspoken():
        assert labelled.transcript
        text = labelled.transcript.between(*places)
        yield {"recording": labelled.recording["id"], "reason": "not_spoken", "text": text}


@dataclass
class _Totals:
    recordings: int = 0
    model_labelled: int = 0
    rows: Counter[str | None] = field(default_factory=Counter)
    seconds: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    words: Counter[str] = field(default_factory=Counter)
    samples: dict[str | None, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """By reason. Those with the lowest hashes, which makes a fair sample in flat memory."""
    unspoken: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, labelled: Labelled) -> None:
        self.recordings += 1
        name, kept = labelled.recording["id"], 0
        for segment in labelled.segments:
            self.rows[reason := segment.reason] += 1
            self.seconds[reason] += segment.end - segment.start
            self.model_labelled += labelled.transcript is None and not reason
            kept += segment.places[1] - segment.places[0] if segment.places and not reason else 0
            sample = (
                fingerprint_of(name, segment.start, self.recordings),
                labelled.recording,
                segment,
            )
            self.samples[reason] = heapq.nsmallest(
                _SAMPLES, [*self.samples[reason], sample], key=lambda each: each[0]
            )
        written, unspoken = (
            len(labelled.transcript or ()),
            sum(b - a for a, b in labelled.unspoken()),
        )
        self.words.update(words_in=written, words_kept=kept, words_not_spoken=unspoken)
        self.unspoken = [*self.unspoken, *_unspoken(labelled)][:_UNSPOKEN_SHOWN]
        if kept < _LITTLE_KEPT * written:
            self.warnings.append(
                f"{name}: only {kept:,} of {counted(written, 'word')} were matched. Check that the "
                f"transcript is this recording's and in {labelled.language}, or try a larger model."
            )
        elif labelled.warning and labelled.transcript is None:
            self.warnings.append(f"{name}: {labelled.warning}")

    def result(self, hours: float) -> dict[str, Any]:
        more = len(self.warnings) - _WARNINGS_SHOWN
        return {
            "recordings": self.recordings,
            "hours_in": hours,
            "hours_of_speech": sum(self.seconds.values()) / 3600,
            "hours_kept": self.seconds[None] / 3600,
            "rows": self.rows[None],
            "model_labelled": self.model_labelled,
            **{key: self.words[key] for key in ("words_in", "words_kept", "words_not_spoken")},
            "left_out": {
                reason: {"segments": self.rows[reason], "hours": self.seconds[reason] / 3600}
                for reason in REASONS
                if self.rows[reason]
            },
            "warnings": self.warnings[:_WARNINGS_SHOWN]
            + [f"{counted(more, 'more recording')} had a warning like those."] * (more > 0),
        }


def _page(title: str, result: dict[str, Any], totals: _Totals, with_audio: bool) -> dict[str, Any]:
    def sample(recording: dict[str, Any], segment: Segment) -> dict[str, Any]:
        first, last = (round(at * SAMPLE_RATE) for at in (segment.start, segment.end))
        clip = recording | {"start": (recording.get("start") or 0) + first, "length": last - first}
        return {
            "name": redact(f"{recording['id']}, at {duration(clip['start'] / SAMPLE_RATE)}"),
            "score": segment.score if segment.text else None,
            "text": segment.text,
            "heard": segment.heard * (segment.heard != segment.text),
            "sound": with_audio and as_mp3(clip),
        }

    names: dict[str | None, str] = {None: "kept"}
    names |= {reason: f"left out: {why}" for reason, why in REASONS.items()}
    return {
        "title": title,
        "subtitle": f"{counted(result['recordings'], 'recording')} of {result['hours_in']:.2f} "
        f"hours gave {counted(result['rows'], 'row')} of {result['hours_kept']:.2f} hours. "
        f"Of the rows, {result['model_labelled']:,} are model-labelled.",
        "warnings": list(map(redact, result["warnings"])),
        "table": [
            ("", "segments", "hours"),
            *(
                (name, f"{totals.rows[reason]:,}", f"{totals.seconds[reason] / 3600:.3f}")
                for reason, name in names.items()
                if totals.rows[reason]
            ),
            ("pauses and other sound", "", f"{result['hours_in'] - result['hours_of_speech']:.3f}"),
        ],
        "groups": {
            name.capitalize(): [sample(*each[1:]) for each in totals.samples[reason]]
            for reason, name in names.items()
            if totals.rows[reason]
        },
        "words": result if result["words_in"] else None,
        "unspoken": totals.unspoken,
    }
