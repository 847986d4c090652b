"""Stacks tell who holds up a job, and a pause is not taken for a hang."""

import json
import os
import signal
import time
from types import SimpleNamespace

import pytest

from rankscope._pipeline.campaign import diagnosis, origin, recorded
from rankscope._pipeline.campaign.attempt import failure
from rankscope._pipeline.capture import provenance, waits
from rankscope._pipeline.store.stalls.frames import stack_of
from rankscope._pipeline.store.stalls.states import RankState
from rankscope._pipeline.store.stalls.verdict import judge
from tests.journals import played
from tests.profiles import written

TORCH = "/env/lib/python3.11/site-packages/torch"
MAIN = ("/home/me/train.py", 30, "main")
READS = [("/home/me/train.py", 7, "read"), MAIN]
SAVES = [(f"{TORCH}/serialization.py", 9, "save"), MAIN]
EVALUATES = [
    ("/env/site-packages/sklearn/metrics.py", 9, "auc"),
    ("/train.py", 5, "evaluate"),
    MAIN,
]
REDUCES = [(f"{TORCH}/distributed/distributed_c10d.py", 5, "all_reduce"), MAIN]
BARRIER = [(f"{TORCH}/distributed/distributed_c10d.py", 8, "barrier"), MAIN]
COMPUTES = [(f"{TORCH}/nn/modules/linear.py", 3, "forward"), MAIN]
IMPORTS = [(f"{TORCH}/distributed/__init__.py", 2, "<module>"), MAIN]


@pytest.mark.parametrize(
    ("stacks", "blamed"),
    [
        ([REDUCES, READS, REDUCES], {1: "absent"}),
        ([READS, READS, READS, REDUCES], dict.fromkeys(range(3), "absent")),
        ([REDUCES, IMPORTS], {1: "absent"}),
        ([REDUCES, BARRIER, REDUCES], {1: "odd"}),
        ([COMPUTES, READS, COMPUTES, COMPUTES, REDUCES], {1: "absent"}),
        ([COMPUTES, COMPUTES, BARRIER], {2: "odd"}),
        ([REDUCES, None, REDUCES], {1: "silent"}),
        ([READS, READS], {0: "stuck", 1: "stuck"}),
        ([REDUCES, None, None, None], {}),
    ],
)
def test_stacks_alone_name_the_ranks_that_do_not_wait(stacks, blamed):
    states = [
        RankState(rank=rank, stack=stack_of(stack), waits=waits.is_waiting(stack))
        for rank, stack in enumerate(stacks)
        if stack
    ]
    culprits = judge(states, len(stacks)).culprits
    assert {rank: party.role for party in culprits for rank in party.ranks} == blamed


def test_a_line_that_reads_from_the_gpu_is_a_wait(tmp_path):
    script = str(written(tmp_path / "train.py", "total += loss.item()\nfile.read()\n"))
    assert [waits.is_waiting([(script, line, "main")]) for line in (1, 2)] == [True, False]


def test_a_stack_keeps_no_folder_and_no_free_text():
    frames = [("<eval token=abc>", 1, "run token=abc"), *REDUCES]
    assert [(frame.file, frame.function) for frame in stack_of(frames)] == [
        ("train.py", "main"),
        ("torch/distributed/distributed_c10d.py", "all_reduce"),
        ("***", "***"),
    ]


def left(ranks, culprit=READS, trained_s=0, **changes):
    """Leave the notes of rank 0, which waits, and of rank 1."""
    if trained_s:
        record = {"rankscope_rank_record": 1, "rank": 0, "host": "n0", "pid": 1}
        record |= {"outcome": "running", "context": played(102, ms=10 * trained_s)}
        written(ranks / "rank0.record.json", json.dumps(record))
    for rank, stack in enumerate([REDUCES, culprit]):
        note = {"host": f"n{rank}", "steps": 9, "idle_s": 20, "longest_s": 0, "sign": None}
        note |= {"stack": stack, "waits": waits.is_waiting(stack)} | changes
        note["sign"] = note["sign"] if rank else None
        written(ranks / ".stalls" / f"rank{rank}.json", json.dumps(note))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "hang"),
        ({"idle_s": 5}, "timeout"),
        ({"longest_s": 15}, "timeout"),
        ({"sign": "working", "idle_s": 900}, "timeout"),
        ({"sign": "moving"}, "timeout"),
        ({"sign": "moving", "idle_s": 70}, "hang"),
        ({"culprit": SAVES}, "timeout"),
        ({"culprit": SAVES, "idle_s": 70}, "hang"),
        ({"culprit": EVALUATES}, "timeout"),
        ({"culprit": EVALUATES, "idle_s": 70}, "hang"),
        ({"trained_s": 10}, "hang"),
        ({"trained_s": 30}, "timeout"),
        ({"trained_s": 36_000, "idle_s": 590}, "timeout"),
        ({"trained_s": 36_000, "idle_s": 610}, "hang"),
        ({"steps": 0}, "timeout"),
        ({"steps": 0, "idle_s": 70}, "hang"),
    ],
)
def test_a_time_limit_that_falls_into_a_pause_is_no_hang(changes, cause, tmp_path):
    left(tmp_path, **changes)
    outcome = diagnosis.with_hang(failure("timeout", "Raise `time`."), tmp_path, 2)
    assert outcome.cause == cause
    assert outcome.reason.startswith("The run hung. Rank 1 on n1 was in") == (cause == "hang")


def test_a_job_that_ends_in_a_pause_has_completed_and_says_where_it_was(tmp_path):
    left(tmp_path, trained_s=3600)
    outcome = diagnosis.with_hang(recorded.STOPPED, tmp_path, 2)
    assert (outcome.state, outcome.cause) == ("completed", None)
    assert "It ended in a pause of at least 20 s" in outcome.reason
    assert outcome.reason.endswith("Rank 1 on n1 was in read at train.py:7.")


def test_ranks_without_steps_do_not_hang_while_another_takes_steps(tmp_path):
    left(tmp_path)
    (tmp_path / ".rank2.progress").touch()
    assert diagnosis.stall_in(tmp_path, 3, None) is None
    os.utime(tmp_path / ".rank2.progress", (0, time.time() - 30))
    assert diagnosis.stall_in(tmp_path, 3, None)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RuntimeError("[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 9ms"), "hang"),
        (ValueError("planted"), "crash"),
    ],
)
def test_the_time_out_of_a_rank_that_waited_is_put_down_to_the_hang(error, cause, tmp_path):
    left(tmp_path, trained_s=3600)
    provenance.note_exception(tmp_path / ".origin.0", error)
    assert diagnosis.with_hang(failure("crash", "Rank 0 raised."), tmp_path, 2).cause == cause


class ChildFailedError(Exception):
    """As torchrun raises it, with the rank that ended first."""

    def get_first_failure(self):
        return 3, SimpleNamespace(exitcode=-signal.SIGKILL)


def test_a_rank_that_was_killed_under_torchrun_goes_before_those_that_lost_it(tmp_path):
    provenance.note_exception(tmp_path / ".origin.1", RuntimeError("Connection closed by peer"))
    provenance.note_exception(tmp_path / ".origin.0", ChildFailedError())
    first = origin.first_failure(tmp_path)
    assert (first.rank, first.status, first.is_echo) == (3, 137, False)
