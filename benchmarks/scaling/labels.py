"""`label` as its recording grows, beside `predict`, on two workers, and through a kill.

python -m benchmarks.scaling.labels TABLE SOUNDS MODEL MINUTES

The table's clips of its first language are joined with gaps, again and again.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness.command import Command
from benchmarks.harness.corpora import clips_of
from benchmarks.harness.measure import print_table, run_module
from benchmarks.harness.recordings import join_with_gaps


def main(table: str, sounds: str, model: str, minutes: str) -> None:
    language = (clips := clips_of(Path(table)))[0]["language"]
    clips = [clip for clip in clips if clip["language"] == language]
    with tempfile.TemporaryDirectory() as name:
        scratch, rows, least = Path(name), [], int(minutes)

        def settings(length: int, output: str) -> dict[str, Any]:
            if not (file := scratch / f"talk-{length}.flac").exists():
                used = join_with_gaps(clips, Path(sounds), length, file)
                file.with_suffix(".txt").write_text("\n".join(clip["target"] for clip in used))
            return {
                "model": model,
                "data.input": file,
                "data.language": language,
                "output": scratch / output,
            }

        def timed(verb: str, length: int) -> None:
            words = (
                f"{key}={value}" for key, value in settings(length, f"{verb}-{length}").items()
            )
            run = run_module("whisper_ray", verb, "--json", *words)
            kept = f"{run['words_kept'] / run['words_in']:.0%}" if verb == "label" else ""
            rows.append(
                [
                    f"`{verb}`, {length} minutes",
                    f"{run['wall_s']:.0f}",
                    f"{run['held_gib']:.2f}",
                    kept,
                ]
            )

        for verb, times in (("label", 1), ("label", 10), ("predict", 3), ("label", 3)):
            timed(verb, least * times)
        expected = (scratch / f"label-{3 * least}/manifest.jsonl").read_bytes()
        killed = Command(settings(3 * least, "killed"), verb="label")
        killed.wait_until(lambda: any(scratch.glob("killed/heard/0*.jsonl")))
        killed.kill_all()
        was_unfinished = not (scratch / "killed/manifest.jsonl").exists()
        killed.settings["workers"] = 2
        killed.start()
        is_same = Path(killed.end()["manifest"]).read_bytes() == expected
    print_table(["", "seconds", "peak GiB", "words kept"], rows)
    print(
        f"\nKilled {'in mid-run' if was_unfinished else 'after its end'}, and resumed on two Ray "
        f"workers, it wrote {'the same' if is_same else 'ANOTHER'} manifest."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
