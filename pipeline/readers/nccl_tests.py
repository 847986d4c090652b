"""The output of nccl-tests and rccl-tests. Each table of times is a run of its own."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rankscope._base.wording import counted
from rankscope._pipeline.readers.stream import Content, Unreadable
from rankscope._pipeline.readers.text import lines_by_task
from rankscope._pipeline.store.handover import Header
from rankscope._pipeline.store.operations import operation
from rankscope._pipeline.store.schema import NCCL_TESTS, RunInfo, Sweep

_SIGN = re.compile(rb"# nThread \d+ nGpus \d+ minBytes|size +count +type.* algbw +busbw")
_MPIRUN_TAG = re.compile(r"\[\d+,\d+\]<stdout>:")
_PROGRAM = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|sendrecv|reduce|gather|scatter",
    re.IGNORECASE,
)
_RANK = re.compile(
    r"# +Rank +(?P<rank>\d+) (?:Group +(?P<group>\d+) )?Pid +\d+ on +(?P<host>\S+) "
    r"device +\d+ \[\S+\] ?(?P<device>.*)"
)
_SAME_RATIO = 0.02
_LEAST_RATE_GB_S = 0.5
"""Rates have two decimals, so the ratio of two lower ones says little."""


class _Row(NamedTuple):
    size: int
    time_us: float
    rate_gb_s: float
    bus_gb_s: float
    reduces: bool
    has_root: bool


@dataclass
class _Table:
    program: str
    ranks: list[re.Match[str]] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)


def recognises(head: bytes) -> bool:
    return _SIGN.search(head) is not None


def read(path: Path) -> Iterator[Header]:
    content = Content(path)
    lines = [line for own in lines_by_task(content).values() for line in own]
    tables = [table for table in _tables(lines) if table.rows]
    if not tables:
        raise Unreadable("output of nccl-tests without a row of times; the test did not finish")
    for table in tables:
        sweep = _sweep(table, path.name)
        config = f"{sweep.op} on {sweep.device or 'GPUs'}"
        run = RunInfo(
            name=f"{config}, {counted(sweep.ranks, 'rank')}",
            config=config,
            profiler=NCCL_TESTS,
            ranks=sweep.ranks,
            nodes=sweep.nodes,
            gpus=sweep.ranks,
            sweeps=[sweep],
        )
        yield Header(format=NCCL_TESTS, is_trace=False, checksum=content.checksum, stated=run)


def sweeps_in(path: Path) -> list[Sweep]:
    return [sweep for header in read(path) if header.stated for sweep in header.stated.sweeps]


def _tables(lines: list[str]) -> Iterator[_Table]:
    table, program = _Table(""), ""
    for tagged in lines:
        line = _MPIRUN_TAG.sub("", tagged).strip()
        words = line.removeprefix("#").split()
        if line.startswith("# nThread "):
            yield table
            table, program = _Table(program), ""
        elif rank := _RANK.match(line):
            table.ranks.append(rank)
        elif words[:2] == ["size", "count"]:
            table.columns = words
        elif row := _row(table.columns, line.split()):
            table.rows.append(row)
        elif "concluded" not in line and (named := re.search(r"\w{1,30}_perf", line)):
            program = named[0]
    yield table


def _row(columns: list[str], words: list[str]) -> _Row | None:
    """Read the out-of-place half of a row. NCCL's log lines may have torn it apart."""
    if "cputime" in columns:
        raise Unreadable("nccl-tests timed the host and not the GPUs; run it without -C")
    if len(words) != len(columns):
        return None
    cells = dict(zip(columns[::-1], words[::-1], strict=True))
    try:
        size = int(cells["size"])
        time_us, rate_gb_s, bus_gb_s = (float(cells[name]) for name in ("time", "algbw", "busbw"))
    except (KeyError, ValueError):
        return None
    if not (0 < size < 2**60 and 0 < time_us < 1e15):
        return None
    reduces, has_root = cells.get("redop", "none") != "none", cells.get("root", "-1") != "-1"
    return _Row(size, time_us, rate_gb_s, bus_gb_s, reduces, has_root)


def _sweep(table: _Table, file_name: str) -> Sweep:
    if not table.ranks:
        raise Unreadable(
            "output of nccl-tests without its `Rank` lines, which tell the ranks and nodes; "
            "give the whole output"
        )
    # With NCCL_TESTS_SPLIT, groups of ranks run the test side by side.
    group = [one for one in table.ranks if one["group"] == table.ranks[0]["group"]]
    hosts = {one["rank"]: one["host"] for one in group}
    if len(hosts) < 2:
        raise Unreadable(
            "nccl-tests ran on one rank, which sends nothing; build it with MPI=1 to use several"
        )
    if sorted(int(one["rank"]) for one in table.ranks) != list(range(len(table.ranks))):
        raise Unreadable("the `Rank` lines of nccl-tests are incomplete, or mix several jobs")
    times_us = defaultdict(list)
    for row in sorted(table.rows):
        times_us[row.size].append(row.time_us)
    return Sweep(
        _operation(table, len(hosts), file_name),
        len(hosts),
        len(set(hosts.values())),
        group[0]["device"].strip(),
        list(times_us),
        [median(own) for own in times_us.values()],
    )


def _operation(table: _Table, ranks: int, file_name: str) -> str:
    """Name the operation. Only recent versions print it, but the bus rate's factor narrows it."""
    row, share = max(table.rows, key=lambda row: row.rate_gb_s), 1 - 1 / ranks
    factors: dict[tuple[bool, bool], dict[str, float]] = {
        (True, False): {"all_reduce": 2 * share, "reduce_scatter": share, "send_recv": 1},
        (True, True): {"reduce": 1},
        (False, False): {"all_gather": share, "all_to_all": share, "send_recv": 1},
        (False, True): {"broadcast": 1, "gather": share, "scatter": share},
    }
    ops = [
        op
        for op, factor in factors[row.reduces, row.has_root].items()
        if row.rate_gb_s < _LEAST_RATE_GB_S
        or abs(row.bus_gb_s / row.rate_gb_s - factor) < _SAME_RATIO
    ]
    for text in (table.program, file_name):
        if (named := _PROGRAM.search(text)) and operation(named[0]) in ops:
            return operation(named[0])
    # Between two ranks, an all-reduce sends as much as an exchange.
    if len(ops) == 1 or ops == ["all_reduce", "send_recv"]:
        return ops[0]
    raise Unreadable(
        f"output of nccl-tests that may be of {' or '.join(ops) or 'any program'}; "
        "put the program's name, such as all_gather_perf, in the file's name"
    )
