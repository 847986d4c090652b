"""Turn a block of sacct's rows into typed columns: those of its jobs, and those of their steps."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from math import nan
from sys import intern
from typing import Any

import numpy as np
import pandas as pd

from rankscope._base.decoding import decoded
from rankscope._pipeline.accounting import bulk, fields, values
from rankscope._pipeline.accounting.layouts import Delimited, DumpLayout, FixedWidth
from rankscope._pipeline.accounting.rows import RowBlock
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import Array

Arrays = dict[str, Array]

_OF_JOBS_ONLY = ("user", "uid", "partition", "qos", "timelimit", "timelimitraw")
_OF_STEPS_ONLY = ("ntasks", "maxrss", "tresusageintot")
_SOME_GPU = re.compile(r"\b(gpu|shard|mps)(:[\w.-]+)?[=:][1-9]|^gpu$", re.IGNORECASE)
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


class _Cells:
    """Some rows of a block."""

    def __init__(self, block: RowBlock, rows: Array, observed: Observed) -> None:
        self.block, self.rows, self.observed = block, rows, observed
        self.is_damaged = np.zeros(len(rows), bool)

    def where(self, is_kept: Array) -> "_Cells":
        return _Cells(self.block, self.rows[is_kept], self.observed)

    def column(self, *keys: str) -> Array:
        """Return the cells of the first such column that the dump has, or else empty ones."""
        for key in filter(self.block.columns.__contains__, keys):
            return self.block.columns[key][self.block.places[self.rows]]
        return np.full(len(self.rows), "", object)

    def ids(self, *keys: str) -> list[str]:
        return list(map(str.strip, self.column(*keys).tolist()))

    def text(self, *keys: str, how: Callable[[str], Any] = str.strip) -> Array:
        """Apply `how` once to each distinct text of a column, and return each row's result."""
        index, texts = pd.factorize(self.column(*keys))
        results = [how(text if text.isascii() else _valid(text)) for text in texts.tolist()]
        return np.array(results, object)[index]

    def passes(self, *keys: str, test: Callable[[str], Any] = bool) -> Array:
        """Return for each row whether any of those columns passes a test, or else is filled."""
        found = np.zeros(len(self.rows), bool)
        for key in filter(self.block.columns.__contains__, keys):
            found[~found] = self.where(~found).text(key, how=lambda text: bool(test(text.strip())))
        return found

    def numbers(self, key: str, known: Array | None = None) -> Array:
        """Parse a column of numbers, but only in the rows where `known` is NaN."""
        found = np.full(len(self.rows), nan) if known is None else known.copy()
        if key in self.block.columns and (is_open := np.isnan(found)).any():
            if parse := bulk.PARSERS.get(fields.PARSERS[key]):
                found[is_open] = parse(self.where(is_open).column(key))
            rest = np.flatnonzero(np.isnan(found))
            found[rest] = self.parsed(key, 1, rest)[0]
        return found

    def parsed(self, key: str, width: int, rows: Array | None = None) -> Array:
        """Parse each distinct text of a column into `width` numbers, each a row of the result."""
        rows = np.arange(len(self.rows)) if rows is None else rows
        index, texts = pd.factorize(self.where(rows).column(key))
        parse = self._time_parser(texts) if key in fields.TIMES else fields.PARSERS[key]
        numbers, unreadable = np.full((len(texts), width), nan), {}
        for at, text in enumerate(map(str.strip, texts)):
            try:
                numbers[at] = parse(text)
            except ValueError:
                unreadable[at] = _valid(text)
        if unreadable:
            bad = np.flatnonzero(np.isin(index, list(unreadable)))
            # Fixed widths cut the values of the larger jobs, which must not be left out unnoticed.
            self.is_damaged[rows[bad]] |= [not unreadable[at].endswith("+") for at in index[bad]]
            self.observed.unreadable[key] += len(bad)
            example = int(self.block.lines[self.rows[rows[bad[0]]]]), unreadable[index[bad[0]]]
            self.observed.examples[key] = min(self.observed.examples.get(key, example), example)
        return numbers[index].T

    def _time_parser(self, texts: Array) -> Callable[[str], float]:
        """Return the parser of times, once the block's dates have shown whether days come first."""
        if self.observed.day_first is None and not all(map(values.is_nothing, texts)):
            whole = _Cells(self.block, np.arange(len(self.block.lines)), self.observed)
            dates = map(whole.column, fields.TIMES)
            self.observed.day_first = values.puts_day_first(dict.fromkeys(chain(*dates)))
        return partial(values.moment, day_first=self.observed.day_first)


def _valid(text: str) -> str:
    """Replace the bytes that were no text, which were kept for fixed widths to count."""
    return "".join(decoded([text.encode(errors="surrogateescape")]))


def jobs_and_steps(block: RowBlock, observed: Observed) -> tuple[Arrays, Arrays]:
    """Return the columns of the block's jobs and of its steps. `position` is a row's line."""
    cells = _Cells(block, np.arange(len(block.lines)), observed)
    is_step = _are_steps(cells)
    return _jobs(cells.where(~is_step)), _steps(cells.where(is_step))


def no_rows() -> tuple[Arrays, Arrays]:
    """Return the columns of jobs and of steps, all empty."""
    block = RowBlock({}, np.zeros(0, int), np.zeros(0, int))
    return jobs_and_steps(block, Observed(Delimited(["jobid"], "|")))


def _without_steps(ids: list[str]) -> Array:
    """Return the ids of the jobs. Equal ones are one object, to spare memory."""
    jobs, first = [id.partition(".")[0] for id in ids], dict[str, str]()
    return np.array(list(map(first.setdefault, jobs, jobs)), object)


def _are_steps(cells: _Cells) -> Array:
    """Tell steps from jobs. A sheet turns the step `4.0` into `4`, and pandas `4` into `4.0`."""
    observed, texts = cells.observed, cells.ids("jobid", "jobidraw")
    if not texts:
        return np.zeros(0, bool)
    ids = np.array(texts, object)
    before, observed.last_id = np.append(np.array(observed.last_id, object), ids[:-1]), ids[-1]
    has_job_values = cells.passes(*_OF_JOBS_ONLY)
    observed.has_job_values |= bool(has_job_values.any())
    observed.has_step_zero = observed.has_step_zero or any(id.endswith(".0") for id in texts)
    if has_job_values.all() and all(id.endswith(".0") for id in texts):
        return ~has_job_values
    is_step: Array = np.array(["." in id for id in texts])
    rows = np.flatnonzero(~is_step & ~has_job_values)
    repeats = rows[ids[rows] == _without_steps(before[rows].tolist())]
    is_step[repeats] = observed.has_job_values or cells.where(repeats).passes(*_OF_STEPS_ONLY)
    unclear = repeats[~is_step[repeats] & (ids[repeats] != before[repeats])]
    is_from_sheet = isinstance(observed.layout, Delimited) and observed.layout.is_from_sheet
    if is_from_sheet and len(unclear) and not observed.has_step_zero:
        raise Unreadable(
            f"line {cells.block.lines[unclear[0]]}: `{ids[unclear[0]]}` may be a step whose `.0` a "
            "spreadsheet has dropped. Import JobID as text, or give sacct's own output"
        )
    return is_step


def _jobs(cells: _Cells) -> Arrays:
    texts = {
        "cluster": cells.text("cluster"),
        "id": _without_steps(cells.ids("jobidraw", "jobid")),
        "job_id": _without_steps(cells.ids("jobid", "jobidraw")),
        "name": cells.text("jobname", how=str),
        "user": cells.text("user", "uid"),
        **{key: cells.text(key) for key in ("account", "partition", "qos")},
        "state": cells.text("state", how=lambda text: text and values.state(text.strip())),
    }
    if isinstance(cells.observed.layout, FixedWidth):
        names = ("id", "account", "user")
        cells.observed.cut |= {key for key in names if any(t.endswith("+") for t in texts[key])}
    numbers = _job_numbers(cells)
    for key in _OF_STEPS_ONLY:  # Text in these shows that a job's cells have shifted.
        cells.numbers(key)
    lines = cells.block.lines[cells.rows]
    return {**texts, **numbers, "is_damaged": cells.is_damaged, "position": lines}


def _job_numbers(cells: _Cells) -> Arrays:
    """Parse the jobs' numbers. Where sacct has several columns for one, the most exact counts."""
    number = cells.numbers
    times = {key: number(key) for key in fields.TIMES}
    nodes, cpus, gpus, billing, memory = cells.parsed("alloctres", len(values.Tres._fields))
    nodes, cpus = number("nnodes", nodes), number("alloccpus", cpus)
    cpu_s = number("cputime", number("cputimeraw"))
    suspended_s = np.nan_to_num(number("suspended"))
    span_s = times["end"] - times["start"] - suspended_s
    elapsed_s = _first_known(
        number("elapsed", number("elapsedraw")),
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
        "used_cpu_s": _used_cpu_s(cells),
        "limit_s": number("timelimit", number("timelimitraw") * 60),
        "nodes": nodes,
        "cpus": cpus,
        **_gpus(cells, gpus),
        "billing": billing,
        "memory_bytes": _first_known(memory, asked),
    }


def _gpus(cells: _Cells, in_tres: Array) -> Arrays:
    """Return the GPUs, and the signs for `gpus.known`. AllocGRES may list GPUs on its own."""
    in_gres = cells.numbers("allocgres")
    lists = cells.passes("alloctres", test=lambda text: "gres/gpu=" in text.lower())
    return {
        "gpus": _first_known(np.where(in_tres > 0, in_tres, nan), in_gres, in_tres),
        "lists_gpus": lists,
        "omits_gpus": (in_tres == 0) & np.isnan(in_gres) & ~lists,
        "wants_gpus": cells.passes("alloctres", *fields.REQUESTS, test=_SOME_GPU.search),
    }


def _steps(cells: _Cells) -> Arrays:
    ids = cells.ids("jobidraw", "jobid")
    peak = cells.numbers("tresusageintot")
    peak[np.isnan(peak)] = _peak_of_tasks(cells.where(np.isnan(peak)))
    return {
        "cluster": cells.text("cluster"),
        "id": _without_steps(ids),
        "step": np.array([intern(id.partition(".")[2]) for id in ids], object),
        "start": cells.numbers("start"),
        "used_cpu_s": _used_cpu_s(cells),
        "peak_bytes": peak,
        "position": cells.block.lines[cells.rows],
    }


def _peak_of_tasks(steps: _Cells) -> Array:
    """Return MaxRSS, which is of one task, times the tasks. It is infinite if they are unknown."""
    cpus = steps.numbers("alloccpus", steps.parsed("alloctres", len(values.Tres._fields))[1])
    tasks = _first_known(steps.numbers("ntasks"), np.where(cpus == 1, 1, np.inf))
    is_single = steps.passes(*fields.IDS, test=lambda id: id.endswith(("batch", "extern")))
    largest = steps.numbers("maxrss")
    return np.asarray(np.where(largest > 0, largest, nan) * np.where(is_single, 1, tasks))


def _used_cpu_s(cells: _Cells) -> Array:
    total = cells.numbers("totalcpu")
    rest = cells.where(np.isnan(total))
    total[np.isnan(total)] = rest.numbers("usercpu") + rest.numbers("systemcpu")
    return total


def _first_known(known: Array, *others: Array) -> Array:
    for other in others:
        known = np.where(np.isnan(known), other, known)
    return known
