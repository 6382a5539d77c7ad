"""Ranks a corpus's rows by how well each transcript fits its audio.

Another clip's text gains nothing from the sound, and after a text that stops early the model does
not expect the end. Each is judged beside the corpus's own median, so no language needs a setting.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data.index import Index
from whisper_ray.errors import counted
from whisper_ray.labelling.listening import Heard
from whisper_ray.redaction import redact
from whisper_ray.reporting.page import Page, as_mp3

WRONG_BELOW = 0.2

_LEAST_USUAL_GAIN = 0.5  # for each token, in natural logarithms
_ENDING_SCALE = 8.0  # so much less likely an end than is usual scores 0
_RANKED, _SHOWN = 200, 40


@dataclass(frozen=True)
class Suspects:
    rows: list[dict[str, Any]]
    """The worst first. All that are probably wrong, and the next ones."""
    clips: list[dict[str, Any]]
    heard: int
    warnings: list[str]

    @classmethod
    def among(cls, index: Index, heard: Heard) -> "Suspects":
        fits = np.full((len(index), 2), np.nan)
        for position in range(len(index)):
            if fit := (heard.of(position) or {}).get("fit"):
                fits[position] = fit["gain"], fit["ending"]
        scored = np.flatnonzero(np.isfinite(fits).all(1))
        scores, warnings = _scores(*fits[scored].T) if len(scored) else (np.zeros(0), [])
        if unheard := len(index) - len(scored):
            warnings.append(
                f"{counted(unheard, 'row')} could not be scored: a row needs a transcript, and "
                "must last at most 30 s. `whisper-ray label` checks longer ones."
            )
        order = np.argsort(scores, kind="stable")[: max(_RANKED, (scores < WRONG_BELOW).sum())]
        clips = index.examples(scored[order])
        texts = ((heard.of(position) or {})["text"] for position in scored[order].tolist())
        rows = list(map(_row, clips, scores[order].tolist(), texts))
        return cls(rows, clips, len(scored), warnings)

    @property
    def wrong(self) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["is_wrong"]]

    def page(self, title: str, with_audio: bool) -> Page:
        samples = [
            row | {"name": redact(row["id"]), "sound": with_audio and as_mp3(clip)}
            for row, clip in zip(self.rows[:_SHOWN], self.clips, strict=False)
        ]
        groups = {
            "Probably wrong": [sample for sample in samples if sample["is_wrong"]],
            "The next most doubtful": [sample for sample in samples if not sample["is_wrong"]],
        }
        return {
            "title": title,
            "subtitle": f"{len(self.wrong):,} of {counted(self.heard, 'transcript')} are probably "
            f"wrong. A usual row scores about 1, and those score under {WRONG_BELOW}.",
            "warnings": self.warnings,
            "groups": {name: group for name, group in groups.items() if group},
        }


def _scores(gains: np.ndarray, endings: np.ndarray) -> tuple[np.ndarray, list[str]]:
    usual, warnings = float(np.median(gains)), []
    if usual < _LEAST_USUAL_GAIN:
        warnings.append(
            "Most transcripts hardly fit their audio. Check data.language, and that the table's "
            "rows have not slipped. If both are right, try a larger model."
        )
    fit = gains / max(usual, _LEAST_USUAL_GAIN)
    return np.minimum(fit, 1 + (endings - np.median(endings)) / _ENDING_SCALE), warnings


def _row(clip: dict[str, Any], score: float, heard: str) -> dict[str, Any]:
    row = {key: clip[key] for key in ("id", "audio", "line", "file") if clip.get(key)}
    if (start := clip.get("start")) is not None:
        row |= {"start": start / SAMPLE_RATE, "end": (start + clip["length"]) / SAMPLE_RATE}
    found = {"score": round(score, 3), "is_wrong": score < WRONG_BELOW}
    return row | found | {"text": clip["target"], "heard": heard}
