"""rocprofv3's SQLite database, in version 3 of its schema. Each process has tables of its own."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rankscope._pipeline.readers.nsys.database import Database, Values
from rankscope._pipeline.readers.nsys.files import SQLITE, database_of
from rankscope._pipeline.readers.rocprof.recording import Copy, Kernel, Recording, stream_of
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import NONE

_OF_A_PROCESS = re.compile(r"rocpd_kernel_dispatch(\w*)", re.ASCII)
_TEXTS = ("string", "extdata", "display_name", "type", "hostname", "product_name", "name")
_SIZES = " ".join(f"{what}_size_{axis}" for what in ("workgroup", "grid") for axis in "xyz")
_OTHER_SCHEMA = (
    "a rocpd database of another schema than version 3; "
    "run `rocpd convert -i FILE --output-format csv` and give the folder that it writes"
)


def recognises(head: bytes) -> bool:
    return head.startswith(SQLITE) and re.search(rb'CREATE TABLE ["`]?rocpd_', head) is not None


def recordings(path: Path) -> Iterator[Recording]:
    with database_of(path) as database:
        if "rocpd_op" in database.tables:
            raise Unreadable("a database of RPD, which is not read; record with rocprofv3")
        found = sorted(own[1] for own in map(_OF_A_PROCESS.fullmatch, database.tables) if own)
        if not found:
            raise Unreadable(_OTHER_SCHEMA)
        for suffix in found:
            yield _Process(database, suffix).recording()


class _Process:
    def __init__(self, database: Database, suffix: str) -> None:
        self._database, self._suffix = database, suffix

    def recording(self) -> Recording:
        found = Recording()
        found.host = next((name for (name,) in self._select("info_node", "hostname")), None)
        found.pid = next((pid for (pid,) in self._select("info_process", "pid")), None)
        gpus = self._add_gpus(found)
        strings: dict[int, str] = dict(self._select("string", "id string"))
        names: dict[int, str] = dict(self._select("info_kernel_symbol", "id display_name"))
        threads: dict[int, int] = dict(self._select("info_thread", "id tid"))
        # What the other formats call the correlation id is the event's `stack_id`.
        wanted = f"start end E.stack_id kernel_id agent_id stream_id {_SIZES}"
        for row in self._select("kernel_dispatch", wanted):
            name, gpu, stream = names.get(row[3], ""), gpus.get(row[4], 0), stream_of(row[5])
            found.add(Kernel(name, gpu, stream, row[6:9], row[9:]), *row[:3])
        wanted = "start end E.stack_id size name_id src_agent_id dst_agent_id stream_id"
        for row in self._select("memory_copy", wanted):
            ends = gpus.get(row[5], NONE), gpus.get(row[6], NONE)
            found.add(Copy(strings.get(row[4], ""), ends, stream_of(row[7])), *row[:4])
        wanted = "start end E.stack_id E.category_id name_id tid E.extdata"
        for row in self._select("region", wanted):
            domain, name = strings.get(row[3], ""), strings.get(row[4], "")
            if domain.startswith("MARKER"):
                name = str(_object(row[6]).get("message", name))
            found.add_call(domain, name, threads.get(row[5], 0), *row[:3])
        return found

    def _add_gpus(self, found: Recording) -> dict[int, int]:
        gpus = {}
        wanted = "id type type_index product_name name extdata"
        for agent, kind, number, product, name, facts in self._select("info_agent", wanted):
            if kind == "GPU":
                gpus[agent] = number
                found.add_gpu(number, _object(facts) | {"product_name": product, "name": name})
        return gpus

    def _select(self, table: str, wanted: str) -> Iterator[Values]:
        """Yield typed rows. A column that starts with `E.` is of the row's event."""
        tables = {"": f"rocpd_{table}{self._suffix}", "E": f"rocpd_event{self._suffix}"}
        values = []
        for owner, _, name in (column.rpartition(".") for column in wanted.split()):
            if name not in self._database.columns(tables[owner]):
                raise Unreadable(_OTHER_SCHEMA)
            kind, absent = ("TEXT", "''") if name in _TEXTS else ("INTEGER", NONE)
            values.append(f"coalesce(CAST({owner or 'T'}.[{name}] AS {kind}), {absent})")
        join = f"LEFT JOIN {tables['E']} E ON E.id = T.event_id" if "E." in wanted else ""
        return self._database.query(f"SELECT {', '.join(values)} FROM {tables['']} T {join}")


def _object(text: str) -> dict[str, Any]:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=dict[str, Any])
    return {}
