"""Dumps of the flight recorder name the ranks that hold up a job."""

import json
import pickle
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankscope
from rankscope._app.report import publish
from rankscope._pipeline.readers import flight_recorder, registry
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.readers.unpickle import unpickled
from rankscope._pipeline.store.stalls.states import RankState
from rankscope._pipeline.store.stalls.verdict import judge
from tests.hangs.dumps import dump, entry, write_dumps
from tests.profiles import SAMPLES, written

FOUR = {0: range(4)}


def findings(*sources):
    rows = rankscope.open(*sources, workers=1).table("findings")
    return list(zip(rows["rule"], rows["ranks"], strict=True))


def blamed(groups, entries, only_active=False):
    states = [
        RankState(rank=rank, flight=flight_recorder.flight_of(dump(rank, groups, own, only_active)))
        for rank, own in entries.items()
    ]
    stall = judge(states, len(groups[0]))
    return stall and {rank: party.role for party in stall.culprits for rank in party.ranks}


@pytest.mark.parametrize(
    ("case", "found"),
    [("gpu_error", ("hung_device", "12,14")), ("lock_gil", ("hung_rank", "9,14"))],
)
def test_the_ranks_into_which_nvidia_injected_faults_are_named(corpus, case, found):
    assert findings(corpus / "flight_recorder" / case) == [found]


@pytest.mark.parametrize(("case", "lost"), [("gpu_error", 12), ("gpu_error", 14), ("lock_gil", 9)])
def test_a_culprit_whose_dump_is_lost_is_still_named(corpus, case, lost, tmp_path):
    folder = corpus / "flight_recorder" / case
    shutil.copytree(folder, tmp_path / case, ignore=shutil.ignore_patterns(f"_dump_{lost}"))
    assert findings(tmp_path / case)[0][1] == findings(folder)[0][1]


def test_real_dumps_of_gloo_give_the_line_of_the_wrong_collective(tmp_path):
    (found,) = publish([SAMPLES / "flight_recorder"], tmp_path).findings
    assert (found.cause, found.rule, found.ranks) == ("hang", "mismatched_collective", [2])
    assert found.where == "<module> (train.py:10)"
    assert "Rank 2 called barrier #2" in found.evidence
    assert "Ranks 0, 1 waited in all_reduce #2 of 4 Float" in found.evidence
    page = (tmp_path / "index.html").read_text()
    assert "Where the ranks stood" in page
    assert "lock offset" not in page
    assert "/home/me" not in page + (tmp_path / "report.json").read_text()


def test_a_rank_that_is_missing_because_it_waits_elsewhere_is_not_blamed():
    groups = FOUR | {1: [2, 3]}
    entries = {0: [entry(0, 1)], 1: [entry(0, 1)], 2: [entry(1, 1)], 3: []}
    assert blamed(groups, entries) == {3: "absent"}


def test_a_rank_that_waits_for_its_loss_while_others_run_ahead_is_not_blamed():
    ahead = [entry(0, 1), entry(0, 2)]
    assert blamed(FOUR, {0: ahead[:1], 1: ahead, 2: ahead, 3: []}) == {3: "absent"}
    assert set(blamed(FOUR, {0: ahead[:1], 1: ahead, 2: ahead, 3: ahead}).values()) == {"stuck"}


def test_a_rank_whose_host_stopped_behind_a_full_collective_is_blamed():
    ahead = [entry(0, 1), entry(0, 2)]
    assert blamed(FOUR, {0: ahead, 1: ahead, 2: ahead[:1], 3: ahead}) == {2: "device"}


def test_with_timing_the_gpu_that_never_began_is_blamed():
    entries = {rank: [entry(0, 1, state="started")] for rank in range(4)} | {1: [entry(0, 1)]}
    assert blamed(FOUR, entries) == {1: "device"}


def test_a_peer_is_found_by_its_place_in_the_group():
    entries = {0: [], 1: [entry(1, 1, "recv 0<-1")], 2: [], 3: []}
    assert blamed(FOUR | {1: [1, 3]}, entries) == {3: "absent"}


def test_a_pending_receive_is_no_excuse_if_it_did_not_stop_the_ranks_peer():
    groups = FOUR | {1: [0, 1], 2: [0, 2], 3: [1, 3]}
    first, second = entry(2, 1, "recv 0<-1"), entry(3, 1, "recv 0<-1")
    entries = {0: [first, entry(1, 1)], 1: [second]}
    entries |= {2: [entry(2, 1, "recv 1<-0")], 3: [entry(3, 1, "recv 1<-0")]}
    assert blamed(groups, entries) == {1: "absent"}


@pytest.mark.parametrize("odd", [entry(0, 1, size=9), entry(0, 1, "broadcast", done=True)])
def test_other_sizes_or_another_collective_are_a_mismatch(odd):
    assert blamed(FOUR, {rank: [entry(0, 1)] for rank in range(4)} | {2: [odd]}) == {2: "mismatch"}


def test_a_collective_in_the_wrong_group_is_a_mismatch():
    entries = {rank: [entry(0, 1)] for rank in range(3)} | {3: [entry(1, 1)]}
    assert blamed(FOUR | {1: [2, 3]}, entries) == {3: "mismatch"}


def test_a_call_that_timed_out_is_still_open():
    entries = {rank: [entry(0, 1, retired=True)] for rank in range(3)} | {3: []}
    assert blamed(FOUR, entries) == {3: "absent"}


@pytest.mark.parametrize("only_active", [False, True])
def test_the_sends_of_a_finished_batch_are_over(only_active):
    batch = [entry(1, 1, "send 0->1"), entry(1, 1, "send", True, profiling_name="nccl:coalesced")]
    entries = {rank: [entry(0, 1)] for rank in range(4)} | {2: batch}
    assert blamed(FOUR | {1: [2, 3]}, entries, only_active) == {2: "absent"}


def test_a_rank_without_a_dump_is_blamed_unless_most_dumps_are_lacking():
    assert blamed(FOUR, {rank: [entry(0, 1)] for rank in (0, 1, 3)}) == {2: "silent"}
    assert blamed(FOUR, {0: [entry(0, 1)]}) == {}


def test_dumps_without_an_open_call_are_no_hang(tmp_path):
    entries = {rank: [entry(0, 1, done=True)] for rank in range(4)}
    assert findings(write_dumps(tmp_path, FOUR, entries)) == []


def test_two_jobs_in_one_folder_stay_apart_and_json_reads_the_same(tmp_path):
    write_dumps(tmp_path, FOUR, {rank: [entry(0, 1)] * (rank != 1) for rank in range(4)})
    for rank in range(4):
        own = dump(rank, FOUR, [entry(0, 1)] * (rank != 2))
        written(tmp_path / f"job7_{rank}.json", json.dumps(own, sort_keys=True))
    assert sorted(findings(tmp_path)) == [("hung_rank", "1"), ("hung_rank", "2")]


def hung_job(dice):
    """Play 2 stages x 2 replicas x 2 shards until a fault stops them. Return calls and culprit."""
    groups = {0: range(8)}
    for bit in (1, 2, 4):
        for low in (rank for rank in range(8) if not rank & bit):
            groups[len(groups)] = [low, low + bit]
    program = [*dice.choices((1, 1, 2, 4), k=40), 0]
    calls = {rank: [] for rank in range(8)}
    for rank, own in calls.items():
        for at, bit in enumerate(program):
            pair = sorted({rank, rank ^ bit})
            group = next((n for n, members in groups.items() if members == pair), 0)
            op = "all_reduce" if bit != 4 else "recv 1<-0" if rank & 4 else "send 0->1"
            own.append((group, program[: at + 1].count(bit), op))
    culprit, fails_at, on_gpu = dice.randrange(8), dice.randrange(10, 30), dice.random() < 0.5
    done = dict.fromkeys(calls, 0)
    for at in range(len(program)):
        ready = {rank for rank in calls if done[rank] == at and (rank != culprit or at < fails_at)}
        for rank in ready:
            done[rank] += ready.issuperset(groups[calls[rank][at][0]])
    # Hosts run ahead to their next wait for the GPU. A failed GPU's last calls are never seen over.
    issued = {rank: min(count // 8 * 8 + 8, len(program)) for rank, count in done.items()}
    if on_gpu:
        done[culprit] = [at for at in range(fails_at) if program[at] != 4][-dice.randint(1, 3)]
    else:
        issued[culprit] = fails_at
    entries = {
        rank: [entry(*call, done=at < done[rank]) for at, call in enumerate(own[: issued[rank]])]
        for rank, own in calls.items()
    }
    return groups, entries, culprit


@pytest.mark.parametrize("only_active", [False, True])
def test_in_any_program_the_rank_that_was_stopped_is_the_only_culprit(only_active):
    for seed in range(100):
        groups, entries, culprit = hung_job(random.Random(seed))
        assert set(blamed(groups, entries, only_active)) == {culprit}, seed


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(PLAIN, st.integers(2, 5))
def test_plain_data_reads_as_pickle_wrote_it(value, protocol):
    assert unpickled(pickle.dumps([value, value], protocol)) == [value, value]


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_that_names_a_function_is_refused_and_nothing_runs(protocol, tmp_path):
    content = pickle.dumps({"pg_config": {}, "entries": [Toucher(tmp_path / "ran")]}, protocol)
    with pytest.raises(Unreadable, match="names a class or a function"):
        list(registry.read(written(tmp_path / "trace_0", content)))
    assert not (tmp_path / "ran").exists()


def test_a_dump_past_the_cap_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(flight_recorder, "MAX_BYTES", 1 << 20)
    content = pickle.dumps({"pg_config": {}, "padding": "x" * (1 << 20)})
    with pytest.raises(Unreadable, match="larger than the limit of 1 MiB"):
        list(registry.read(written(tmp_path / "trace_0", content)))


def test_a_damaged_index_allocates_nothing():
    assert unpickled(b"\x80\x02]r\xff\xff\xff\xffj\xff\xff\xff\xff.") == []
