"""Read `sacct --json` a job at a time, and spell each as sacct's text would.

Its shape differs by version. Since 23.02 a number may be wrapped as `{set, infinite, number}`, and
since 23.11 a state is a list and a step's id is text. Slurm 22.05 gives a job no CPU time, which
its steps then supply.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from rankscope._base.wording import spans
from rankscope._pipeline.accounting import fields, values
from rankscope._pipeline.accounting.layouts import Delimited
from rankscope._pipeline.accounting.rows import BLOCK_LINES, RowBlock
from rankscope._pipeline.readers.delimited.cells import END, CellTable
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.accounting import FULL_FORMAT

_KEYS = [fields.key(name) for name in (*FULL_FORMAT, "ReqTRES") if name != "CPUTimeRAW"]
_LIST = re.compile(r'"(jobs|errors)"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_MOST_CHARACTERS = 256 << 20
_UNSET = (0xFFFFFFFE, 0xFFFFFFFF)
_CUT_SHORT = "cut short or corrupt. Make it again"

_Object = dict[str, Any]


class JsonRows:
    """The rows of a dump in JSON, to be iterated once."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.layout = Delimited(_KEYS, END)
        self.skipped: list[int] = []
        self.doubtful: list[int] = []
        self.headers: list[int] = []
        """Rows after which another dump starts."""
        self._texts, self._text, self._at, self._count = iter(texts), "", 0, 0

    def __iter__(self) -> Iterator[RowBlock]:
        rows, first = self._rows(), 1
        while some := list(islice(rows, BLOCK_LINES)):
            table = CellTable()
            yield RowBlock(table, table.add(some), np.arange(first, first + len(some)))
            first += len(some)

    def _rows(self) -> Iterator[list[str]]:
        lists = 0
        for name in self._lists():
            if name == "errors":
                if any(error for error in self._items()):
                    raise Unreadable("sacct has listed errors in it. Mend them, and make it again")
                continue
            self.headers += [self._count] * bool(lists)
            lists += 1
            for job in self._items():
                for row in _rows_of(job):
                    self._count += 1
                    yield [_cell(row.get(key)) for key in _KEYS]
        if not lists:
            raise Unreadable("JSON without a list of `jobs`. Give the output of sacct --json")

    def _lists(self) -> Iterator[str]:
        """Move to the start of each list of jobs or errors, and yield its name."""
        self._read_on()
        if self._text.lstrip().startswith("["):  # What `jq .jobs` leaves.
            self._at = self._text.index("[") + 1
            yield "jobs"
        while (found := _LIST.search(self._text, self._at)) or self._read_on():
            if found:
                self._at = found.end()
                yield found[1]

    def _items(self) -> Iterator[Any]:
        decoder = json.JSONDecoder(strict=False)
        while True:
            if between := _BETWEEN.match(self._text, self._at):
                self._at = between.end()
            if self._text.startswith("]", self._at):
                return
            try:
                item, self._at = decoder.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if not self._read_on():
                    raise Unreadable(_CUT_SHORT) from error
            else:
                yield item

    def _read_on(self) -> bool:
        """At least double the unread text, so that a long job is not parsed too often."""
        pieces = [self._text[self._at :]]
        if len(pieces[0]) > _MOST_CHARACTERS:
            raise Unreadable(f"corrupt, or a job takes over {_MOST_CHARACTERS >> 20} MiB in it")
        added = 0
        while added <= len(pieces[0]) and (text := next(self._texts, None)) is not None:
            pieces.append(text)
            added += len(text)
        self._text, self._at = "".join(pieces), 0
        return added > 0


def _rows_of(job: Any) -> list[_Object]:
    try:
        own = _job(job)
        return [own, *(_step(step, own) for step in job.get("steps") or ())]
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Unreadable(
            "JSON whose jobs are not as sacct lists them. Give the output of sacct --json"
        ) from error


def _job(job: _Object) -> _Object:
    time, tres, owner = job["time"], job.get("tres") or {}, job.get("association") or {}
    row: _Object = _times(time) | {
        "jobid": _public_id(job),
        "jobidraw": int(job["job_id"]),
        "jobname": job.get("name"),
        **{key: job.get(key) or owner.get(key) for key in fields.WORDS},
        "state": _state(job["state"]["current"]),
        "submit": _number(time.get("submission")),
        "eligible": _number(time.get("eligible")),
        "timelimit": (minutes := _number(time.get("limit"))) and _clock(60 * minutes),
        "nnodes": _number(job.get("allocation_nodes")),
        "alloctres": _tres(tres.get("allocated")),
        "reqtres": _tres(tres.get("requested")),
        "admincomment": (job.get("comment") or {}).get("administrator"),
    }
    # The first releases of 21.08 give the eligible time as the start.
    if row["start"] == row["eligible"] and row["end"] and row["elapsedraw"]:
        row["start"] = row["end"] - row["elapsedraw"] - (_number(time.get("suspended")) or 0)
    return row


def _step(step: _Object, job: _Object) -> _Object:
    name = step["step"]["id"]
    name = str(name["step_id"] if isinstance(name, dict) else name).rpartition(".")[2]
    tres = step.get("tres") or {}
    usage = tres.get("requested") or {}  # Slurm's name for TRESUsageIn.
    largest = (one["count"] for one in usage.get("max") or () if one["type"] == "mem")
    return _times(step["time"]) | {
        "jobid": f"{job['jobid']}.{name}",
        "jobidraw": f"{job['jobidraw']}.{name}",
        "cluster": job["cluster"],
        "state": "CANCELLED" * ("CANCELLED" in str(step.get("state"))) or "COMPLETED",
        "ntasks": _number((step.get("tasks") or {}).get("count")),
        "maxrss": _number(next(largest, None)),
        "tresusageintot": _tres(usage.get("total"), is_usage=True),
    }


def _times(time: _Object) -> _Object:
    total = time.get("total") or {}
    return {
        "start": _number(time.get("start")),
        "end": _number(time.get("end")),
        "elapsedraw": _number(time["elapsed"]),
        "suspended": _clock(_number(time.get("suspended")) or 0),
        "totalcpu": _clock(
            (_number(total.get("seconds")) or 0) + (_number(total.get("microseconds")) or 0) / 1e6
        ),
    }


def _public_id(job: _Object) -> str:
    array, parts = job.get("array") or {}, job.get("het") or {}
    if whole := _number(parts.get("job_id")):
        return f"{whole}+{_number(parts.get('job_offset')) or 0}"
    if not (whole := _number(array.get("job_id"))):
        return str(int(job["job_id"]))
    if not (tasks := array.get("task")):
        return f"{whole}_{_number(array.get('task_id')) or 0}"
    if tasks.startswith("0x"):
        bits = enumerate(reversed(f"{int(tasks, 16):b}"))
        tasks = ",".join(spans(at for at, bit in bits if bit == "1"))
    return f"{whole}_[{tasks}]"


def _state(state: str | list[str]) -> str:
    """Return the state that sacct's text shows, in which a flag such as REQUEUED comes first."""
    words = [word for word in ([state] if isinstance(state, str) else state) if word.isupper()]
    return [word for word in words if word in values.STATES][-1]


def _number(value: Any) -> int | None:
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value.get("infinite") else None
    return None if value is None or value in _UNSET or not 0 <= value < 1 << 62 else int(value)


def _clock(seconds: float) -> str:
    minutes, millis = divmod(int(seconds * 1000), 60_000)
    hours = f"{minutes // 1440}-{minutes // 60 % 24:02}"
    return f"{hours}:{minutes % 60:02}:{millis // 1000:02}.{millis % 1000:03}"


def _tres(entries: list[_Object] | None, is_usage: bool = False) -> str:
    """Spell a list of resources. What was used counts its CPU time in milliseconds."""
    pairs = []
    for entry in entries or ():
        if (count := _number(entry.get("count"))) is not None:
            name = "/".join(filter(None, (entry["type"], entry.get("name"))))
            pairs.append(f"{name}={_clock(count / 1000) if is_usage and name == 'cpu' else count}")
    return ",".join(pairs)


def _cell(value: object) -> str:
    text = "" if value is None else str(value).replace(END, "\n")
    return text if text.isascii() else text.encode(errors="replace").decode()
