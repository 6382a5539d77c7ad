"""Chooses the reader for a retrieval corpus."""

from collections.abc import Iterator

from whisper_ray.config import DataConfig
from whisper_ray.data.index import Record
from whisper_ray.data.readers.beir import beir_folder, read_beir
from whisper_ray.data.readers.pairs import DSI_COLUMNS, read_pairs
from whisper_ray.data.types import Split
from whisper_ray.locations import Location


def read_retrieval(
    path: Location, split: Split, data: DataConfig
) -> tuple[Location, Iterator[Record]]:
    """A record's target is one document's id in training, and all relevant ids in evaluation."""
    if beir_folder(path):
        return path, read_beir(path, split, data)
    table, records = read_pairs(path, split, data, DSI_COLUMNS)
    if split == "eval":
        records = (r | {"target": [r["target"]]} if isinstance(r, dict) else r for r in records)
    return table, records
