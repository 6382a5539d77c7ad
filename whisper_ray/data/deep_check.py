"""The deep check: it decodes every clip, as training will."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whisper_ray import audio
from whisper_ray.data.audit import Finding
from whisper_ray.data.clip_audio import load_sound
from whisper_ray.data.index import Index, Reject
from whisper_ray.data.types import Example

_FRAME = audio.SAMPLE_RATE // 20
_SILENT = 10 ** (-45 / 20)  # the level of a clip's loudest frame
_FULL_SCALE, _CLIPPED = 0.98, 0.005  # of the samples, at that level
_AT_ONCE = 256


class SoundStats(NamedTuple):
    loudest: float = 0.0
    clipped: float = 0.0
    digest: bytes = b""
    damage: str = ""


def deep_check(
    index: Index, on_rows: Callable[[int], None], elsewhere: set[bytes]
) -> tuple[Index, list[Finding], set[bytes]]:
    """The index without what is damaged, the findings, and the digests of its sounds.

    `elsewhere` holds the training split's digests.
    """
    stats: list[SoundStats] = []
    rejects = list(index.rejects)
    with ThreadPoolExecutor(os.cpu_count()) as decoders:
        for start in range(0, len(index), _AT_ONCE):
            clips = index.examples(range(start, min(start + _AT_ONCE, len(index))))
            for clip, result in zip(clips, decoders.map(_stats_of, clips), strict=True):
                stats.append(result)
                if result.damage:
                    file = clip.get("file") or ""
                    detail = f"{clip['id']} cannot be decoded ({result.damage})"
                    rejects.append(Reject(clip["line"], "undecodable", detail, file=file))
            on_rows(len(stats))
    whole = np.array([not result.damage for result in stats])
    stats, seen = [result for result in stats if not result.damage], dict[bytes, int]()
    marks = {
        "silent": ([r.loudest < _SILENT for r in stats], "are silent, which teaches invention."),
        "clipped": ([r.clipped > _CLIPPED for r in stats], "were recorded too loud, and clip."),
        "same_sound": (
            [seen.setdefault(r.digest, at) < at for at, r in enumerate(stats)],
            "sound exactly like an earlier row.",
        ),
        "shared_sound": ([r.digest in elsewhere for r in stats], "have a copy in data.train."),
    }
    found = [Finding(k, np.array(rows), what) for k, (rows, what) in marks.items() if any(rows)]
    return replace(index, table=index.table.filter(whole), rejects=rejects), found, set(seen)


def _stats_of(clip: Example) -> SoundStats:
    try:
        sound = load_sound(clip)
    except audio.UndecodableError as error:
        return SoundStats(damage=str(error))
    frames = np.pad(sound, (0, -len(sound) % _FRAME)).reshape(-1, _FRAME)
    return SoundStats(
        float(frames.std(axis=1).max()),
        float(np.mean(np.abs(sound) > _FULL_SCALE)),
        hashlib.blake2b(sound.tobytes(), digest_size=12).digest(),
    )
