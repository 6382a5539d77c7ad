"""The decoder for all that libsndfile cannot read whole. Silence takes the place of bad frames."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from whisper_ray.audio.blocks import (
    Block,
    Fault,
    Loss,
    Require,
    UndecodableError,
    Waveform,
    in_seconds,
)
from whisper_ray.audio.files import find, past_tags, read_at

_BARE = ("mp3", "aac")  # frames with no timestamps: only its bytes tell how long a gap lasts
_SHORTEST_GAP_S = {"flac": 0.001, "ogg": 0.05}
_USUAL_GAP_S = 1.0  # a recorder's timestamps wander, and skip short pauses
_NEW_CLOCK_S = 10  # in a broadcast stream, FFmpeg takes a longer jump for a join
_LATEST_START_S = 60  # one that starts later is part of a broadcast
_CHECKPOINT_S = 10
_WARM_UP_PACKETS = 8
_LONGEST_SKIP_BYTES = 2**24
_RESYNC_BYTES = 4096  # a picture in a tag can look like a frame, and hide the next true one


@dataclass
class Position:
    """How far decoding has come. It can go on from a copy."""

    packet: int = 0
    frame: int | None = 0  # None after a seek
    rate: int = 1
    drift: float | None = None  # of the timestamps from `seconds`
    byte: int | None = None  # where the last good packet ended
    skipped: int = 0  # bytes between AAC frames, which FFmpeg leaves out of its positions
    tag_end: int = -_RESYNC_BYTES
    good_bytes: int = 0
    good_seconds: float = 0.0
    has_failed: bool = False  # since the last good packet

    @property
    def seconds(self) -> float:
        return (self.frame or 0) / self.rate


class Decoder:
    """Its other attributes tell of the last pass through `blocks`."""

    def __init__(
        self, file: BinaryIO, fault: Fault, require: Require, checkpoints: Sequence[Position]
    ) -> None:
        self._file, self._fault, self._require, self._known = file, fault, require, checkpoints
        self._converters: dict[object, Any] = {}
        self._reset()

    def _reset(self) -> None:
        self.at, self.losses, self.checkpoints = Position(), list[Loss](), [Position()]
        self.can_seek = True
        """False if its timestamps do not say where a sample is, so that checkpoints must."""

    def blocks(self, begin: float = 0, end: float = math.inf) -> Iterator[Block]:
        return in_seconds(self._frames(begin, end))  # each later step costs more by the block

    def _frames(self, begin: float, end: float) -> Iterator[Block]:
        import av

        # No protocols: a playlist that poses as audio must not make FFmpeg open anything else.
        options = {"protocol_whitelist": "none", "ignore_length": f"{self._fault == 'longer':d}"}
        self._reset()
        self._file.seek(0)
        try:
            with av.open(self._file, "r", options=options, metadata_errors="ignore") as container:
                track = _main_track(container)
                self._format, self._origin = container.format.name, track.start_time or 0
                self._require((container.duration or 0) / av.time_base, 16_000, 1)
                if self._format == "flac":  # or a bad frame is played as noise
                    track.codec_context.options = {"err_detect": "crccheck+explode"}
                if self._known:
                    self.at = replace([at for at in self._known if at.seconds <= begin][-1])
                elif begin:
                    container.seek(self._origin + int(begin / track.time_base), stream=track)
                    self.at.frame = None
                for block in self._decode(container, track):
                    if block.first > end * block.rate:
                        return
                    if block.first + len(block.channels) > begin * block.rate:
                        yield block
        except (av.FFmpegError, ValueError, OSError) as error:
            raise UndecodableError(getattr(error, "strerror", None) or str(error)) from error

    def _decode(self, container: Any, track: Any) -> Iterator[Block]:
        import av

        at, first = self.at, self.at.packet
        try:
            for at.packet, packet in enumerate(container.demux(track)):
                if at.packet < first:
                    if at.packet >= first - _WARM_UP_PACKETS:
                        with suppress(av.FFmpegError):
                            packet.decode()
                    continue
                if at.seconds >= self.checkpoints[-1].seconds + _CHECKPOINT_S:
                    self.checkpoints.append(replace(at))
                if self._format in _BARE and packet.size and not self._is_frame(packet):
                    continue
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    at.has_failed = True
                    continue
                for frame in frames:
                    yield from self._place(frame, packet)
        except av.FFmpegError:
            at.has_failed = True
        if at.has_failed and not at.good_seconds:
            raise UndecodableError("none of its frames is valid")
        stated = _stated_seconds(container, track)
        is_early = at.drift is not None and stated > at.seconds + at.drift + _USUAL_GAP_S
        if is_early or (at.has_failed and not self._is_after_tag()):
            self.losses.append(Loss(at.seconds, is_bad_frame=at.has_failed))

    def _is_frame(self, packet: Any) -> bool:
        """Where files were joined, tags lie between the frames. They are no damage."""
        at, head, position = self.at, bytes(packet)[:32], self._file.tell()
        start = packet.pos + at.skipped
        if self._format == "aac" and read_at(self._file, start, len(head)) != head:
            end = start + _LONGEST_SKIP_BYTES
            if (found := find(self._file, head, re.escape(head), start, end)) < end:
                start, at.skipped = found, found - packet.pos
        follows = at.byte is None or (start == at.byte and head[0] == 0xFF)
        if at.byte and not follows and (end := past_tags(self._file, at.byte)) > at.byte:
            at.tag_end = end
        self._file.seek(position)
        return bool(follows or (start >= at.tag_end and any(head)))

    def _is_after_tag(self) -> bool:
        return self.at.byte is not None and self.at.byte < self.at.tag_end + _RESYNC_BYTES

    def _place(self, frame: Any, packet: Any) -> Iterator[Block]:
        at, rate, channels = self.at, frame.sample_rate, frame.layout.nb_channels
        self._require(at.seconds, rate, channels)
        if at.frame is None:
            at.frame = round(((frame.pts or self._origin) - self._origin) * packet.time_base * rate)
        elif rate != at.rate:
            self.can_seek &= not at.frame
            at.frame = round(at.seconds * rate)
        at.rate = rate
        at.good_bytes += packet.size
        at.good_seconds += frame.samples / rate

        if (lost := self._lost_before(frame, packet)) is not None:
            start, end = at.seconds, at.frame + lost
            self._require(end / rate, rate, channels)
            if at.has_failed or self._format != "ogg" or self._fault == "damaged":  # else a pause
                self.losses.append(Loss(start, end / rate, at.has_failed))
            for first in range(at.frame, end, rate):
                yield Block(np.zeros((min(rate, end - first), channels), np.float32), rate, first)
            at.frame, self.can_seek = end, False
        if frame.time is not None:
            drift = frame.time - at.seconds
            jump = drift - (drift if at.drift is None else at.drift)
            self.can_seek &= abs(jump) < 0.01 if self._format in _BARE else jump > -0.1
            at.drift = drift
        if packet.size and self._format in _BARE:
            at.byte = packet.pos + at.skipped + packet.size
        at.has_failed = False
        for samples in self._as_floats(frame):
            yield Block(samples, rate, at.frame)
            at.frame += len(samples)

    def _lost_before(self, frame: Any, packet: Any) -> int | None:
        """In samples. None if nothing is wrong."""
        at = self.at
        if self._format in _BARE:
            if at.byte is None or not packet.size or self._is_after_tag():
                return None
            seconds = (packet.pos + at.skipped - at.byte) * at.good_seconds / at.good_bytes
            lost = max(round(seconds * at.rate / frame.samples), 0) * frame.samples
            return lost if lost or at.has_failed else None
        gap = 0 if frame.time is None else frame.time - at.seconds - self._drift(frame)
        if self._format.startswith("mpeg") and gap > _NEW_CLOCK_S:
            gap, self.can_seek = 0, False
        is_lost = at.has_failed or gap > _SHORTEST_GAP_S.get(self._format, _USUAL_GAP_S)
        return max(round(gap * at.rate), 0) if is_lost else None

    def _drift(self, frame: Any) -> float:
        """Before the first good frame too, since those before it may be lost."""
        if self.at.drift is not None:
            return self.at.drift
        if self._fault == "damaged" and frame.time < _LATEST_START_S:
            return 0  # FFmpeg takes the first good page of an Ogg for its start
        if self.at.has_failed:
            return float(self._origin * frame.time_base)
        return float(frame.time - self.at.seconds)

    def _as_floats(self, frame: Any) -> Iterator[Waveform]:
        import av

        if (kind := (frame.format.name, frame.layout.name, frame.rate)) not in self._converters:
            self._converters = {kind: av.AudioResampler(format="fltp")}
        return (each.to_ndarray().T for each in self._converters[kind].resample(frame))


def _main_track(container: Any) -> Any:
    """As the ffmpeg command chooses: the default track, or else the first with most channels."""
    import av

    if not (tracks := [track for track in container.streams.audio if track.codec_context]):
        raise UndecodableError("it has no audio track")
    default = av.stream.Disposition.default
    return max(tracks, key=lambda track: (default in track.disposition, track.channels))


def _stated_seconds(container: Any, track: Any) -> float:
    """Zero where FFmpeg's figure may be a guess, or that of another track."""
    if "mp4" in container.format.name:
        return float((track.duration or 0) * track.time_base)
    is_stated = "webm" in container.format.name and len(container.streams) == 1
    return (container.duration or 0) / 1e6 if is_stated else 0
