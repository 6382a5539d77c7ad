"""Measures clips from their headers, and rejects those that cannot be used."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import lru_cache, partial

import pyarrow as pa

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index, Record, Reject, build_index
from whisper_ray.data.index_cache import cached_index
from whisper_ray.data.readers.speech import read_speech
from whisper_ray.data.sound import columns_of
from whisper_ray.data.types import Example, OnRows, Split
from whisper_ray.locations import Location
from whisper_ray.tasks.speech.cues import join_cues
from whisper_ray.tasks.speech.vocabulary import Vocabulary
from whisper_ray.tasks.speech.windows import Capacity

_REMOTE_READERS = 16  # each mostly waits
_OVERRUN = SAMPLE_RATE // 2  # that a segment may have past its recording's end
_NEARLY_WHOLE = SAMPLE_RATE // 10

Measure = Callable[[str], audio.Measures | str]


@dataclass(frozen=True)
class ClipIndexer:
    """Adds `length` (in samples), `digest` and `tokens`, which only a vocabulary can count."""

    split: Split
    capacity: Capacity
    vocabulary: Vocabulary | None

    def index(self, path: Location, data: DataConfig, on_rows: OnRows) -> Index:
        def build() -> Index:
            measure = partial(self._measure, lru_cache(2**14)(_measures_or_fault))
            index = build_index(*read_speech(path, self.split, data), measure, on_rows)
            if data.translate and len(index):
                index.table = index.table.append_column("translate", pa.repeat(True, len(index)))
            return index

        index = cached_index(path, self.split, data, astuple(self), build)
        if data.max_seconds and data.max_seconds * SAMPLE_RATE <= self.capacity.samples:
            index.rejects = [  # the filter asked for that
                reject._replace(reason="duration") if reject.reason == "audio_too_long" else reject
                for reject in index.rejects
            ]
        return index

    def _measure(self, measure: Measure, clips: list[Example]) -> Iterator[Record]:
        for clip in clips:
            clip["target"] = " ".join(clip["target"].split())
            clip["language"], clip["speaker"] = (
                clip.get("language", ""),
                clip.get("speaker") or None,
            )
        texts = [clip["target"] for clip in clips]
        tokens = self.vocabulary.encode(texts) if self.vocabulary else [[] for _ in texts]
        if any("://" in clip["audio"] for clip in clips):
            # Each file once, however many segments it has.
            files = dict.fromkeys(clip["audio"] for clip in clips if "length" not in clip)
            with ThreadPoolExecutor(_REMOTE_READERS) as readers:
                list(readers.map(measure, files))
        measured = map(partial(self._measure_clip, measure), clips, tokens)
        for record in join_cues(measured, self.capacity):
            yield (isinstance(record, dict) and self._check_fit(record)) or record

    def _measure_clip(self, measure: Measure, clip: Example, tokens: list[int]) -> Example | Reject:
        name, clip = clip["id"], clip | {"tokens": len(tokens)}
        if self.split == "input":
            clip |= {"target": "", "tokens": 0, "recover": True}
        elif not clip["target"]:
            return _reject(clip, "no_text", f"{name} has no transcript")
        elif self.vocabulary and not all(map(self.vocabulary.is_text, tokens)):
            return _reject(
                clip,
                "control_token",
                f"the transcript of {name} holds one of Whisper's <|...|> tokens",
                "Give the words alone; those tokens are added for you.",
            )
        if "length" not in clip:  # audio inside a table was measured as it was read
            if isinstance(measures := measure(clip["audio"]), str):
                return _reject(clip, "undecodable", f"{name} cannot be decoded ({measures})")
            clip |= columns_of(measures)
        losses = clip.pop("losses")
        if not clip["length"]:
            return _reject(clip, "empty", f"{name} is empty")
        record = _within(clip, clip["length"])
        if self.split == "input" or isinstance(record, Reject):
            return record
        # A segment of a recording that only ends early, or has a gap, is judged when it is read.
        if any(loss.is_bad_frame or "start" not in record for loss in losses):
            detail = f"{name} cannot be decoded ({audio.describe(losses)})"
            return _reject(clip, "undecodable", detail, "Copy it again, or remove its row.")
        return record

    def _check_fit(self, clip: Example) -> Reject | None:
        name, capacity = clip["id"], self.capacity
        if self.split == "train" and not capacity.holds_text(clip["tokens"]):
            return _reject(
                clip,
                "text_too_long",
                f"the transcript of {name} is {clip['tokens'] + capacity.frame_tokens} tokens "
                f"with its prefix, and the decoder holds {capacity.tokens}",
                "Split the clip and its transcript.",
            )
        if self.split == "train" and clip["length"] > capacity.samples:
            return _reject(
                clip,
                "audio_too_long",
                f"{name} lasts {clip['length'] / SAMPLE_RATE:.1f} s, and Whisper's window is "
                f"{capacity.samples / SAMPLE_RATE:g} s",
                "Split the clip and its transcript: cutting the audio alone teaches invention.",
            )
        return None


def _measures_or_fault(path: str) -> audio.Measures | str:
    """A fault is a value, so that it too is kept for the recording's other segments."""
    try:
        return audio.measure(path)
    except audio.UndecodableError as error:
        return str(error)


def _within(clip: Example, samples: int) -> Example | Reject:
    """A segment keeps its `start`. One that is its whole file loses it."""
    start, end = clip.get("start", 0), clip.pop("end", samples)
    if clip.pop("may_be_whole", False) and end > samples - _OVERRUN:
        end = samples
    if start >= samples or end > samples + _OVERRUN:
        return _reject(
            clip,
            "outside",
            f"{clip['id']} runs from {start / SAMPLE_RATE:.2f} to {end / SAMPLE_RATE:.2f} s, and "
            f"its recording lasts {samples / SAMPLE_RATE:.2f} s",
            "Times are in seconds, unless data.units_per_second says otherwise. If the files are "
            "cut already, set data.whole_files=true.",
        )
    if clip.pop("must_be_whole", False) and end < samples - _OVERRUN:
        return _reject(clip, "malformed", f"{clip['id']} is part of a recording, and has no start")
    if not start and end > samples - _NEARLY_WHOLE and "cue" not in clip:
        clip.pop("start", None)
        end = samples
    return clip | {"length": min(end, samples) - start}


def _reject(clip: Example, reason: str, detail: str, remedy: str = "") -> Reject:
    return Reject(clip["line"], reason, detail, remedy, clip.get("file", ""), (clip["audio"],))
