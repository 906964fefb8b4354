"""RowSet against Python's set."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamnb.journal.row_sets import RowSet

ranges = st.builds(lambda first, length: (first, first + length), st.integers(0, 40), st.integers(1, 8))


def assert_holds(rows, numbers):
    assert rows.edges == [n for n in range(60) if (n in numbers) != (n - 1 in numbers)]
    assert [n for n in range(60) if n in rows] == np.flatnonzero(rows.has(np.arange(60))).tolist()
    assert {n for n in range(60) if n in rows} == numbers


@given(st.lists(st.tuples(st.booleans(), ranges)))
def test_adding_and_removing(steps):
    rows, numbers = RowSet(), set()
    for adds, (first, stop) in steps:
        some = set(range(first, stop))
        assert rows.overlaps([first, stop]) == bool(numbers & some)
        (rows.add if adds else rows.remove)([first, stop])
        numbers = numbers | some if adds else numbers - some
    assert_holds(RowSet.decode(rows.encode()), numbers)


@given(st.lists(ranges))
def test_many_ranges_at_once(given_ranges):
    firsts, stops = np.array(given_ranges, np.int64).reshape(-1, 2).T
    assert_holds(RowSet.of(firsts, stops - 1), {n for pair in given_ranges for n in range(*pair)})
