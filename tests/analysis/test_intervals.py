import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rankscope._analysis.core.intervals import cover
from rankscope._analysis.core.nesting import parents, self_times_ns

pairs = st.lists(st.tuples(st.integers(-30, 30), st.integers(-30, 30)), max_size=10)


def build(ranges):
    return cover(*np.array(ranges, np.int64).reshape(-1, 2).T)


def instants(ranges):
    return {t for start, end in ranges for t in range(start, end)}


@given(pairs, pairs)
def test_the_algebra_agrees_with_sets_of_instants(first, second):
    a, b, x, y = build(first), build(second), instants(first), instants(second)
    for result, expected in ((a, x), (a | b, x | y), (a & b, x & y), (a - b, x - y)):
        assert instants(zip(result.starts, result.ends, strict=True)) == expected
        assert result.length == len(expected)
        assert (result.starts < result.ends).all()
        assert (result.starts[1:] > result.ends[:-1]).all()


@given(pairs, pairs)
def test_length_within_counts_the_shared_instants(ranges, windows):
    windows = [sorted(window) for window in windows]
    found = build(ranges).length_within(*np.array(windows, np.int64).reshape(-1, 2).T)
    assert found.tolist() == [len(instants(ranges) & instants([window])) for window in windows]


def test_epoch_nanoseconds_are_not_rounded():
    now = 1_700_000_000_000_000_001
    assert (build([(now, now + 5)]) - build([(now + 1, now + 2)])).length == 4


trees = st.recursive(st.just([]), lambda child: st.lists(child, max_size=4), max_leaves=15)


@given(st.lists(trees, min_size=1, max_size=3), st.randoms())
def test_parents_and_self_times_recover_a_call_tree(threads, random):
    rows = []

    def place(children, start, thread, parent):
        row = {"id": len(rows), "thread": thread, "start": start, "parent": parent}
        rows.append(row)
        end = start + 1
        for child in children:
            end = place(child, end, thread, row["id"])
        row["end"] = end + 2
        return row["end"]

    for thread, tree in enumerate(threads):
        place(tree, 0, thread, None)
    random.shuffle(rows)
    events = np.array(
        [(row["start"], row["end"], row["thread"]) for row in rows],
        [("start_ns", np.int64), ("end_ns", np.int64), ("thread", np.int32)],
    )
    found = [None if at < 0 else rows[at]["id"] for at in parents(events)]
    assert found == [row["parent"] for row in rows]
    assert set(self_times_ns(events)) == {3}
