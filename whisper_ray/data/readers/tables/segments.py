"""Makes each row of a table the segment that its times mark, and passes over none in silence."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from math import isclose

from whisper_ray import audio
from whisper_ray.config import DataConfig
from whisper_ray.data.readers.tables.time_columns import TimeColumns
from whisper_ray.data.rows import Clip, Note, Record, seconds
from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_SNIFFED_ROWS, _MEASURED_ROWS = 50, 5
_USUAL_RATES = (25, 30, 50, 100, 8000, 16000, 22050, 24000, 32000, 44100, 48000)
_HOW = (
    "Name the columns with data.start_column and data.end_column, "
    "or set data.whole_files=true if each row is a whole file."
)


def with_times(table: Location, records: Iterable[Record], data: DataConfig) -> Iterator[Record]:
    """Turns each clip's `times` into its `start` and `end`."""
    columns, rest = TimeColumns(table, data), iter(records)
    first = list(islice(rest, _SNIFFED_ROWS))
    sample = [record for record in first if isinstance(record, Clip)]
    columns.learn([clip.times for clip in sample])
    if sample:
        columns.require_those_named()
    are_cut = _are_cut_already(sample, columns)
    if not are_cut:
        _refuse_unmarked_segments(table, sample, columns)
    has_starts = not are_cut and any(seconds(columns.of(clip.times)[0]) for clip in sample)
    for record in chain(first, rest):
        if isinstance(record, Clip) and record.times and not are_cut:
            yield _as_segment(record, *columns.of(record.times), has_starts)
        else:
            yield record
    if are_cut:
        yield Note(
            f"{table}: each file is as long as its row's times say, so it is read whole, and "
            f"{_listed(columns.names())} not used."
        )
    elif unused := columns.unused():
        yield Note(f"{table}: {_listed(unused)} not used, and may hold times. {_HOW}")


def _as_segment(clip: Clip, start: str, end: str, duration: str, has_starts: bool) -> Record:
    if start:
        clip.may_be_whole = not has_starts and seconds(start) == 0
        return clip.cut(start, end, duration)
    clip.must_be_whole = has_starts and bool(end or duration)
    return clip.cut(0, end, duration) if clip.must_be_whole else clip


def _are_cut_already(sample: list[Clip], columns: TimeColumns) -> bool:
    """Such times say where each clip was in a longer recording."""
    if columns.are_named or len({clip.audio for clip in sample}) < len(sample):
        return False
    spans = ((clip.audio, columns.span(clip.times)) for clip in sample)
    telling = ((path, span) for path, span in spans if span and (span[0] or columns.lack_unit))
    measured = []
    for path, (start, end) in islice(telling, _MEASURED_ROWS):
        with suppress(audio.UndecodableError):
            measured.append((audio.count_samples(path, True) / audio.SAMPLE_RATE, start, end))
    if columns.lack_unit:
        votes = [
            [isclose((end - start) / rate, length, rel_tol=0.02) for length, start, end in measured]
            for rate in _USUAL_RATES
        ]
        return bool(measured) and any(map(all, votes))
    fitting = (
        end > length + 0.5 and isclose(end - start, length, rel_tol=0.2)  # a cut may be padded
        for length, start, end in measured
    )
    return 2 * sum(fitting) > len(measured)


def _refuse_unmarked_segments(table: Location, sample: list[Clip], columns: TimeColumns) -> None:
    """Rows that give one file different words and times cannot each be the whole of it."""
    rows = defaultdict(list)
    for clip in sample:
        start, end, duration = columns.of(clip.times)
        if not (start and (end or duration)):
            rows[clip.id, clip.audio].append(clip)
    for (name, _), alike in rows.items():
        texts, times = {clip.target for clip in alike}, [clip.times for clip in alike]
        if (len(texts) > 1 or texts == {""}) and columns.differ(times):
            raise UserError(
                f"{table} has several rows for {name}, and it is not clear where each starts and "
                f"ends. What may be times: {', '.join(columns.names())}.\n{_HOW}"
            )


def _listed(names: list[str]) -> str:
    return (
        f"the columns {', '.join(names[:8])} are"
        if names[1:]
        else f"the column {''.join(names)} is"
    )
