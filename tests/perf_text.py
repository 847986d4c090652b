"""Writes the text of `perf script`, with right answers that can be worked out by hand."""

import json

from tests.traces import EPOCH_US

BOOT_US = 5_000_000
"""perf's clock at the time 0 of `traces.Trace`."""


class Recording:
    """Times are microseconds on the clock of `traces.Trace`."""

    def __init__(self, pid=1, host=None, on_wall_clock=True):
        self.pid, self._records = pid, []
        self.header = [f"# hostname : {host}"] if host else []
        if on_wall_clock:
            wall = f"{EPOCH_US // 10**6}.000000 (TOD) = {BOOT_US // 10**6}.000000000 (monotonic)"
            self.header.append(f"# reference time: 2023-11-14 22:13:20.000000 = {wall}")

    def add(self, us, text, tid=None, pid=None, comm="python", core=3):
        task = f"{comm:>16} {pid or self.pid:5}/{tid or pid or self.pid:<5} [{core:03}]"
        self._records.append((us, f"{task} {(BOOT_US + us) / 1e6:15.9f}: {text}"))
        return self

    def runs(self, start, end, then="preempt", **task):
        self.add(start, "PERF_RECORD_SWITCH IN         ", **task)
        return self.add(end, f"PERF_RECORD_SWITCH OUT {then:7}", **task)

    def sample(self, us, function, **task):
        return self.add(us, f"   1000000 cpu-clock:u:      401000 {function}+0x4 (/bin/x)", **task)

    def captured(self, start, end, queued_us=None, neighbours=()):
        """As a rank leaves it. `queued_us` has the main thread's count at some times."""
        readings = [
            [(BOOT_US + us) * 1000, count * 1000] for us, count in (queued_us or {}).items()
        ]
        facts = {
            **{"host": "n1", "pid": self.pid, "wall_ns": (EPOCH_US - BOOT_US) * 1000},
            "window_ns": [(BOOT_US + us) * 1000 for us in (start, end)],
            **{"queued_ns": {self.pid: readings}, "neighbours": list(neighbours)},
        }
        self.header = [f"# rankscope: {json.dumps(facts)}"]
        return self

    def write(self, folder, name="perf.txt"):
        folder.mkdir(parents=True, exist_ok=True)
        lines = [line for _, line in sorted(self._records, key=lambda record: record[0])]
        (folder / name).write_text("\n".join([*self.header, *lines, ""]))
        return folder / name
