"""Writes small exports with the tables and columns of Nsight Systems, and reads any back."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

import pandas as pd

from rankscope._pipeline.readers import registry
from rankscope._pipeline.store.handover import Batch, Header

EPOCH_NS = 1_750_000_000_000_000_000


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


class Export:
    """Times are given in microseconds."""

    def __init__(self, host="node1", start_ns=EPOCH_NS, **variables):
        self._tables, self._strings, self._correlations = defaultdict(list), {}, defaultdict(int)
        self.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=start_ns)
        self.add("TARGET_INFO_SYSTEM_ENV", name="Hostname", value=host)
        for name, value in variables.items():
            variable = f'{name}="{value}"'
            self.add("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=variable)

    def add(self, table, **row):
        self._tables[table].append(row)
        return self

    def timed(self, table, start, end, **row):
        return self.add(table, start=start * 1000, end=None if end is None else end * 1000, **row)

    def string(self, text):
        return self._strings.setdefault(text, len(self._strings))

    def range(self, text, start, end, pid=1, tid=None, **more):
        row = {"eventType": 59, "text": text, "globalTid": global_id(pid, tid or pid)} | more
        return self.timed("NVTX_EVENTS", start, end, **row)

    def mark(self, text, at, pid=1):
        return self.range(text, at, None, pid, eventType=34)

    def nccl(self, name, start, end, pid=1, **payload):
        keys = {"comm": "NCCL communicator ID", "size": "Message size [bytes]", "rank": "Rank"}
        keys |= {"ranks": "No. of ranks", "peer": "Peer rank"}
        text = json.dumps({keys[key]: value for key, value in payload.items()})
        return self.range(None, start, end, pid, textId=self.string(name), jsonText=text)

    def call(self, name, start, pid=1, **more):
        """Returns its correlation id."""
        self._correlations[pid] += 1
        row = {"globalTid": global_id(pid, pid), "correlationId": self._correlations[pid]} | more
        self.timed("CUPTI_ACTIVITY_KIND_RUNTIME", start, start + 1, nameId=self.string(name), **row)
        return self._correlations[pid]

    def on_device(self, table, start, end, pid=1, device=0, **more):
        row = {"globalPid": global_id(pid), "deviceId": device, "streamId": 7} | more
        return self.timed(f"CUPTI_ACTIVITY_KIND_{table}", start, end, **row)

    def kernel(self, name, start, end, pid=1, device=0, launch=None, **more):
        if launch is not None:
            more["correlationId"] = self.call("cudaLaunchKernel_v7000", launch, pid)
        name_id = self.string(name)
        return self.on_device("KERNEL", start, end, pid, device, demangledName=name_id, **more)

    def sample(self, at, *leaf_first, pid=1, cycles=1):
        number = len(self._tables["COMPOSITE_EVENTS"])
        row = {"id": number, "globalTid": global_id(pid, pid), "cpuCycles": cycles}
        self.timed("COMPOSITE_EVENTS", at, None, **row)
        for depth, name in enumerate(leaf_first):
            frame = {"symbol": self.string(name), "module": self.string("/opt/lib/libm.so")}
            self.add("SAMPLING_CALLCHAINS", id=number, stackDepth=depth, **frame)
        return self

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
            database.executemany(
                "INSERT INTO StringIds (value, id) VALUES (?, ?)", self._strings.items()
            )
            for table, rows in self._tables.items():
                names = list(dict.fromkeys(name for row in rows for name in row))
                database.execute(f"CREATE TABLE {table} ({', '.join(f'[{n}]' for n in names)})")
                values = ([row.get(name) for name in names] for row in rows)
                database.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})", values
                )
        return path


@dataclass
class Read:
    header: Header
    events: pd.DataFrame
    hotspots: object

    @property
    def notes(self):
        return {note.code: note.count for note in self.header.notes}


def read(path):
    """What the reader gives for each process, with texts in place of codes."""
    parts, strings, frames, hotspots = [], [], [], None
    for item in registry.read(path):
        if isinstance(item, Batch):
            strings += item.new_strings
            frames.append(pd.DataFrame(item.columns))
        elif isinstance(item, Header):
            events = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
            for column in ("name", "thread") if frames else ():
                events[column] = [strings[code] for code in events[column]]
            details = events.get("detail", [])
            events["detail"] = [json.loads(strings[code]) if code >= 0 else {} for code in details]
            parts.append(Read(item, events, hotspots))
            strings, frames, hotspots = [], [], None
        else:
            hotspots = item
    return parts


def totals(parts, *kinds):
    """Calls and nanoseconds by name."""
    events = pd.concat(part.events for part in parts)
    groups = events[events["kind"].isin(kinds)].groupby("name")["duration_ns"]
    return {name: (len(times), int(times.sum())) for name, times in groups}
