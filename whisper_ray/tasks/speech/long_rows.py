"""Puts a long recording's aligned segments in its place, in a corpus that is trained on."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.config import DataConfig
from whisper_ray.data.index import Index, Unaligned, fingerprint_of
from whisper_ray.data.rows import Clip, Record
from whisper_ray.data.types import OnRows
from whisper_ray.locations import Location, locate
from whisper_ray.storage import read_json_lines
from whisper_ray.storage.label_folder import LabelFolder
from whisper_ray.tasks.speech.indexer import ClipIndexer

_KEY = ("id", "line", "audio")
_HOW = "`train` and `tune` align such rows first. To do it now, run `whisper-ray label`."


def index_with_long_rows(
    indexer: ClipIndexer, path: Location, data: DataConfig, on_rows: OnRows
) -> Index:
    """Until they have been aligned, such rows wait in the index's `unaligned`."""
    index = indexer.index(path, data, on_rows)
    if data.translate or not any(reject.reason == "audio_too_long" for reject in index.rejects):
        return index
    if not len(long := _long_rows(indexer, path, data, on_rows)):
        return index
    # By the recordings and their texts, and not by where those are.
    name = fingerprint_of(long.fingerprint, long.audio_digest, long.column("line").tolist())
    folder = LabelFolder.of_run(locate(data.prepared), name) if data.prepared else None
    if folder and folder.manifest.exists():
        segments = _Segments(long, read_json_lines(folder.manifest))
        index = indexer.index(path, data, on_rows, segments.in_place, segments.fingerprint)
        return replace(index, prepared=[folder.manifest])
    waiting = {(row.get("file") or "", row["line"]) for row in long.examples(range(len(long)))}
    rejects = [
        r._replace(reason="to_align", remedy=_HOW)
        if r.reason == "audio_too_long" and (r.file, r.line) in waiting
        else r
        for r in index.rejects
    ]
    return replace(index, rejects=rejects, unaligned=[Unaligned(long, name)])


def _long_rows(indexer: ClipIndexer, path: Location, data: DataConfig, on_rows: OnRows) -> Index:
    whole = replace(indexer, keeps_whole=True).index(path, data, on_rows)
    if not len(whole):
        return whole
    rows = whole.column("length") > indexer.capacity.samples
    rows &= np.asarray(pc.not_equal(whole.table["target"], ""))
    for name in filter(whole.has, ("at", "cue")):  # a shard cannot be sought in, and cues are timed
        rows &= np.asarray(pc.is_null(whole.table[name]))
    return replace(whole.part(rows), rejects=[], facts={}, notes=[])


class _Segments:
    def __init__(self, long: Index, rows: list[dict[str, Any]]) -> None:
        """A manifest knows a recording by its place among the long rows, which outlasts a move."""
        keys = list(zip(*(long.table[name].to_pylist() for name in _KEY), strict=True))
        self._rows: dict[tuple[Any, ...], list[dict[str, Any]]] = {key: [] for key in keys}
        for row in rows:
            self._rows[keys[row["recording_number"]]].append(row)
        self.fingerprint = fingerprint_of(rows, keys)

    def in_place(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if not isinstance(record, Clip) or (key := attrgetter(*_KEY)(record)) not in self._rows:
                yield record
                continue
            if not self._rows[key]:
                detail = f"no part of {record.id} could be matched with its transcript"
                remedy = "Check that the transcript is its own, and that data.language is right."
                yield record.reject("not_aligned", detail, remedy, record.audio)
            for row in self._rows[key]:
                yield replace(
                    record,
                    id=f"{record.id}@{row['start']}",
                    target=row["text"],
                    start=round(row["start"] * SAMPLE_RATE),
                    end=round(row["end"] * SAMPLE_RATE),
                    may_be_whole=False,
                    must_be_whole=False,
                    cue_number=row["cue_number"],
                )
