from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_ray.data.passes import PassLimits, deal, padded_tokens
from whisper_ray.data.schedule import Schedule
from whisper_ray.data.types import Row

schedules = st.builds(Schedule, st.integers(1, 200), st.integers(1, 40), st.integers(0, 2**32 - 1))
lengths = st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=40)
limits = st.builds(
    PassLimits, st.integers(1, 40), st.integers(1, 9000), st.integers(1, 6), st.integers(0, 500)
)


def epoch(schedule, number):
    first = number * schedule.steps_per_epoch + 1
    steps = range(first, first + schedule.steps_per_epoch)
    return np.concatenate([schedule.examples(step) for step in steps]).tolist()


def rows_of(lengths):
    return [Row([{"line": n}], source, target) for n, (source, target) in enumerate(lengths)]


@given(schedules, st.integers(0, 5))
def test_each_epoch_uses_every_example_once(schedule, number):
    assert sorted(epoch(schedule, number)) == list(range(schedule.size))


def test_the_order_differs_by_epoch_and_by_seed():
    orders = [epoch(Schedule(32, 5, seed), number) for seed in (0, 1) for number in range(3)]
    assert len(set(map(tuple, orders))) == 6


def test_the_order_is_that_of_schedule_version_1():
    """Stored runs resume by step number, so these numbers may never change."""
    assert epoch(Schedule(8, 3, seed=1), 1) == [2, 0, 3, 4, 1, 6, 7, 5]


def test_fractions_of_an_epoch():
    assert [Schedule(100, 10, 0).steps_in(epochs) for epochs in (0.001, 0.7, 1.1, 3)] == [
        1,
        7,
        11,
        30,
    ]


@given(lengths, st.integers(1, 6), limits)
def test_dealing_loses_nothing_and_keeps_the_limits(lengths, ranks, limits):
    dealt = deal(rows_of(lengths), ranks, limits)
    passes = [rows for mine in dealt for rows in mine]
    assert sorted(r.examples[0]["line"] for rows in passes for r in rows) == list(
        range(len(lengths))
    )
    assert (len(dealt), len({len(mine) for mine in dealt})) == (ranks, 1)
    assert len(dealt[0]) >= min(limits.min_passes, len(lengths) // ranks)
    assert all(len(rows) <= limits.max_rows for rows in passes)
    assert all(len(rows) == 1 or padded_tokens(rows) <= limits.max_tokens for rows in passes)
    if not all(passes):  # a rank idles only if no pass could have been split
        assert max(map(len, passes)) == 1


def test_short_rows_are_not_padded_to_long_ones():
    rows = rows_of([(256, 3), (12, 3), (14, 3), (250, 3), (13, 3), (11, 3)])
    (passes,) = deal(rows, 1, PassLimits(32, 4096, 1, 64))
    assert [sorted(row.source_length for row in rows) for rows in passes] == [
        [250, 256],
        [11, 12, 13, 14],
    ]


def test_no_rank_gets_a_window_more_than_it_must():
    random = np.random.RandomState(0)
    for ranks in (2, 8, 64):
        rows = [Row([], 1500, random.randint(100, 200)) for _ in range(ranks * 7 // 2)]
        dealt = deal(rows, ranks, PassLimits(10, 16384, 1, 1024))
        assert max(sum(map(len, mine)) for mine in dealt) == 4


@given(lengths, st.integers(1, 6), limits)
def test_dealing_without_padding_loses_nothing_and_keeps_the_limits(lengths, ranks, limits):
    dealt = deal(rows_of(lengths), ranks, replace(limits, pads=False))
    passes = [rows for mine in dealt for rows in mine]
    assert sorted(r.examples[0]["line"] for rows in passes for r in rows) == [*range(len(lengths))]
    (count,) = {len(mine) for mine in dealt}
    assert count >= min(limits.min_passes, len(lengths) // ranks)
    for rows in (rows for rows in passes if len(rows) > 1):
        assert len(rows) <= limits.max_rows and sum(r.cost for r in rows) <= limits.max_tokens


def test_rows_that_need_no_padding_share_a_pass_whatever_their_lengths():
    rows, limits = (
        rows_of([(1500, 9), (100, 9), (500, 9), (900, 9)]),
        PassLimits(9, 4096, 1, 0, False),
    )
    assert [len(mine) for mine in deal(rows, 1, limits)] == [1]
    sources = [sum(row.source_length for row in some) for (some,) in deal(rows, 2, limits)]
    assert sources == [1500, 1500]


@given(schedules, st.integers(1, 12), st.integers(1, 12))
def test_an_updates_groups_are_the_same_for_any_number_of_ranks(schedule, size, ranks):
    def described(groups):
        return [(at.tolist(), random.randint(2**31)) for at, random in groups]

    whole = described(schedule.share(1, size).groups)
    assert [at for group, _ in whole for at in group] == schedule.examples(1).tolist()
    assert max(len(group) for group, _ in whole) <= size
    teams = {}
    for share in (schedule.share(1, size, rank, ranks) for rank in range(ranks)):
        groups = described(share.groups)
        teams.setdefault(repr(groups), (groups, share.ranks, []))[2].append(share.rank)
    assert sorted(group for groups, *_ in teams.values() for group in groups) == sorted(whole)
    assert all(places == [*range(count)] for _, count, places in teams.values())


@pytest.mark.parametrize("size", [32, 10**6])
def test_an_update_of_one_group_is_laid_out_as_in_schedule_version_1(size):
    schedule = Schedule(100, 32, seed=1)
    ((_, random),) = schedule.share(2, size, 1, 4).groups
    assert random.randint(2**31) == np.random.RandomState([1, 1, 2]).randint(2**31)


def test_a_rank_among_512_lays_out_one_group():
    (group,), place, team = Schedule(20_000, 16_384, 0).share(1, 256, 300, 512)
    assert (len(group[0]), place, team) == (256, 4, 8)
