"""Turn a block of sacct's rows into typed columns: those of its jobs, and those of their steps."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from rankscope._pipeline.accounting import bulk, fields, jobstats, values
from rankscope._pipeline.accounting.layouts import Delimited, DumpLayout, FixedWidth
from rankscope._pipeline.accounting.rows import RowBlock
from rankscope._pipeline.readers.delimited.cells import CellTable
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.accounting import UNNUMBERED
from rankscope._pipeline.store.schema import Array

Arrays = dict[str, Array]

_OF_JOBS_ONLY = ("user", "uid", "partition", "qos", "timelimit", "timelimitraw")
_OF_STEPS_ONLY = ("ntasks", "maxrss", "tresusageintot")
_SOME_GPU = re.compile(r"\b(gpu|shard|mps)(:[\w.-]+)?[=:][1-9]|^gpu$", re.IGNORECASE)
_MIG_SLICE = re.compile(r"gres/gpu:[^=,]*\dg\.\d+gb", re.IGNORECASE)
_TRES_WIDTH = len(values.Tres._fields)
_LONGEST_JOB_S = 10 * 366 * 86400


@dataclass
class Observed:
    """What reading has learnt of one dump so far."""

    layout: DumpLayout
    day_first: bool | None = None
    unreadable: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By column, the line and the text of its first unreadable value."""
    cut: set[str] = field(default_factory=set)
    """Columns in which fixed widths have cut a name."""
    last_id: str = ""
    has_job_values: bool = False
    has_step_zero: bool = False
    alike: Counter[int] = field(default_factory=Counter)
    """In a dump without ids, how many jobs so far have had each owner, name and times."""
    last_position: int = 0


class _Cells:
    """Some rows of a block."""

    def __init__(self, block: RowBlock, observed: Observed, chosen: Array | slice = slice(None)):
        self.block = RowBlock(block.table, block.rows[chosen], block.lines[chosen])
        self.table, self.rows, self.lines = block.table, self.block.rows, self.block.lines
        self.observed, self.places = observed, observed.layout.places
        self.is_damaged = np.zeros(len(self.rows), bool)
        self.made_ids: Array | None = None

    def where(self, chosen: Array) -> "_Cells":
        some = _Cells(self.block, self.observed, chosen)
        some.made_ids = None if self.made_ids is None else self.made_ids[chosen]
        return some

    def ids(self, *keys: str) -> list[str]:
        return self.texts(*keys) if self.made_ids is None else self.made_ids.tolist()

    def usage(self, key: str, name: str, parse: Callable[[str], float]) -> Array:
        """Return one entry of a column such as TRESUsageInTot, where it is whole and readable."""
        if key not in self.places or not len(self.rows):
            return np.full(len(self.rows), nan)
        column = self.table.column(self.rows, self.places[key]).decode(errors="replace")
        entries = re.findall(rf"(?:[^\r]*?(?<![\w/]){name}=([\d:.-]+)(?=[,\s]))?[^\r]*\r", column)
        index, texts = pd.factorize(np.array(entries, object))
        found = np.full(len(texts), nan)
        for at, text in enumerate(texts):
            with suppress(ValueError):
                found[at] = parse(text)
        return np.asarray(found[index])

    def texts(self, *keys: str) -> list[str]:
        """Return the cells of the first such column that the dump has, or else empty ones."""
        for key in filter(self.places.__contains__, keys):
            texts = self.table.texts(self.rows, self.places[key])
            return texts if key == "jobname" else list(map(str.strip, texts))
        return [""] * len(self.rows)

    def mapped(self, *keys: str, how: Callable[[str], Any] = str) -> Array:
        """Apply `how` once to each distinct text of a column, and return each row's result."""
        if self.places.keys().isdisjoint(keys):
            return np.array([how("")], object)[np.zeros(len(self.rows), int)]
        index, texts = pd.factorize(np.array(self.texts(*keys), object))
        return np.array(list(map(how, texts.tolist())), object)[index]

    def are_filled(self, *keys: str) -> Array:
        """Return for each row whether any of those columns holds more than spaces."""
        found = np.zeros(len(self.rows), bool)
        for key in filter(self.places.__contains__, keys):
            rows = ~found & ~self.table.are_empty(self.rows, self.places[key], self.places[key] + 1)
            found[rows] = list(map(bool, self.where(rows).texts(key)))
        return found

    def numbers(self, *keys: str) -> Array:
        """Parse columns of numbers, and return for each row the first that is known."""
        found = np.full(len(self.rows), nan)
        for key in filter(self.places.__contains__, keys):
            own, place = np.full(len(self.rows), nan), self.places[key]
            is_open = np.ones(len(self.rows), bool)
            if parse := bulk.PARSERS.get(fields.PARSERS[key]):
                is_open = ~self.table.are_empty(self.rows, place, place + 1)
                own[is_open] = parse(self.table.column(self.rows[is_open], place))
            rest = np.flatnonzero(is_open & np.isnan(own))
            own[rest] = self.parsed(key, 1, rest)[0]
            found = _first_known(found, own)
        return found

    def parsed(self, key: str, width: int, rows: Array | None = None) -> Array:
        """Parse each distinct text of a column into `width` numbers, each a row of the result."""
        rows = np.arange(len(self.rows)) if rows is None else rows
        index, texts = pd.factorize(np.array(self.where(rows).texts(key), object))
        parse = self._time_parser(texts) if key in fields.TIMES else fields.PARSERS[key]
        numbers, unreadable = np.full((len(texts), width), nan), {}
        for at, text in enumerate(texts):
            try:
                numbers[at] = parse(text)
            except ValueError:
                unreadable[at] = text
        if unreadable:
            bad = np.flatnonzero(np.isin(index, list(unreadable)))
            # Fixed widths cut the values of the larger jobs, which must not be left out unnoticed.
            self.is_damaged[rows[bad]] |= [not unreadable[at].endswith("+") for at in index[bad]]
            self.observed.unreadable[key] += len(bad)
            example = int(self.lines[rows[bad[0]]]), unreadable[index[bad[0]]]
            self.observed.examples[key] = min(self.observed.examples.get(key, example), example)
        return numbers[index].T

    def _time_parser(self, texts: Array) -> Callable[[str], float]:
        """Return the parser of times, once the block's dates have shown whether days come first."""
        if self.observed.day_first is None and not all(map(values.is_nothing, texts)):
            dates = (dict.fromkeys(self.texts(key)) for key in fields.TIMES)
            self.observed.day_first = values.puts_day_first(chain.from_iterable(dates))
        return partial(values.moment, day_first=self.observed.day_first)


def jobs_and_steps(block: RowBlock, observed: Observed) -> tuple[Arrays, Arrays]:
    """Return the columns of the block's jobs and of its steps. `position` is a row's line."""
    cells = _Cells(block, observed)
    if fields.has_id(cells.places):
        is_step = _are_steps(cells)
    else:
        is_step = _are_steps_without_ids(cells)
        cells.made_ids = _made_ids(cells, is_step)
    has_peaks = block.table.holds(b"gres/gpuutil=")
    return _jobs(cells.where(~is_step), has_peaks), _steps(cells.where(is_step), has_peaks)


def steps_as_jobs(block: RowBlock, observed: Observed) -> Arrays:
    """Return the columns that a block of nothing but steps has as jobs, and `step`."""
    cells = _Cells(block, observed)
    names = [id.partition(".")[2] for id in cells.texts("jobidraw", "jobid")]
    return _jobs(cells, has_peaks=False) | {"step": _shared(names)}


def no_rows() -> tuple[Arrays, Arrays]:
    """Return the columns of jobs and of steps, all empty."""
    block = RowBlock(CellTable(), np.zeros(0, int), np.zeros(0, int))
    return jobs_and_steps(block, Observed(Delimited(["jobid"], "|")))


def _without_steps(ids: list[str]) -> Array:
    return np.array([id.partition(".")[0] for id in ids], object)


def _are_steps(cells: _Cells) -> Array:
    """Tell steps from jobs. A sheet turns the step `4.0` into `4`, and pandas `4` into `4.0`."""
    observed, texts = cells.observed, cells.texts("jobid", "jobidraw")
    if not texts:
        return np.zeros(0, bool)
    ids = np.array(texts, object)
    before, observed.last_id = np.append(np.array(observed.last_id, object), ids[:-1]), ids[-1]
    has_job_values = cells.are_filled(*_OF_JOBS_ONLY)
    observed.has_job_values |= bool(has_job_values.any())
    observed.has_step_zero = observed.has_step_zero or any(id.endswith(".0") for id in texts)
    if has_job_values.all() and all(id.endswith(".0") for id in texts):
        return ~has_job_values
    is_step: Array = np.array(["." in id for id in texts])
    rows = np.flatnonzero(~is_step & ~has_job_values)
    repeats = rows[ids[rows] == _without_steps(before[rows].tolist())]
    is_step[repeats] = observed.has_job_values or cells.where(repeats).are_filled(*_OF_STEPS_ONLY)
    unclear = repeats[~is_step[repeats] & (ids[repeats] != before[repeats])]
    is_from_sheet = isinstance(observed.layout, Delimited) and observed.layout.is_from_sheet
    if is_from_sheet and len(unclear) and not observed.has_step_zero:
        raise Unreadable(
            f"line {cells.lines[unclear[0]]}: `{ids[unclear[0]]}` may be a step whose `.0` a "
            "spreadsheet has dropped. Import JobID as text, or give sacct's own output"
        )
    return is_step


def _are_steps_without_ids(cells: _Cells) -> Array:
    """Tell steps from jobs by the columns that sacct fills for only one of them."""
    has_job_values = cells.are_filled(*_OF_JOBS_ONLY)
    cells.observed.has_job_values |= bool(has_job_values.any())
    if cells.observed.has_job_values:
        return ~has_job_values
    is_step = cells.are_filled(*_OF_STEPS_ONLY) | np.isin(
        cells.texts("jobname"), fields.WHOLE_JOB_STEPS
    )
    if is_step.any() and (
        "ntasks" not in cells.places or (is_step[0] and not cells.observed.alike)
    ):
        raise Unreadable(
            f"line {cells.lines[is_step][0]} is a step, and without JobID, User or Partition its "
            "job is unknown. Add JobID to sacct's --format, or leave out the steps with -X"
        )
    return np.asarray(is_step)


def _made_ids(cells: _Cells, is_step: Array) -> Array:
    """Give each job an id that another dump would give it too. Steps follow their job."""
    observed, ids = cells.observed, []
    columns = (cells.texts(key) for key in ("account", "user", "jobname", "submit", "start"))
    for line, step, *marks in zip(cells.lines, is_step, *columns, strict=True):
        if not step:
            observed.alike[mark := hash(tuple(marks))] += 1
            observed.last_id, observed.last_position = f"{mark}/{observed.alike[mark]}", line
        name = marks[2] if marks[2] in fields.WHOLE_JOB_STEPS else line - observed.last_position
        ids.append(f"{observed.last_id}.{name}" if step else observed.last_id)
    return np.array(ids, object)


def _jobs(cells: _Cells, has_peaks: bool) -> Arrays:
    texts = {
        "cluster": cells.mapped("cluster"),
        "id": _without_steps(cells.ids("jobidraw", "jobid")),
        "job_id": _without_steps(cells.texts("jobid", "jobidraw"))
        if cells.made_ids is None
        else np.array([f"{UNNUMBERED}{line}" for line in cells.lines], object),
        "name": cells.mapped("jobname"),
        "user": cells.mapped("user", "uid"),
        **{key: cells.mapped(key) for key in ("account", "partition", "qos")},
        "state": cells.mapped("state", how=lambda text: text and values.state(text)),
    }
    if isinstance(cells.observed.layout, FixedWidth):
        names = ("id", "account", "user")
        cells.observed.cut |= {key for key in names if any(t.endswith("+") for t in texts[key])}
    numbers = _job_numbers(cells) | _measured_use(cells, has_peaks)
    cells.numbers(*_OF_STEPS_ONLY)  # Text in these shows that a job's cells have shifted.
    return {**texts, **numbers, "is_damaged": cells.is_damaged, "position": cells.lines}


def _job_numbers(cells: _Cells) -> Arrays:
    """Parse the jobs' numbers. Where sacct has several columns for one, the most exact counts."""
    number = cells.numbers
    times = {key: number(key) for key in fields.TIMES}
    nodes, cpus, gpus, billing, memory = cells.parsed("alloctres", _TRES_WIDTH)
    nodes, cpus = _first_known(nodes, number("nnodes")), _first_known(cpus, number("alloccpus"))
    cpu_s = number("cputimeraw", "cputime")
    suspended_s = np.nan_to_num(number("suspended"))
    span_s = times["end"] - times["start"] - suspended_s
    elapsed_s = _first_known(
        number("elapsedraw", "elapsed"),
        cpu_s / np.where(cpus > 0, cpus, nan),
        np.where(span_s >= 0, span_s, nan),
    )
    # A length that is counted from 1970, or has wrapped round, would swamp every other job's.
    is_absurd = elapsed_s + suspended_s > _LONGEST_JOB_S
    cells.is_damaged |= is_absurd
    elapsed_s, cpu_s = (np.where(is_absurd, nan, seconds) for seconds in (elapsed_s, cpu_s))
    whole, per_cpu, per_node = cells.parsed("reqmem", 3)
    asked = whole + np.where(per_cpu, per_cpu * cpus, 0) + np.where(per_node, per_node * nodes, 0)
    return times | {
        "elapsed_s": elapsed_s,
        "suspended_s": suspended_s,
        "cpu_s": _first_known(cpu_s, elapsed_s * cpus),
        "limit_s": _first_known(number("timelimitraw") * 60, number("timelimit")),
        "nodes": nodes,
        "cpus": cpus,
        **_gpus(cells, gpus),
        "billing": billing,
        "memory_bytes": _first_known(memory, asked),
    }


def _measured_use(cells: _Cells, has_peaks: bool) -> Arrays:
    """Return the CPU time, and what is known of the use of the GPUs before the steps are added.

    `gpu_peak` is infinite for slices of a GPU, of which Slurm reads 0 however busy they are.
    """
    used_cpu_s, (mean, peak) = _used_cpu_s(cells), np.full((2, len(cells.rows)), nan)
    if "admincomment" in cells.places:
        told = cells.mapped("admincomment", how=jobstats.measured).astype(float).reshape(-1, 2)
        mean, used_cpu_s = told[:, 0], np.where(used_cpu_s > 0, used_cpu_s, told[:, 1])
    if has_peaks:
        is_slice = cells.mapped("alloctres", how=_MIG_SLICE.search).astype(bool)
        peak = np.where(is_slice, np.inf, _gpu_peak(cells))
    return {"used_cpu_s": used_cpu_s, "gpu_utilisation": mean, "gpu_peak": peak.astype("float32")}


def _gpus(cells: _Cells, in_tres: Array) -> Arrays:
    """Return the GPUs, and the signs for `gpus.known`. AllocGRES may list GPUs on its own."""
    in_gres = cells.numbers("allocgres")
    signs = cells.mapped("alloctres", how=_gpu_signs).astype(bool).reshape(-1, 2)
    lists, wants = signs.T
    for key in filter(cells.places.__contains__, fields.REQUESTS):
        wants |= cells.mapped(key, how=_SOME_GPU.search).astype(bool)
    return {
        "gpus": _first_known(np.where(in_tres > 0, in_tres, nan), in_gres, in_tres),
        "lists_gpus": lists,
        "omits_gpus": (in_tres == 0) & np.isnan(in_gres) & ~lists,
        "wants_gpus": wants,
    }


def _gpu_signs(tres: str) -> tuple[bool, bool]:
    """Return whether AllocTRES lists GPUs, and whether it holds any or a share of one."""
    return "gres/gpu=" in tres.lower(), bool(_SOME_GPU.search(tres))


def _steps(cells: _Cells, has_peaks: bool) -> Arrays:
    ids = cells.ids("jobidraw", "jobid")
    gpu_peak, elapsed_s = np.full((2, len(ids)), nan, "float32")
    if has_peaks:
        gpu_peak[:], elapsed_s[:] = _gpu_peak(cells), cells.numbers("elapsedraw", "elapsed")
        elapsed_s[:] = _first_known(elapsed_s, cells.numbers("end") - cells.numbers("start"))
    peak = cells.numbers("tresusageintot")
    peak[np.isnan(peak)] = _peak_of_tasks(cells.where(np.isnan(peak)))
    return {
        "cluster": cells.mapped("cluster"),
        "id": _shared([id.partition(".")[0] for id in ids]),
        "step": _shared([id.partition(".")[2] for id in ids]),
        "start": cells.numbers("start"),
        "used_cpu_s": _used_cpu_s(cells),
        "peak_bytes": peak,
        "gpu_peak": gpu_peak,
        "elapsed_s": elapsed_s,
        "position": cells.lines,
    }


def _shared(texts: list[str]) -> Array:
    """Return an array in which equal texts are one object, which spares memory."""
    first: dict[str, str] = {}
    return np.array(list(map(first.setdefault, texts, texts)), object)


def _peak_of_tasks(steps: _Cells) -> Array:
    """Return MaxRSS, which is of one task, times the tasks."""
    largest = steps.numbers("maxrss")
    return np.asarray(np.where(largest > 0, largest, nan) * _tasks(steps))


def _tasks(steps: _Cells) -> Array:
    """Return the tasks of each step. They are infinite if they are unknown."""
    cpus = _first_known(steps.parsed("alloctres", _TRES_WIDTH)[1], steps.numbers("alloccpus"))
    tasks = _first_known(steps.numbers("ntasks"), np.where(cpus == 1, 1, np.inf))
    return np.where(
        [id.endswith(fields.WHOLE_JOB_STEPS) for id in steps.ids(*fields.IDS)], 1, tasks
    )


def _gpu_peak(steps: _Cells) -> Array:
    """Return the sum of each task's highest sample of gres/gpuutil, in per cent of one GPU."""
    total, mean, most = (steps.usage(key, "gres/gpuutil", values.count) for key in fields.USAGES)
    each = _first_known(mean, most)
    rows = np.isnan(total) & (each > 0)
    each[rows] *= _tasks(steps.where(rows))
    return _first_known(total, each)


def _used_cpu_s(cells: _Cells) -> Array:
    """Return TotalCPU, or the sampled time where that may be fuller.

    Slurm 25.05 writes a TotalCPU of 0, and that of a step that was killed can lack its children.
    """
    in_parts = cells.numbers("usercpu") + cells.numbers("systemcpu")
    used = _first_known(cells.numbers("totalcpu"), in_parts)
    was_killed = cells.mapped("state", how=lambda text: text.startswith("CANCELLED"))
    rows = ~(used > 0) | was_killed.astype(bool)
    sampled = cells.where(rows).usage("tresusageintot", "cpu", values.seconds)
    used[rows] = np.fmax(sampled, used[rows])
    return used


def _first_known(known: Array, *others: Array) -> Array:
    for other in others:
        known = np.where(np.isnan(known), other, known)
    return known
