"""Works out what became of an attempt, from its records, its logs and Slurm's word."""

import dataclasses
import re
import signal
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from rankscope._base.wording import duration, named_ranks
from rankscope._pipeline.campaign import logs, origin, profiles, stalls
from rankscope._pipeline.campaign.attempt import Attempt, Outcome, failure
from rankscope._pipeline.protection.overlay import Overlay
from rankscope._pipeline.readers.rank_record import RankRecord
from rankscope._pipeline.store.context import convert_context
from rankscope._pipeline.store.stalls.states import Stall
from rankscope._pipeline.store.stalls.wording import in_brief, of_a_pause

Stop = Literal[
    "timeout", "hang", "no_capture", "mpi_refused", "unsafe_write", "disk_full", "cancelled"
]
"""Why the supervisor ended a run."""

MACHINE_FAULTS = ("node_failure", "preempted")

CANCELLED = Outcome(state="cancelled", cause="cancelled", reason="The run was cancelled.")
_TIMEOUT = failure("timeout", "The run reached its time limit. Raise `time`, or shorten `window`.")
_RAN_TO_ITS_LIMIT = Outcome(state="completed", reason="The job went on until its time limit.")
_DISK_FULL = failure(
    "disk_full",
    "The disk or the quota of the campaign's folder is full. It also takes what the script saves. "
    "Make room, or choose an --out on a larger file system.",
)
_NODE_FAILURE = failure("node_failure", "A node of the job failed.")
_BY_SLURM_STATE = {
    "TIMEOUT": _TIMEOUT,
    "DEADLINE": _TIMEOUT,
    "NODE_FAIL": _NODE_FAILURE,
    "BOOT_FAIL": _NODE_FAILURE,
    "PREEMPTED": failure("preempted", "Slurm pre-empted the job for one of higher priority."),
    "OUT_OF_MEMORY": failure(
        "out_of_memory", "The job ran out of memory. Raise `memory`, or use a smaller batch."
    ),
    "CANCELLED": CANCELLED,
}
# What slurmstepd and srun write to the job's log, for clusters without accounting.
_STATE_IN_LOG = {
    "NODE_FAIL": r"DUE TO NODE FAILURE|Node failure on",
    "PREEMPTED": r"DUE TO PREEMPTION",
    "TIMEOUT": r"DUE TO TIME LIMIT",
    "OUT_OF_MEMORY": r"oom[-_]kill|Out Of Memory|[Ee]xceeded (job |step )?memory limit",
    "CANCELLED": r"\*\*\* JOB \d+ ON \S+ CANCELLED",
}
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|can't allocate memory|Cannot allocate memory|std::bad_alloc"
)
_CLEANED = (
    "Capture starts through PYTHONPATH, in Python 3.9 or later: do not replace that variable, "
    "clean the environment (env -i, --cleanenv) or start Python with -E, -I or -S."
)
_WRONG_PYTHON = (
    "Install the module, activate the environment that has it, or give the path of that "
    "environment's Python in the command."
)
_HUNG = "The run hung."
_NEEDS_LONGER = "If it only needs longer, raise `hang_after`."
_KILLED = tuple(128 + number for number in (signal.SIGKILL, signal.SIGSEGV, signal.SIGBUS))
_NATIVE = "For a program without Python, set `native: true`."
# Slurm's pmi2 reads 1,024 bytes of a line (MAX_READLINE in its pmi1.c), and answers no longer one.
_REFUSED_BY_PMI = "mpi/pmi2: invalid client request"
_MPI_CANNOT_START = failure(
    "hang",
    "MPI cannot start: Slurm's pmi2 plug-in refused a rank's message, as it does when MPICH's UCX "
    "address is too long for it. Put `mpirun` before the command, or switch MPICH to libfabric "
    "with `env: {MPIR_CVAR_CH4_NETMOD: ofi}`.",
)


def read_record(path: Path) -> RankRecord | None:
    with suppress(OSError, UnicodeDecodeError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=RankRecord)
    return None


def read_records(ranks: Path) -> list[RankRecord]:
    found = map(read_record, ranks.glob("rank*.record.json"))
    return sorted((record for record in found if record), key=lambda record: record.rank)


def all_stopped(records: Collection[RankRecord], ranks: int) -> bool:
    """Return whether all ranks stopped early, apart from those whose script had ended by then."""
    ended = {record.rank for record in records if record.outcome in ("stopped", "finished")}
    return ended >= set(range(ranks)) and any(record.outcome == "stopped" for record in records)


def reported(ranks: Path) -> Outcome | None:
    """Return why capture gave up, in its own words. A fault goes before the wait that it caused."""
    found = []
    with suppress(OSError):
        for path in sorted(path for path in ranks.iterdir() if path.suffix == ".failed"):
            cause, _, reason = path.read_text(errors="replace").partition("\n")
            found.append(failure(cause, reason.strip()) if reason.strip() else _DISK_FULL)
    return min(found, key=lambda outcome: outcome.cause == "hang", default=None)


def _words_of_slurm(attempt: Attempt) -> str:
    """Return the end of the job's log and of the launcher's, to which a script's srun writes."""
    return logs.tail(attempt.job_log) + logs.tail(attempt.logs / "launcher.log")


def mpi_was_refused(attempt: Attempt) -> bool:
    """Return whether Slurm refused MPI, whose ranks would wait in MPI_Init until the time limit."""
    return _REFUSED_BY_PMI in _words_of_slurm(attempt)


def _all_ended(records: list[RankRecord], ranks: int) -> bool:
    return sum(record.outcome != "running" for record in records) >= ranks


def of_records(
    records: list[RankRecord], ranks: int, native: bool = False, launcher: str | None = None
) -> Outcome:
    """Return whether a program that ended well measured what it was meant to."""
    if not records:
        return failure(
            "no_capture", f"The program ran, but capture never started. {_CLEANED} {_NATIVE}"
        )
    sizes = {record.world_size for record in records}
    if wrong := sizes - {ranks, None}:
        return failure(
            "world_size",
            f"The program got a world size of {min(size or 0 for size in wrong)}, not {ranks}. "
            + _to_get_the_size(launcher),
        )
    if missing := sorted(set(range(ranks)) - {record.rank for record in records}):
        return failure(
            "no_capture" if ranks in sizes else "world_size",
            f"Only {ranks - len(missing)} of {ranks} ranks were captured; rank {missing[0]} was "
            f"not. Check that the command starts them all. {_CLEANED}",
        )
    notes = [record.reason for record in records if record.reason]
    if not any(record.steps for record in records):
        return failure("no_steps", " ".join(["No step was measured.", *notes[:1]]))
    if ranks > 1 and sizes == {None} and not native:
        alone = f"The {ranks} ranks never joined a process group, and ran as separate copies."
        if any(record.step_source == "optimizer" for record in records):
            remedy = (
                "Call init_process_group() or hvd.init(), or run on one rank. With Lightning, "
                "leave `devices` at its default or give --ranks-per-node 1."
            )
            return failure("world_size", f"{alone} {remedy}")
        notes.insert(0, alone)
    return Outcome(state="completed", reason=" ".join(notes[:1]) or None)


def _to_get_the_size(launcher: str | None) -> str:
    node, mpi = (f"`--launcher {name}` and " * (launcher != name) for name in ("node", "mpi"))
    return (
        f"One that starts its own ranks, as with mp.spawn, needs {node}their number: write "
        "{ranks_per_node} in the command, as the value of its option for that. An MPI program "
        f"needs {mpi}the `mpi` plug-in of its library. Any other must read WORLD_SIZE."
    )


def _of_results(attempt: Attempt, records: list[RankRecord]) -> Outcome:
    order, sources = attempt.order(), {record.step_source for record in records}
    if (attempt.folder / "submitted").exists() and sources <= {None, "whole"}:
        return failure(
            "no_steps",
            "The command submitted a job and took no step itself. To measure that job, put "
            "`rankscope record --out profile --` before the command.",
        )
    outcome = of_records(records, order.ranks, order.native, order.launcher)
    chosen = order.profiled_ranks or range(order.ranks)
    if outcome.cause:
        said = reported(attempt.ranks)
        return said if said and said.cause != "hang" else outcome
    if (hosts := len({record.host for record in records})) < order.nodes:
        return failure(
            "world_size",
            f"The ranks ran on {hosts} of the run's {order.nodes} nodes. Give their launcher the "
            "job's hosts, or leave it out, so that rankscope starts the ranks.",
        )
    return profiles.shortfall(attempt.ranks, order.profiler, chosen, records) or outcome


def standstill_in(ranks: Path, size: int, cause: str | None) -> stalls.Standstill | None:
    """Return where the ranks stood, if a run that ended of `cause`, or has not, took no steps."""
    if cause not in (None, "hang", "timeout", "cancelled", "lost", "crash"):
        return None
    if not stalls.has_notes(ranks):
        return None
    ending: stalls.Ending = "hang" if cause == "hang" else "outside"
    if cause == "crash":
        # Ranks that wait for too long raise a time-out, or are aborted by NCCL's watchdog.
        first = origin.first_failure(ranks)
        if first and not first.is_echo and (first.traceback or first.status in _KILLED):
            return None
        is_plain = first and not first.is_echo and first.status != 128 + signal.SIGABRT
        is_ended = first and first.status in origin.ENDED_FROM_OUTSIDE
        ending = "outside" if is_plain or is_ended else "time_out"
    return stalls.standstill_of(ranks, read_records(ranks), size, ending)


def stall_in(ranks: Path, size: int, cause: str | None) -> Stall | None:
    """Return that, if the run hung."""
    found = standstill_in(ranks, size, cause)
    return found.stall if found and found.is_a_hang else None


def with_hang(outcome: Outcome, ranks: Path, size: int) -> Outcome:
    """Name the culprits, if the run had stood still before whatever ended it."""
    was_killed = outcome.cause == "crash" and re.search("SIG(KILL|SEGV|BUS)", outcome.reason or "")
    if was_killed or not (found := standstill_in(ranks, size, outcome.cause)):
        return outcome
    stall = found.stall
    if not found.is_a_hang:
        reason = f"{outcome.reason or ''} {of_a_pause(stall)}"
        return msgspec.structs.replace(outcome, reason=reason.strip())
    if outcome.cause not in ("hang", "cancelled"):
        outcome = msgspec.structs.replace(outcome, state="failed", cause="hang", reason=_HUNG)
    is_stuck = not any(party.sign in ("moving", "working") for party in stall.culprits)
    said = (outcome.reason or "").removesuffix(f" {_NEEDS_LONGER}")
    reason = f"{said} {in_brief(stall)}" + (
        "" if is_stuck or said == outcome.reason else f" {_NEEDS_LONGER}"
    )
    return msgspec.structs.replace(outcome, reason=reason)


def of_attempt(attempt: Attempt, status: int | None, stop: Stop | None) -> Outcome:
    """Return the supervisor's verdict on an attempt whose launch script ended with `status`."""
    outcome = _of_launch(attempt, status, stop)
    return outcome if outcome.state == "completed" else _in_hindsight(outcome, attempt)


def _in_hindsight(outcome: Outcome, attempt: Attempt) -> Outcome:
    """Tell a hang from a time limit. Once the window is over, that limit has cost nothing."""
    records = read_records(attempt.ranks)
    is_measured = outcome.cause == "timeout" and all(map(_is_past_its_window, records))
    if is_measured and not _of_results(attempt, records).cause:
        outcome = msgspec.structs.replace(_RAN_TO_ITS_LIMIT, elapsed_s=outcome.elapsed_s)
    return with_hang(outcome, attempt.ranks, attempt.order().ranks)


def _is_past_its_window(record: RankRecord) -> bool:
    journal = convert_context(record.context)[0].journal
    # Steps are missing from the record inside the window too, while a GPU has yet to finish them.
    return bool(journal and journal.own_ns and record.steps and journal.steps > len(record.steps))


def _of_launch(attempt: Attempt, status: int | None, stop: Stop | None) -> Outcome:
    order, records = attempt.order(), read_records(attempt.ranks)
    crashed = {record.rank: record.host for record in records if record.outcome == "crashed"}
    if refusal := Overlay(attempt.folder).refusal():
        return failure("unsafe_write", f"The run was ended, and nothing was changed: {refusal}")
    if stop == "disk_full":
        return _DISK_FULL
    # srun can exit with 0 when its node fails, and a launcher with 1 after the early stop.
    cut_off = _state_in_log(attempt) and not _all_ended(records, order.ranks)
    if all_stopped(records, order.ranks) or (status == 0 and not (stop or crashed or cut_off)):
        outcome = _of_results(attempt, records)
    elif order.stops_early and (said := reported(attempt.ranks)):
        # A rank that takes no steps, such as a parameter server, never comes to the stop.
        is_short = said.cause != "hang" or any(r.steps for r in records if r.outcome == "running")
        outcome = said if is_short or crashed else _of_results(attempt, records)
    elif stop == "cancelled":
        return CANCELLED
    elif mpi_was_refused(attempt):
        return _MPI_CANNOT_START
    elif unstarted := profiles.problem(attempt.ranks, before_start=True):
        outcome = unstarted
    elif _state_in_log(attempt) == "OUT_OF_MEMORY":
        outcome = _BY_SLURM_STATE["OUT_OF_MEMORY"]
    elif witness := logs.first_to_fail(attempt.logs, crashed):
        is_echo = logs.lost_its_peer(witness.last_lines)
        outcome = _with_early_leavers(of_failed_task(witness), records, is_echo)
        return _with_refused_write(outcome, attempt)
    elif stop:
        outcome = _of_stop(stop, order.patience_s)
    else:
        lines = logs.last_lines(logs.tail(attempt.job_log))
        return failure("crash", f"The launch ended with status {status}.", lines or None)
    return outcome if outcome.state == "completed" else _with_last_lines(outcome, attempt)


def _with_early_leavers(outcome: Outcome, records: list[RankRecord], is_echo: bool) -> Outcome:
    """Name the ranks that returned early, since only their peers fail, by a lost connection."""
    left = [record.rank for record in records if record.outcome == "finished"]
    if not left or len(left) == len(records) or not is_echo:
        return outcome
    reason = f"{outcome.reason} The script had already ended on {named_ranks(left)}."
    return msgspec.structs.replace(outcome, reason=reason)


def _with_refused_write(outcome: Outcome, attempt: Attempt) -> Outcome:
    """Add to a "Permission denied" that the kernel may have refused a write that got past libc."""
    is_protected = Overlay(attempt.folder).settings_file.exists()
    if not is_protected or "Permission denied" not in (outcome.last_lines or ""):
        return outcome
    reason = (
        f"{outcome.reason} If the script may write that file without rankscope, the write could "
        "not be diverted and was refused: point it at {run_dir}, or allow it with --writable."
    )
    return msgspec.structs.replace(outcome, reason=reason)


def _of_stop(stop: Stop, patience_s: float | None) -> Outcome:
    if stop == "timeout":
        return _TIMEOUT
    remedy = _NEEDS_LONGER
    if stop == "no_capture":
        return failure(stop, f"The program ran on, but no rank was captured. {_CLEANED} {remedy}")
    silence = duration(1e6 * (patience_s or 0))
    return failure(stop, f"The run hung: no step and no output for {silence}. {remedy}")


def of_recorded_failure(first: origin.Failure, records: list[RankRecord], tasks: int) -> Outcome:
    """Return the verdict on a job whose output was not kept, by its first failure."""
    unheard = [record for record in records if record.outcome == "running"]
    if first.is_echo and len(unheard) == 1 < len(records):
        who = f"Rank {unheard[0].rank} on {unheard[0].host}"
        return failure("crash", f"{who} was killed or stuck: it raised nothing, and the rest did.")
    for record in records:
        if (record.pid, record.host) == (first.child, first.host):
            first = dataclasses.replace(first, rank=record.rank, is_of_a_rank=True)
    is_a_rank = any((record.rank, record.host) == (first.rank, first.host) for record in records)
    kind = "Rank" if is_a_rank and (first.is_of_a_rank or len(records) == tasks) else "Task"
    who = f"{kind} {first.rank}" + (f" on {first.host}" if first.host else "")
    outcome = of_failed_task(logs.Witness(who, first.status, first.traceback))
    return _with_early_leavers(outcome, records, first.is_echo)


def of_failed_task(witness: logs.Witness) -> Outcome:
    said, status = witness.last_lines or None, witness.status
    if _OUT_OF_MEMORY.search(witness.last_lines):
        reason = f"{witness.who} ran out of memory. Use a smaller batch, or more memory."
        return failure("out_of_memory", reason, said)
    how = f"exited with status {status}" if status else "raised an exception"
    if status and status - 128 in list(signal.Signals):
        how = f"was killed by {signal.Signals(status - 128).name}"
        how += ", which is often the system's answer to a lack of memory" * (status == 137)
    errors = re.findall(r"[\w.]+(?:Error|Exception)\b.*", witness.last_lines)
    detail = f" ({errors[-1][:200]})" if errors and status != 137 else ""
    remedy = f" {_WRONG_PYTHON}" if "ModuleNotFoundError" in detail else ""
    return failure("crash", f"{witness.who} {how}{detail}.{remedy}", said)


def _with_last_lines(outcome: Outcome, attempt: Attempt) -> Outcome:
    witness = logs.last_to_speak(attempt.logs)
    return msgspec.structs.replace(outcome, last_lines=witness.last_lines if witness else None)


def _state_in_log(attempt: Attempt) -> str | None:
    text = _words_of_slurm(attempt)
    return next((state for state, sign in _STATE_IN_LOG.items() if re.search(sign, text)), None)


def of_ended_job(attempt: Attempt, slurm_state: str | None) -> Outcome:
    """Return the outcome of an attempt whose job has ended."""
    # Slurm knows best why it ended a job, and a killed supervisor leaves no verdict at all.
    own = attempt.outcome()
    completed = own is not None and own.state == "completed"
    if own and completed and _all_ended(read_records(attempt.ranks), attempt.order().ranks):
        return own
    if attempt.cancel_request.exists() and not own:
        return CANCELLED
    state = slurm_state if slurm_state in _BY_SLURM_STATE else _state_in_log(attempt)
    if own and (state is None or (state == "CANCELLED" and own.cause == "out_of_memory")):
        return own
    if state is None:
        return _without_verdict(attempt, slurm_state)
    outcome = msgspec.structs.replace(_BY_SLURM_STATE[state], elapsed_s=own and own.elapsed_s)
    outcome = _in_hindsight(outcome, attempt)
    is_plain = state == "CANCELLED" or outcome.state == "completed"
    return outcome if is_plain else _with_last_lines(outcome, attempt)


def _without_verdict(attempt: Attempt, slurm_state: str | None) -> Outcome:
    ranks, records = attempt.order().ranks, read_records(attempt.ranks)
    if all_stopped(records, ranks):
        return _of_results(attempt, records)
    said = logs.last_lines(logs.tail(attempt.job_log)) or None
    if attempt.claim_file.exists():
        if slurm_state is None and attempt.order().where == "batch":
            reason = "The job vanished without a word, as it does when its first node fails."
            return _with_last_lines(failure("node_failure", reason), attempt)
        return failure("lost", "The process that supervised the run was killed.", said)
    reason = (
        "The job left the queue without starting the run. Unless it was cancelled, check that the "
        "nodes see the campaign folder and rankscope's Python."
    )
    return failure("lost", reason, said)
