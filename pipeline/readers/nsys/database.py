"""An export of Nsight Systems, opened as data that is not to be trusted.

Tables exist only if something was recorded, and columns come and go between versions. So all is
selected by name, and what is absent reads as not recorded.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import NONE

NO_TIME = -(2**62)
ID_BITS = 24
"""A global id is hardware and VM, then 24 bits of process, then 24 bits of thread."""

MAX_TEXT_BYTES = 16 << 20
_TIMES = ("start", "end", "timestamp")
_TEXTS = ("text", "jsonText", "name", "value", "members")
_MOST_SCANS = 8

Values = tuple[Any, ...]


class Share(NamedTuple):
    """The rows that one process has in one table."""

    rows: int
    first_ns: int | None


class Database:
    """An open export. It knows a process by its `owner`: its global id without the thread."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Views and virtual tables, which have no page, could compute without end.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name for (name,) in connection.execute(stored)}
        self._shares: dict[str, dict[int, Share]] = {}
        self._indexed: set[str] = set()
        self._adopters: dict[int, int] = {}
        self._has_strings = {"id", "value"} <= self.columns("StringIds")
        self.string = lru_cache(maxsize=1 << 15)(self._string)

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        return {row[1] for row in self._connection.execute(f"PRAGMA main.table_info({table})")}

    def select(
        self, table: str, names: str, owner: int | None = None, where: str = "1", order: str = ""
    ) -> Iterator[Values]:
        """Yield rows. A number that was not recorded is `NONE`, a time `NO_TIME`, and a text None.

        `where` and `order` may use the selected names. Only `owner` may come from the file.
        """
        if table not in self.tables or (owner is not None and owner not in self.shares(table)):
            return iter(())
        return self.query(self.statement(table, names, owner, where, order))

    def statement(
        self, table: str, names: str, owner: int | None, where: str, order: str = ""
    ) -> str:
        present = self.columns(table)
        values = ", ".join(f'{_typed(name, present)} AS "{name}"' for name in names.split())
        rows = f"SELECT {values} FROM main.{table} WHERE {self._owned(table, owner)}"
        ordering = f"ORDER BY {order}" if order else ""
        return f"SELECT * FROM ({rows}) WHERE {where} {ordering}"

    def query(self, sql: str, *parameters: object) -> Iterator[Values]:
        return self._connection.execute(sql, parameters)

    def rows_by_device(self, table: str) -> Iterator[Values]:
        """Yield each owner and device, with its number of rows."""
        if not self.shares(table):
            return iter(())
        keys = f"{self._owner(table)}, {_typed('deviceId', self.columns(table))}"
        return self.query(f"SELECT {keys}, count(*) FROM main.{table} GROUP BY 1, 2")

    def shares(self, table: str) -> dict[int, Share]:
        if table not in self._shares:
            self._shares[table] = {}
            if "start" in (present := self.columns(table)):
                first = f"min(nullif(nullif({_typed('start', present)}, 0), {NO_TIME}))"
                sql = f"SELECT {self._owner(table)}, count(*), {first} FROM main.{table} GROUP BY 1"
                self._shares[table] = {owner: Share(*rest) for owner, *rest in self.query(sql)}
        return self._shares[table]

    def adopt(self, owner_of_device: dict[int, int]) -> None:
        """Assign each device's rows that name no process to the given owner."""
        self._adopters = owner_of_device
        self._shares.clear()

    def settings(self, table: str, *names: str) -> dict[str, str]:
        """Return the named settings of a table. Others may hold secrets, and are never loaded."""
        wanted = ", ".join(f"'{name}'" for name in names)
        rows = self.select(table, "name value", where=f"name IN ({wanted}) AND value NOT NULL")
        return dict(rows)

    def _string(self, number: int) -> str | None:
        if number == NONE or not self._has_strings:
            return None
        found = self.query("SELECT CAST(value AS TEXT) FROM StringIds WHERE id = ?", number)
        return next((text for (text,) in found), None)

    def _owner(self, table: str) -> str:
        present = self.columns(table)
        column = "globalTid" if "globalTid" in present else "globalPid"
        owner = f"{_typed(column, present)} >> {ID_BITS}"
        if not self._adopters or column == "globalTid":
            return owner
        cases = " ".join(f"WHEN {key:d} THEN {to:d}" for key, to in self._adopters.items())
        adopter = f"CASE {_typed('deviceId', present)} {cases} ELSE {NONE} END"
        return f"coalesce(nullif({owner}, {NONE}), {adopter})"

    def _owned(self, table: str, owner: int | None) -> str:
        """Return SQL that picks a process's rows: by a scan, or among many by an index."""
        if owner is None or len(self.shares(table)) == 1:
            return "1"
        if len(self.shares(table)) <= _MOST_SCANS:
            return f"{self._owner(table)} = {owner:d}"
        if table not in self._indexed:
            self._indexed.add(table)
            self.query(
                f"CREATE TEMP TABLE of_{table} (owner, at, PRIMARY KEY (owner, at)) WITHOUT ROWID"
            )
            self.query(
                f"INSERT INTO temp.of_{table} SELECT {self._owner(table)}, rowid FROM main.{table}"
            )
        return f"rowid IN (SELECT at FROM temp.of_{table} WHERE owner = {owner:d})"


def _typed(name: str, present: set[str]) -> str:
    """Return SQL that gives a column its type, since SQLite lets any column hold any type."""
    column = f"[{name}]" if name in present else "NULL"
    if name in _TEXTS:
        return f"CAST({column} AS TEXT)"
    if name in _TIMES:
        # Every number sorts before every text.
        return f"CASE WHEN +{column} < '' THEN CAST({column} AS INTEGER) ELSE {NO_TIME} END"
    return f"coalesce(CAST({column} AS INTEGER), {NONE})"


def pid_of(owner: int) -> int:
    return owner & ((1 << ID_BITS) - 1)


@lru_cache(maxsize=4096)
def thread_name(global_tid: int) -> str:
    return f"{pid_of(global_tid >> ID_BITS)}/{pid_of(global_tid)}"


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    """Open an export without writing, locking or creating anything beside it."""
    _check_length(path)
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_TEXT_BYTES)
            for pragma in ("trusted_schema = OFF", "cell_size_check = ON", "temp_store = FILE"):
                connection.execute(f"PRAGMA {pragma}")
            yield Database(connection)
    except sqlite3.DataError as error:
        raise Unreadable(f"holds a text past the limit of {MAX_TEXT_BYTES >> 20} MiB") from error
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise Unreadable("no room for temporary files; set TMPDIR to a larger disk") from error
        raise Unreadable(f"a damaged SQLite database ({error}); export or copy it again") from error


def _check_length(path: Path) -> None:
    """Refuse a file shorter than its header says (https://www.sqlite.org/fileformat.html)."""
    try:
        with path.open("rb") as file:
            header, size = file.read(100), path.stat().st_size
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from error
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    whole = (65536 if page_bytes == 1 else page_bytes) * pages
    if len(header) < 100 or (size < whole and header[24:28] == header[92:96]):
        of = f" of {whole:,}" if whole > size else ""
        raise Unreadable(
            f"an SQLite database cut off at {size:,}{of} bytes; export or copy it again"
        )
