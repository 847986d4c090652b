"""Gathers the stacks of a running job, through a step in its own allocation."""

import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from rankscope._base.wording import counted, printable
from rankscope._pipeline.inspection import node
from rankscope._pipeline.inspection.node import Found, NodeReport
from rankscope._pipeline.slurm import controller, environment
from rankscope._pipeline.store.stalls.states import RankState, Stall
from rankscope._pipeline.store.stalls.verdict import judge, without_blame
from rankscope.errors import RankscopeError

_PATIENCE_S = 120
# The step takes nothing away from the job's own, and its failure ends nothing else.
_STEP = (
    "--overlap", "--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0", "--gres=none",
    "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--time=3", "--chdir=/",
    "--export=ALL", "--label", "--job-name=rankscope-inspect",
)  # fmt: skip
_LABELLED = re.compile(rb"^ *(\d+): (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Inspection:
    stall: Stall
    is_advancing: bool
    doubts: list[str]


def inspect(job_id: str) -> Inspection:
    job = _own_running_job(job_id)
    reports = _reports(job)
    doubts = []
    if silent := job.nodes - len(reports):
        doubts.append(f"{silent:,} of the job's {counted(job.nodes, 'node')} did not answer.")
    if refused := next((report for report in reports if report.refusal), None):
        doubts.append(
            f"py-spy could not read a process on {refused.host} ({refused.refusal}). If it was not "
            "permitted, the nodes need kernel.yama.ptrace_scope=0, or use `rankscope record`."
        )
    return diagnose([found for report in reports for found in report.found], doubts, job_id)


def diagnose(found: Sequence[Found], doubts: list[str], job_id: str) -> Inspection:
    if not found:
        raise RankscopeError(
            printable(" ".join([f"job {job_id} shows no Python process.", *doubts]))
        )
    ranks = _of_the_training(found)
    states, size = [one.state for one in ranks], ranks[0].size
    if len({state.rank for state in states}) < len(states):
        states, size = _numbered(ranks), len(ranks)
        doubts = [*doubts, "The launcher numbered no ranks, so they are counted node by node."]
    most_move = 2 * sum(one.has_moved for one in ranks) >= len(ranks)
    is_advancing = any(one.passes_waits for one in ranks)
    is_advancing |= most_move and not any(state.waits for state in states)
    stall = without_blame(states) if is_advancing else judge(states, size)
    return Inspection(stall or without_blame(states), is_advancing, doubts)


def _own_running_job(job_id: str) -> controller.OwnedJob:
    if not re.fullmatch(r"[0-9]{1,10}([_+][0-9]{1,10})?", job_id):
        raise RankscopeError(f"{printable(job_id)!r} is no job id. `squeue --me` lists your jobs.")
    jobs = controller.job_named(job_id)
    if not jobs:
        raise RankscopeError(f"Slurm has no job {job_id}. `squeue --me` lists your jobs.")
    if len(jobs) > 1:
        raise RankscopeError(f"job {job_id} has several parts. Name one, as in {job_id}_3.")
    if jobs[0].user_id != os.getuid():
        raise RankscopeError(f"job {job_id} is another user's. Only your own can be inspected.")
    if jobs[0].state != "RUNNING":
        raise RankscopeError(f"job {job_id} is {jobs[0].state.lower()}, and not running.")
    return jobs[0]


def _reports(job: controller.OwnedJob) -> list[NodeReport]:
    size = (f"--jobid={job.id}", f"--nodes={job.nodes}", f"--ntasks={job.nodes}")
    # -I keeps out the user's PYTHONPATH, and with it any capture.
    command = ["srun", *size, *_STEP, sys.executable, "-I", "-m", node.__name__, job.id]
    env, pipe = environment.outside_any_job(), subprocess.PIPE
    with subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
    ) as step:
        try:
            output, errors = step.communicate(timeout=_PATIENCE_S)
        except subprocess.TimeoutExpired:
            step.terminate()
            output, errors = step.communicate()
    # Slurm cuts long lines, and labels each piece.
    pieces = defaultdict(list)
    for task, piece in _LABELLED.findall(output):
        pieces[int(task)].append(piece)
    reports = []
    for _, own in sorted(pieces.items()):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            text = b"".join(own)
            reports.append(msgspec.json.decode(text[text.find(b'{"host"') :], type=NodeReport))
    if not reports:
        said = printable(errors.decode(errors="replace").strip().partition("\n")[0])
        raise RankscopeError(
            f"no node of job {job.id} answered ({said or 'in time'}). The nodes must see "
            f"{sys.executable}."
        )
    return reports


def _of_the_training(found: Sequence[Found]) -> list[Found]:
    """Leave out monitors and other helpers: keep the largest launch, and its frameworks' users."""
    size = max(one.size for one in found)
    kept = [one for one in found if one.size == size]
    if size == 1:
        return [one for one in kept if one.has_framework] or kept
    if len(kept) == len({one.state.rank for one in kept}):
        return kept
    users = [one for one in kept if one.has_framework] or kept
    ((step, _),) = Counter(one.step for one in users).most_common(1)
    return [one for one in users if one.step == step]


def _numbered(ranks: Sequence[Found]) -> list[RankState]:
    hosts = list(dict.fromkeys(one.state.host for one in ranks))
    ordered = sorted(
        ranks, key=lambda one: (one.state.rank, hosts.index(one.state.host), one.order)
    )
    return [replace(one.state, rank=rank) for rank, one in enumerate(ordered)]
