"""Predictions as text, JSON Lines, SRT or WebVTT."""

import html
import json
from typing import Any

SUBTITLES = ("srt", "vtt")
KINDS = ("jsonl", "txt", *SUBTITLES)


def render(rows: list[dict[str, Any]], kind: str) -> str:
    """In text each row is one line, after its id if there are several."""
    if kind == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    if kind == "txt":
        cells = ((row["id"], _as_text(row))[len(rows) == 1 :] for row in rows)
        return "".join("\t".join(map(_one_line, line)) + "\n" for line in cells)
    cues = ["WEBVTT\n"] * (kind == "vtt")
    timed = (segment for row in rows for segment in row.get("cues", row["segments"]))
    for number, segment in enumerate(timed, 1):
        start, end = (
            _clock(segment[key], "." if kind == "vtt" else ",") for key in ("start", "end")
        )
        text = "\n".join(map(_one_line, segment.get("lines") or [segment["text"]]))
        # SRT has no escapes, and an arrow would start a cue.
        text = html.escape(text, quote=False) if kind == "vtt" else text.replace("-->", "->")
        cues.append(f"{number}\n{start} --> {end}\n{text}\n")
    return "\n".join(cues)


def _as_text(row: dict[str, Any]) -> str:
    ranked = (f"{entry['id']} ({entry['score']:.2f})" for entry in row.get("ranking", ()))
    return ", ".join(ranked) or str(row["text"])


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
