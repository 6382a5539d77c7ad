"""Measures clips from their headers, and rejects those that cannot be used."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index, build_index
from whisper_ray.data.index_cache import cached_index
from whisper_ray.data.readers.files.search import TO_LABEL
from whisper_ray.data.readers.registry import read_speech
from whisper_ray.data.rows import Clip, Record, Reject
from whisper_ray.data.types import Example, OnRows, Split
from whisper_ray.locations import Location
from whisper_ray.tasks.speech.cues import join_cues, join_neighbours
from whisper_ray.tasks.speech.vocabulary import Vocabulary
from whisper_ray.tasks.speech.windows import Capacity

_REMOTE_READERS = 16  # each mostly waits
_OVERRUN = SAMPLE_RATE // 2  # that a segment may have past its recording's end
_NEARLY_WHOLE = SAMPLE_RATE // 10
_COLUMNS = ("line", "id", "target", "audio", "language")
_COLUMNS_IF_SET = ("file", "votes", "channel", "start", "cue", "cue_number")

Measure = Callable[[str], audio.Measures | str]


@dataclass(frozen=True)
class ClipIndexer:
    """Adds `length` (in samples), `digest` and `tokens`, which only a vocabulary can count."""

    split: Split
    capacity: Capacity
    vocabulary: Vocabulary | None
    allows_no_speech: bool = False
    long_form: float = 0
    """The share of a manifest's neighbouring segments that are joined."""
    keeps_whole: bool = False
    """For alignment: a row may be of any length, and its transcript keeps its lines."""

    def index(
        self,
        path: Location,
        data: DataConfig,
        on_rows: OnRows,
        change: Callable[[Iterator[Record]], Iterator[Record]] = iter,
        change_key: str = "",
    ) -> Index:
        """`change` stands between the reader and the index, and `change_key` stands for it."""

        def build() -> Index:
            files = lru_cache(2**14)(_measures_or_fault)
            name, records = read_speech(path, self.split, data)
            measure = partial(self._measure, files, data.score_model_labels)
            index = build_index(name, change(records), measure, on_rows)
            if index.has("cue_number") and index.has("cues"):
                counts = pc.list_value_length(index.table["cues"]).drop_null()
                index.facts["joined"] = {"windows": len(counts), "segments": pc.sum(counts).as_py()}
            if data.translate and len(index):
                index.table = index.table.append_column("translate", pa.repeat(True, len(index)))
            return index

        index = cached_index(path, self.split, data, (*astuple(self), change_key), build)
        if data.max_seconds and data.max_seconds * SAMPLE_RATE <= self.capacity.samples:
            index.rejects = [  # the filter asked for that
                reject._replace(reason="duration") if reject.reason == "audio_too_long" else reject
                for reject in index.rejects
            ]
        return index

    def _measure(
        self, measure: Measure, trusts_models: bool, clips: list[Clip]
    ) -> Iterator[Example | Reject]:
        for clip in clips:
            clip.model_labelled &= not trusts_models
            if self.keeps_whole:
                clip.target = clip.target.strip()
            else:
                clip.target = "" if self.split == "input" else " ".join(clip.target.split())
        texts = [clip.target for clip in clips]
        tokens = self.vocabulary.encode(texts) if self.vocabulary else [[] for _ in texts]
        if any("://" in clip.audio for clip in clips):
            # Each file once, however many segments it has.
            files = dict.fromkeys(clip.audio for clip in clips if not clip.embedded)
            with ThreadPoolExecutor(_REMOTE_READERS) as readers:
                list(readers.map(measure, files))
        measured = map(partial(self._measure_clip, measure), clips, tokens)
        records = join_cues(measured, self.capacity)
        if self.split == "train":
            records = join_neighbours(records, self.capacity, self.long_form)
        for record in records:
            yield (isinstance(record, dict) and self._check_fit(record)) or record

    def _measure_clip(self, measure: Measure, clip: Clip, tokens: list[int]) -> Example | Reject:
        name, is_input = clip.id, self.split == "input"
        if not (clip.target or is_input or self.allows_no_speech):
            remedy = "If such rows hold no speech, set data.no_speech=true to train on them."
            return _reject(clip, "no_text", f"{name} has no transcript", f"{remedy}\n{TO_LABEL}")
        if self.vocabulary and not all(map(self.vocabulary.is_text, tokens)):
            detail = f"the transcript of {name} holds one of Whisper's <|...|> tokens"
            remedy = "Give the words alone; those tokens are added for you."
            return _reject(clip, "control_token", detail, remedy)
        measures = clip.embedded.measures if clip.embedded else measure(clip.audio)
        if isinstance(measures, str):
            return _reject(clip, "undecodable", f"{name} cannot be decoded ({measures})")
        if not measures.length:
            return _reject(clip, "empty", f"{name} is empty")
        if isinstance(length := _length_within(clip, measures.length), Reject):
            return length
        # A segment of a recording that only ends early, or has a gap, is judged when it is read.
        damage = [loss for loss in measures.losses if loss.is_bad_frame or clip.start is None]
        if damage and not is_input:
            detail = f"{name} cannot be decoded ({audio.describe(measures.losses)})"
            return _reject(clip, "undecodable", detail, "Copy it again, or remove its row.")
        example = _as_example(clip, measures, length, len(tokens))
        return example | {"recover": True} if is_input else example

    def _check_fit(self, clip: Example) -> Reject | None:
        """After cues are joined. Only training needs a clip to fit one window."""
        name, capacity = clip["id"], self.capacity
        if self.split != "train" or self.keeps_whole:
            return None
        if clip["length"] > capacity.samples:
            reason = "audio_too_long"
            remedy = "Cutting the audio alone teaches invention. `whisper-ray label` cuts both."
            detail = (
                f"{name} lasts {clip['length'] / SAMPLE_RATE:.1f} s, and Whisper's window is "
                f"{capacity.samples / SAMPLE_RATE:g} s"
            )
        elif not capacity.holds_text(clip["tokens"]):
            reason, remedy = "text_too_long", "Split the clip and its transcript."
            detail = (
                f"the transcript of {name} is {clip['tokens'] + capacity.frame_tokens} tokens "
                f"with its prefix, and the decoder holds {capacity.tokens}"
            )
        else:
            return None
        return Reject(clip["line"], reason, detail, remedy, clip.get("file", ""), (clip["audio"],))


def _measures_or_fault(path: str) -> audio.Measures | str:
    """A fault is a value, so that it too is kept for the recording's other segments."""
    try:
        return audio.measure(path)
    except audio.UndecodableError as error:
        return str(error)


def _length_within(clip: Clip, samples: int) -> int | Reject:
    """In a recording of that many samples. A segment that is the whole of it loses its `start`."""
    start, end = clip.start or 0, clip.end or samples
    if clip.may_be_whole and end > samples - _OVERRUN:
        end = samples
    if start >= samples or end > samples + _OVERRUN:
        return _reject(
            clip,
            "outside",
            f"{clip.id} runs from {start / SAMPLE_RATE:.2f} to {end / SAMPLE_RATE:.2f} s, and "
            f"its recording lasts {samples / SAMPLE_RATE:.2f} s",
            "Times are in seconds, unless data.units_per_second says otherwise. If the files are "
            "cut already, set data.whole_files=true.",
        )
    if clip.must_be_whole and end < samples - _OVERRUN:
        return _reject(clip, "malformed", f"{clip.id} is part of a recording, and has no start")
    if not start and end > samples - _NEARLY_WHOLE and clip.cue is None:
        clip.start, end = None, samples
    return min(end, samples) - start


def _as_example(clip: Clip, measures: audio.Measures, length: int, tokens: int) -> Example:
    """Its row of the index, which has a column only if some clip has a value for it."""
    example = {name: getattr(clip, name) for name in _COLUMNS}
    example.update(speaker=clip.speaker or None, digest=measures.digest)
    example.update(length=length, tokens=tokens)
    for name in _COLUMNS_IF_SET:
        if (value := getattr(clip, name)) is not None and value != "":
            example[name] = value
    if clip.model_labelled:
        example["model_labelled"] = True
    if measures.layout != audio.ORDINARY:
        example["irregular"] = True
    if place := clip.embedded:
        example |= {"at": place.at, "size": place.size}
        example |= {"block": place.block, "column": place.column} if place.column else {}
    return example


def _reject(clip: Clip, reason: str, detail: str, remedy: str = "") -> Reject:
    return clip.reject(reason, detail, remedy, clip.audio)
