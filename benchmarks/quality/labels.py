"""`label` and `check.labels` on clips that are joined into recordings, so that the truth is known.

python -m benchmarks.quality.labels aligned|unlabelled|suspects MODEL SOUNDS TABLE...

Each language of the tables makes one recording. Added sentences are other rows' words, reordered.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

import whisper_ray
from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table
from benchmarks.harness.recordings import join_clips
from tests.support import write_rows
from whisper_ray.metrics.normalisers import as_spoken, words_of
from whisper_ray.storage import read_json_lines
from whisper_ray.training.allocator import reuse_freed_memory

Clips = list[dict[str, Any]]
_TOUCH = 0.3  # seconds of a clip that a segment may take in, for a clip has silent edges
_SEEDS = 5


class Recordings:
    def __init__(self, model: str, sounds: Path, tables: list[str], folder: Path) -> None:
        self.model, self.folder, self.clips = model, folder, defaultdict(list)
        for clip in (clip for table in tables for clip in clips_of(Path(table))):
            self.clips[clip["language"]].append(clip)
        for language, clips in self.clips.items():
            clips[:] = join_clips(clips, sounds, folder / f"{language}.flac")

    def label(self, texts: dict[str, str], **settings: Any) -> tuple[Clips, Clips]:
        """The rows that are kept, and those that are left out. The model listens only once."""
        rows = [
            {"audio": f"{language}.flac", "language": language, "text": texts.get(language, "")}
            for language in self.clips
        ]
        table = write_rows(self.folder / "recordings.jsonl", rows)
        result = whisper_ray.label(
            settings, model=self.model, data={"input": table}, output=self.folder / "labels"
        )
        self.minutes = 60 * result["hours_in"]
        return tuple(read_json_lines(Path(result[key])) for key in ("manifest", "left_out_file"))

    def heard_in(self, row: dict[str, Any]) -> Clips:
        def shared(clip: dict[str, Any]) -> float:
            return min(row["end"], clip["span"][1]) - max(row["start"], clip["span"][0])

        return [clip for clip in self.clips[row["language"]] if shared(clip) > _TOUCH]


def transcript(
    clips: Clips, is_faulty: bool, joint: str, random: np.random.RandomState
) -> tuple[str, int]:
    """And the count of its words that were spoken."""
    lines, spoken = [], 0
    pool = [word for clip in clips for word in clip["target"].split()]
    for number, clip in enumerate(clips):
        if is_faulty and number % 15 == 0:
            lines.append(f"\n{number // 15 + 1}. {random.choice(pool).upper()}\n")
        if is_faulty and random.random_sample() < 0.1:
            lines.append(" ".join(random.choice(pool, len(clip["target"].split()))) + ".")
        if not (is_faulty and random.random_sample() < 0.1):
            lines.append(clip["target"])
            spoken += len(words_of(clip["target"]))
    return joint.join(lines), spoken


def aligned(recordings: Recordings) -> None:
    """A segment is exact if it is whole clips, and its text is theirs."""
    table = []
    for name, is_faulty, joint in (
        ("clean, a line for each clip", False, "\n"),
        ("clean, on one line", False, " "),
        (f"a tenth missing, a tenth added, headings ({_SEEDS} draws)", True, "\n"),
    ):
        spoken = segments = exact = words = 0
        for seed in range(_SEEDS if is_faulty else 1):
            random, texts = np.random.RandomState(seed), {}
            for language, clips in recordings.clips.items():
                texts[language], count = transcript(clips, is_faulty, joint, random)
                spoken += count
            for row in recordings.label(texts)[0]:
                truth = words_of(" ".join(clip["target"] for clip in recordings.heard_in(row)))
                is_exact = words_of(row["text"]) == truth
                segments, exact, words = (
                    segments + 1,
                    exact + is_exact,
                    words + is_exact * len(truth),
                )
        shares = (f"{exact / segments:.1%}", f"{words / spoken:.1%}")
        table.append([name, f"{recordings.minutes:.0f}", str(segments), *shares])
    print_table(["transcript", "minutes", "segments", "exact", "spoken words kept"], table)


def unlabelled(recordings: Recordings) -> None:
    """Rows that share a clip are scored together, so a clip that is kept in part has errors."""
    kept, left_out = recordings.label({})
    every = [*kept, *(row for row in left_out if row["text"])]
    speech = sum(row["end"] - row["start"] for row in every if recordings.heard_in(row))
    table = []
    for name, rows in {"all rows": every, "kept rows": kept}.items():
        groups: list[tuple[Clips, list[str]]] = []
        for row in sorted(rows, key=lambda row: (row["language"], row["start"])):
            clips = recordings.heard_in(row)
            if groups and clips and groups[-1][0][-1:] == clips[:1]:
                groups[-1][0].extend(clips[1:])
                groups[-1][1].append(row["text"])
            elif clips:
                groups.append((clips, [row["text"]]))
        pairs = [
            as_spoken(" ".join(c["target"] for c in clips), " ".join(texts), clips[0]["language"])
            for clips, texts in groups
        ]
        errors = sum(min(Levenshtein.distance(a, b), len(a)) for a, b in pairs)
        seconds = sum(row["end"] - row["start"] for row in rows if recordings.heard_in(row))
        strays = sum(not recordings.heard_in(row) for row in rows)
        cer = 100 * errors / sum(len(truth) for truth, _ in pairs)
        table.append([name, str(len(rows)), f"{cer:.1f}", f"{seconds / speech:.0%}", str(strays)])
    print_table(["", "rows", "CER", "of the speech", "from a gap"], table)


def suspects(model: str, tables: list[str], folder: Path) -> None:
    """Of 400 rows, 20 have their transcripts swapped, and 20 more lack their last third."""
    random = np.random.RandomState(0)
    clips = [clip for table in tables for clip in clips_of(Path(table))]
    clips = [clips[at] for at in random.permutation(len(clips))[:400]]
    texts, swapped = [clip["target"] for clip in clips], set(range(len(clips) // 20))
    long = [at for at, text in enumerate(texts) if at not in swapped and len(text.split()) >= 3]
    cut = set(long[: len(swapped)])
    texts[: len(swapped)] = np.roll(texts[: len(swapped)], 1).tolist()
    for at in cut:
        texts[at] = " ".join((words := texts[at].split())[: round(len(words) * 2 / 3)])
    rows = [
        {"audio": clip["audio"], "text": text, "language": clip["language"]}
        for clip, text in zip(clips, texts, strict=True)
    ]
    table = write_rows(folder / "rows.jsonl", rows)
    found = whisper_ray.check(model=model, data={"train": table}, check={"labels": True})[
        "suspects"
    ]
    ranked, wrong = (
        [row["line"] - 1 for row in found],
        {r["line"] - 1 for r in found if r["is_wrong"]},
    )
    lines = []
    for name, own, other in (("swapped", swapped, cut), ("last third missing", cut, swapped)):
        first = [at for at in ranked if at not in other][:40]  # as if it were the only fault
        lines.append([name, str(len(own)), str(len(own & set(first))), str(len(own & wrong))])
    right = len(clips) - len(swapped | cut)
    lines.append(["as published", str(right), "", str(len(wrong - swapped - cut))])
    print_table(["transcripts", "rows", "among the 40 most doubtful", "listed as wrong"], lines)


def main(what: str, model: str, sounds: str, *tables: str) -> None:
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        if what == "suspects":
            return suspects(model, list(tables), Path(scratch))
        recordings = Recordings(model, Path(sounds), list(tables), Path(scratch))
        return {"aligned": aligned, "unlabelled": unlabelled}[what](recordings)


if __name__ == "__main__":
    main(*sys.argv[1:])
