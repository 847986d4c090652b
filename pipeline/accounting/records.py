"""A block of sacct's rows as two typed tables: its jobs and their steps."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rankscope._pipeline.accounting import fields, values
from rankscope._pipeline.accounting.layouts import Block
from rankscope._pipeline.accounting.splitting import Delimited, FixedWidth
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import Array

_OF_JOBS_ONLY = ("user", "uid", "partition", "qos", "timelimit", "timelimitraw")
_OF_STEPS_ONLY = ("ntasks", "maxrss", "tresusageintot")
_SOME_GPU = re.compile(r"\b(gpu|shard|mps)(:[\w.-]+)?[=:][1-9]|^gpu$", re.IGNORECASE)
_LONGEST_JOB_S = 10 * 366 * 86400


@dataclass
class Observed:
    """What reading has learnt of one dump so far."""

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
    """A block's columns. Each distinct value is parsed once."""

    def __init__(self, block: Block, observed: Observed) -> None:
        self.observed, self.lines = observed, np.array(block.lines)
        self.is_damaged = np.zeros(len(block.rows), bool)
        self.columns: dict[str, tuple[Array, list[str]]] = {}
        for key, cells in zip(block.layout.keys, zip(*block.rows, strict=True), strict=True):
            if key in fields.USED and key not in self.columns:
                distinct = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
                codes = np.fromiter(map(distinct.__getitem__, cells), int, len(cells))
                self.columns[key] = codes, [_clean(cell, key) for cell in distinct]

    def text(self, *keys: str, how: Callable[[str], Any] = str) -> Array:
        """Of the first of those columns that there is. Without any, that of an empty cell."""
        absent = np.zeros(len(self.lines), int), [""]
        codes, texts = next((self.columns[key] for key in keys if key in self.columns), absent)
        return np.array([how(text) for text in texts], object)[codes]

    def is_filled(self, *keys: str) -> Array:
        return np.asarray(np.any([self.text(key, how=bool).astype(bool) for key in keys], axis=0))

    def numbers(self, key: str, width: int = 1) -> Array:
        """With a `width`, as many columns: for a value that holds several numbers."""
        codes, texts = self.columns.get(key, (np.zeros(len(self.lines), int), []))
        parse = fields.PARSERS[key]
        if key in fields.TIMES:
            parse = partial(values.moment, day_first=self.observed.day_first)
        numbers = np.full((len(texts) or 1, width), np.nan)
        is_unreadable = np.zeros(len(numbers), bool)
        for at, text in enumerate(texts):
            try:
                numbers[at] = parse(text)
            except ValueError:
                is_unreadable[at] = True
        if len(rows := np.flatnonzero(is_unreadable[codes])):
            # Fixed widths cut the values of the larger jobs, which must not be left out unnoticed.
            self.is_damaged[rows] |= [not texts[code].endswith("+") for code in codes[rows]]
            self.observed.unreadable[key] += len(rows)
            example = int(self.lines[rows[0]]), texts[codes[rows[0]]]
            self.observed.examples.setdefault(key, example)
        return numbers[codes].T if width > 1 else numbers[codes, 0]


def _clean(cell: str, key: str) -> str:
    text = (
        cell if cell.isascii() else cell.encode(errors="surrogateescape").decode(errors="replace")
    )
    return text if key == "jobname" else text.strip()


def _first_known(*choices: Array) -> Array:
    known = choices[0]
    for choice in choices[1:]:
        known = np.where(np.isnan(known), choice, known)
    return known


def tables(block: Block, observed: Observed) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Jobs and steps. `position` is the row's number in the block."""
    cells = _Cells(block, observed)
    for key in set(fields.TIMES) & set(cells.columns):
        if observed.day_first is None:
            observed.day_first = values.puts_day_first(cells.columns[key][1])
    is_step = _are_steps(cells, block, observed)
    texts = {
        "cluster": cells.text("cluster"),
        "id": cells.text("jobidraw", "jobid", how=_without_step),
        "job_id": cells.text("jobid", "jobidraw", how=_without_step),
        "step": cells.text("jobidraw", "jobid", how=lambda text: text.partition(".")[2]),
        "name": cells.text("jobname"),
        "user": cells.text("user", "uid"),
        **{key: cells.text(key) for key in ("account", "partition", "qos")},
        "state": cells.text("state", how=lambda text: text and values.state(text)),
    }
    rows = pd.DataFrame({name: pd.Series(text, dtype=object) for name, text in texts.items()})
    rows = rows.assign(**_numbers(cells), is_damaged=cells.is_damaged, position=range(len(rows)))
    if isinstance(block.layout, FixedWidth):
        names = rows.loc[~is_step, ["id", "account", "user"]]
        observed.cut |= {str(key) for key in names if any(n.endswith("+") for n in set(names[key]))}
    steps = ["cluster", "id", "step", "start", "used_cpu_s", "peak_bytes", "position"]
    return rows[~is_step].drop(columns=["step", "peak_bytes"]), rows.loc[is_step, steps]


def _without_step(job_id: str) -> str:
    return job_id.partition(".")[0]


def _are_steps(cells: _Cells, block: Block, observed: Observed) -> Array:
    """A spreadsheet turns the step `4.0` into `4`, and pandas the job `4` into `4.0`."""
    ids = cells.text("jobid", "jobidraw")
    before = np.array([observed.last_id, *ids[:-1]], object)
    observed.last_id = ids[-1]
    has_job_values = cells.is_filled(*_OF_JOBS_ONLY)
    observed.has_job_values |= bool(has_job_values.any())
    is_zero = np.array([text.endswith(".0") for text in ids])
    observed.has_step_zero |= bool(is_zero.any())
    if (has_job_values & is_zero).all():
        return ~has_job_values
    is_dotted: Array = np.array(["." in text for text in ids])
    is_repeat: Array = ids == np.array(list(map(_without_step, before)), object)
    if observed.has_job_values:
        return is_dotted | (is_repeat & ~has_job_values)
    is_step: Array = is_dotted | (is_repeat & cells.is_filled(*_OF_STEPS_ONLY))
    is_from_sheet = isinstance(block.layout, Delimited) and block.layout.delimiter in ",;\t"
    unclear = np.flatnonzero(is_repeat & ~is_step & (ids != before))
    if is_from_sheet and len(unclear) and not observed.has_step_zero:
        raise Unreadable(
            f"line {cells.lines[unclear[0]]}: `{ids[unclear[0]]}` may be a step whose `.0` a "
            "spreadsheet has dropped. Import JobID as text, or give sacct's own output"
        )
    return is_step


def _numbers(cells: _Cells) -> dict[str, Array]:
    """sacct has several columns for most things. The most exact one that there is counts."""
    number = cells.numbers
    times = {key: number(key) for key in fields.TIMES}
    tres = values.Resources(*number("alloctres", len(values.Resources._fields)))
    nodes = _first_known(np.asarray(tres.nodes), number("nnodes"))
    cpus = _first_known(np.asarray(tres.cpus), number("alloccpus"))
    cpu_s = _first_known(number("cputimeraw"), number("cputime"))
    suspended_s = np.nan_to_num(number("suspended"))
    span_s = times["end"] - times["start"] - suspended_s
    elapsed_s = _first_known(
        number("elapsedraw"),
        number("elapsed"),
        cpu_s / np.where(cpus > 0, cpus, np.nan),
        np.where(span_s >= 0, span_s, np.nan),
    )
    # A length that is counted from 1970, or has wrapped round, would swamp every other job's.
    is_absurd = elapsed_s + suspended_s > _LONGEST_JOB_S
    cells.is_damaged |= is_absurd
    elapsed_s, cpu_s = (np.where(is_absurd, np.nan, seconds) for seconds in (elapsed_s, cpu_s))
    whole, per_cpu, per_node = number("reqmem", 3)
    asked = whole + np.where(per_cpu, per_cpu * cpus, 0) + np.where(per_node, per_node * nodes, 0)
    # MaxRSS is that of one task. A step whose tasks cannot be counted gives its job no peak.
    tasks = _first_known(number("ntasks"), np.where(cpus == 1, 1, np.inf))
    is_single = cells.text("jobid", "jobidraw", how=lambda id: id.endswith(("batch", "extern")))
    largest = number("maxrss")
    return times | {
        "elapsed_s": elapsed_s,
        "suspended_s": suspended_s,
        "cpu_s": _first_known(cpu_s, elapsed_s * cpus),
        "used_cpu_s": _first_known(number("totalcpu"), number("usercpu") + number("systemcpu")),
        "limit_s": _first_known(number("timelimitraw") * 60, number("timelimit")),
        "nodes": nodes,
        "cpus": cpus,
        **_gpus(cells, np.asarray(tres.gpus)),
        "billing": np.asarray(tres.billing),
        "memory_bytes": _first_known(np.asarray(tres.memory_bytes), asked),
        "peak_bytes": _first_known(
            number("tresusageintot"),
            np.where(largest > 0, largest, np.nan) * np.where(is_single.astype(bool), 1, tasks),
        ),
    }


def _gpus(cells: _Cells, in_tres: Array) -> dict[str, Array]:
    """With the signs for `gpus.known`. AllocGRES lists GPUs even where AllocTRES does not."""
    in_gres = cells.numbers("allocgres")
    lists = cells.text("alloctres", how=lambda text: "gres/gpu=" in text.lower()).astype(bool)
    wants = [
        cells.text(key, how=lambda text: bool(_SOME_GPU.search(text))).astype(bool)
        for key in ("alloctres", *fields.REQUESTS)
    ]
    return {
        "gpus": _first_known(np.where(in_tres > 0, in_tres, np.nan), in_gres, in_tres),
        "lists_gpus": lists,
        "omits_gpus": (in_tres == 0) & np.isnan(in_gres) & ~lists,
        "wants_gpus": np.asarray(np.any(wants, axis=0)),
    }
