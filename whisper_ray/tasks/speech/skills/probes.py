"""Makes the few windows on which a run compares the tuned model's skills with the base model's."""

import csv
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from whisper_ray import audio
from whisper_ray.audio import SAMPLE_RATE, Waveform
from whisper_ray.audio.edges import sound_edges
from whisper_ray.audio.mel import HOP_SAMPLES, log_mel
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.data.index import Index
from whisper_ray.data.types import Example
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.speech.decoding.inputs import InferenceBatcher
from whisper_ray.tasks.speech.windows import prefix_of

_CORPUS = Path(__file__).parent / "probe_corpus"
_MOST_CLIPS, _MOST_SAMPLES, _ROWS_TRIED = 4, 40 * SAMPLE_RATE, 200
_PAUSES = (3, 0.5, 8, 1.5)  # in seconds, before each clip of the long recording
_ACROSS = 28 * SAMPLE_RATE  # its last clip begins no sooner, so that a second window is needed

Spoken = list[tuple[Example, Waveform]]


@dataclass(frozen=True)
class SpeechProbes:
    batcher: InferenceBatcher
    clips: list[Example]
    """Held-out rows in one language. With none, the package's own stand in."""
    prompt: str
    tuned: frozenset[str]
    """The languages that were trained."""

    @classmethod
    def of(
        cls, batcher: InferenceBatcher, training: Index, held_out: Index | None
    ) -> "SpeechProbes":
        clips = [
            clip
            for clip in (held_out.some(_ROWS_TRIED) if held_out else [])
            if clip["target"] and clip["length"] <= batcher.capacity.samples
        ]
        clips = [clip for clip in clips if prefix_of(clip) == prefix_of(clips[0])][:_MOST_CLIPS]
        fitting = np.cumsum([clip["length"] for clip in clips]) <= _MOST_SAMPLES
        alike = (
            row
            for row in training.some(_ROWS_TRIED)
            if clips and prefix_of(row) == prefix_of(clips[0])
        )
        prompt = next((row["target"] for row in alike if row["target"]), "")
        tuned = frozenset(training.facts["languages"])
        return cls(replace(batcher, uses_vad=False), clips[: fitting.sum()], prompt, tuned)

    def make(self, number: int, rank: int, ranks: int) -> dict[str, Batch]:
        known, prompt = self.batcher.vocabulary.languages, self.prompt
        shipped = [(clip, audio.load(clip["audio"])) for clip in _shipped()]
        own = []
        for clip in self.clips:
            with suppress(audio.UndecodableError):  # evaluation has reported it
                own.append((clip, load_sound(clip)))
        if not own:
            spoken = [pair for pair in shipped if pair[0]["language"] in self.tuned] or shipped
            own, prompt = spoken[:2], ""
        nothing = {"target": "", "language": own[0][0]["language"]}
        sounds = [(nothing, audio.load(str(file))) for file in sorted(_CORPUS.glob("sounds/*"))]
        batches = {"sounds": self._batch(sounds), "clips": self._batch(own)}
        batches["clips"].details[0]["prompt"] = prompt or "Good morning, and welcome back."
        if others := [pair for pair in shipped if pair[0]["language"] in set(known) - self.tuned]:
            batches["others"] = self._batch(_by_language(others))
        return batches | {"long": self._long(own, batches["clips"])}

    def measure(self, model: Any, batches: dict[str, Batch]) -> dict[str, float]:
        from whisper_ray.tasks.speech.skills.measures import measure_skills

        return measure_skills(model, self.batcher.vocabulary, batches)

    def _batch(self, spoken: Spoken) -> Batch:
        clips = [clip for clip, _ in spoken]
        (batch,) = self.batcher.for_sounds(clips, [sound for _, sound in spoken])
        for row, clip in enumerate(clips):
            written_in = "en" if clip.get("translate") else clip["language"]
            batch.details[row] = {"target": clip["target"], "language": written_in}
        return batch

    def _long(self, spoken: Spoken, clips: Batch) -> Batch:
        sound, starts = np.zeros(0, np.float32), []
        for number, ((_, clip), pause) in enumerate(zip(spoken, _PAUSES, strict=False), 1):
            at = max(len(sound) + int(pause * SAMPLE_RATE), _ACROSS * (number == len(spoken) > 1))
            sound = np.concatenate([np.pad(sound, (0, at - len(sound))), clip])
            starts.append(at + sound_edges(clip)[0])
        frames = (len(sound) + self.batcher.capacity.samples) // HOP_SAMPLES  # a window to spare
        features = log_mel(sound, self.batcher.mel_bins, frames)[None]
        text = " ".join(clip["target"] for clip, _ in spoken)
        about = clips.details[0] | {"target": text, "starts": starts, "samples": len(sound)}
        inputs = {"input_features": features, "prefixes": clips.inputs["prefixes"][:1]}
        return Batch(inputs, tokens=0, examples=1, details={0: about})


def _by_language(spoken: Spoken) -> Spoken:
    """A language's sentences share a window, since a window costs the same however full it is."""
    joined: dict[str, tuple[Example, Waveform]] = {}
    for clip, sound in spoken:
        if earlier := joined.get(clip["language"]):
            clip = clip | {"target": f"{earlier[0]['target']} {clip['target']}"}
            sound = np.concatenate([earlier[1], sound])
        joined[clip["language"]] = clip, sound
    return list(joined.values())


def _shipped() -> list[Example]:
    with (_CORPUS / "speech.tsv").open(encoding="utf-8") as table:
        return [
            {
                "audio": str(_CORPUS / row["path"]),
                "language": row["language"],
                "target": row["text"],
            }
            for row in csv.DictReader(table, delimiter="\t")
        ]
