"""Linux's perf. A rank attaches it for its window, and a program without Python runs under it."""

from __future__ import annotations

import _thread
import gzip
import json
import os
import re
import shlex
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .. import identity, schedules
from ..files import copy, staging_folder
from ..recorders import ProfileRecorder
from ..settings import Settings
from .description import Profiler, Tool, ToolRequest, ToolShell
from .torch_profiler import PROFILER as TORCH
from .torch_profiler import Kineto

FACTS = "# rankscope: "
"""Begins a line of JSON, which says what the rank knew beyond perf's records."""
SCRIPT = (
    "script", "--force", "-F", "+pid", "--ns", "--no-inline",
    "--show-switch-events", "--show-task-events", "--show-lost-events",
)  # fmt: skip

_SUFFIX = "perf.txt.gz"
_REMEDY = "Install your system's package of it, such as linux-perf, perf or linux-tools."
_REACHES = ("", "--all-user --user-callchains", "--all-user")
"""Tried in turn: with the kernel's code, which takes privileges; without; the same in old perfs."""
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "PERF_EXEC_PATH", "RANKSCOPE_FENCED")
"""Without the last, write protection would fence perf in anew, and so hide the rank from it."""
_START_S, _SCRIPT_S = 60, 240
_MOST_PAGES = 256
_ALLOWANCE = 516 << 10
"""For each CPU, by the default of kernel.perf_event_mlock_kb."""

# perf.data states perf's command line, so the program's words go round it, through variables.
_WITHOUT_WORDS = """\
rs_words= rs_names= rs_n=0
for rs_word; do
    rs_n=$((rs_n + 1)); export "RS_$rs_n=$rs_word"
    rs_words="$rs_words \\"\\$RS_$rs_n\\"" rs_names="$rs_names RS_$rs_n"
done
exec perf {record} -o "$RANKSCOPE_WORK/perf.data" -- \\
    sh -c "set -- $rs_words; unset $rs_names; exec \\"\\$@\\""
"""
_BEFORE = """\
for rs_reach in {reaches} none; do
    [ "$rs_reach" = none ] || [ -n "$rs_problem" ] ||
        ! perf {record} $rs_reach -o "$rs_work/perf.data" -- true >"$rs_work/said" 2>&1 || break
    [ -e "$rs_work/why" ] || [ -z "$rs_reach" ] || mv "$rs_work/said" "$rs_work/why" 2>/dev/null
done
[ "$rs_reach" != none ] || rs_unfit "perf cannot record on $(uname -n), where \\
kernel.perf_event_paranoid is $(cat /proc/sys/kernel/perf_event_paranoid) and may be 2 at most: \\
$(head -n 2 "$rs_work/why" 2>/dev/null | tr '\\n' ' ')"
rm -f "$rs_work"/perf.data*"""
# The rest of the header describes the machine, and is of no use.
_COLLECT = """\
if perf {script} --header -i "$rs_work/perf.data" >"$rs_work/text"; then
    sed -E '/^#/{{/^# (hostname|reference time)/!d;}}' "$rs_work/text" | gzip >"$rs_work/packed"
    rs_deliver "$rs_work/packed" {suffix}
    {keep}
fi"""


def _record(options: Sequence[str], pages: int) -> list[str]:
    """Return the arguments of `perf record`. Every machine has the clock; not all have counters."""
    request = ToolRequest(options, native=False, uses_mpi=False)
    words = (
        "record",
        request.default("-e cpu-clock", "e", "event"),
        request.default("-F 499", "F", "freq", "c", "count"),
        request.default("-g", "g", "call-graph"),
        request.default(f"-m {pages}", "m", "mmap-pages"),
        # Hardware events refuse the wall clock. Build ids would fill ~/.debug.
        "--switch-events --sample-cpu -k CLOCK_MONOTONIC --no-buildid --no-buildid-cache",
    )
    return [*" ".join(words).split(), *options]


def _holds_memory(options: Sequence[str]) -> bool:
    """Tell whether perf.data gets the program's stack or registers, in which secrets may be."""
    return any(sign in word for word in options for sign in ("dwarf", "regs", "-I"))


def _pages(ranks: int) -> int:
    """Size each CPU's buffer to fit: a user's allowance of locked memory is shared by the ranks."""
    # `import resource` would import a `resource.py` beside the script.
    limit = re.search(r"Max locked memory +(\d+)", Path("/proc/self/limits").read_text())
    if limit is None:
        return _MOST_PAGES
    cpus, page = os.cpu_count() or 1, os.sysconf("SC_PAGE_SIZE")
    room = max(int(limit[1]) // cpus, _ALLOWANCE // min(ranks, cpus)) // page - 1
    return min(1 << max(room, 1).bit_length() - 1, _MOST_PAGES)


def _shell(request: ToolRequest) -> ToolShell:
    record = shlex.join(_record(request.options, 128 if _holds_memory(request.options) else 16))
    keep = "" if _holds_memory(request.options) else 'rs_keep "$rs_work/perf.data" perf.data'
    hidden = _WITHOUT_WORDS.format(record=f"{record} --quiet $0")
    return ToolShell(
        before=_BEFORE.format(reaches=shlex.join(_REACHES), record=record),
        prefix=["sh -c", shlex.quote(hidden), '"$rs_reach"'],
        collect=_COLLECT.format(script=shlex.join(SCRIPT), suffix=_SUFFIX, keep=keep),
    )


def environment(*also: str) -> dict[str, str]:
    """Return perf's variables. It reads no settings, and without a home keeps no cache."""
    passed = {name: os.environ[name] for name in (*_PASSED_ON, *also) if name in os.environ}
    return {**passed, "PERF_CONFIG": os.devnull, "LC_ALL": "C"}


def _attach(pids: Sequence[int], options: Sequence[str], folder: Path) -> Any:
    """Start perf, and return its process once it records. It ends with its input, or a line."""
    import select
    import subprocess

    if not (program := shutil.which("perf")):
        raise OSError(f"perf is not on PATH on {socket.gethostname()}. {_REMEDY}")
    record = _record(options, _pages(identity.launched_as(os.environ).size))
    target = ["-p", ",".join(map(str, pids)), "-o", str(folder / "perf.data")]
    said = []
    for reach in _REACHES:
        with (folder / "said").open("wb") as errors:
            process: Any = subprocess.Popen(
                [program, *record, *reach.split(), *target, "--", "sh", "-c", "echo; read line"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=environment(),
                start_new_session=True,
            )
        with process.stdout:
            waiting = select.poll()
            waiting.register(process.stdout)
            has_answered = waiting.poll(1000 * _START_S)
            if has_answered and process.stdout.read(2) == b"\n":
                return process
        _end(process, 1)
        if not has_answered:
            raise OSError(f"perf did not start within {_START_S} s")
        said.append((folder / "said").read_text(errors="replace"))
    raise OSError(_refusal(said[-1] if "user-callchains" in said[1] else said[1]))


def _end(process: Any, limit_s: float) -> None:
    import subprocess

    with suppress(OSError), process.stdin:
        if process.poll() is None:  # A script may have made SIGPIPE fatal.
            process.stdin.write(b"\n")
    try:
        process.wait(limit_s)
    except subprocess.TimeoutExpired:
        process.kill()


def _refusal(said: str) -> str:
    host = socket.gethostname()
    if not any(sign in said for sign in ("perf_event_paranoid", "No permission")):
        words = " ".join(said.partition("Usage:")[0].split())[:300]
        return f"perf cannot record on {host}: {words or 'it ended without a word'}"
    level = "unknown"
    with suppress(OSError):
        level = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
    return (
        f"perf is not allowed to record on {host}, where kernel.perf_event_paranoid is {level}. "
        "It needs 2 or less, less still for tracepoints, and a container that permits "
        "perf_event_open. Ask your administrators, or use another profiler"
    )


def _trial(options: Sequence[str]) -> str | None:
    with staging_folder(None) as folder:
        try:
            _end(_attach([os.getpid()], options, folder), _START_S)
        except OSError as error:
            return f"{str(error).rstrip('.')}."
    return None


class Perf(ProfileRecorder):
    """Records from the step before the window, which shows each thread's state as that opens."""

    def __init__(self, settings: Settings, target: Path) -> None:
        super().__init__(settings, target)
        self._process: Any = None
        self._folders, self._folder = ExitStack(), Path()
        self._family: list[int] = []
        self._queues = schedules.Queues()
        self._neighbours: schedules.Neighbours | None = None
        self._window_ns: list[int] = []
        self._wall_ns = 0

    def prepare(self, device: Any) -> None:
        self._family = schedules.family()
        with ExitStack() as folders:
            self._folder = folders.enter_context(staging_folder(self._settings.staging_dir))
            self._process = _attach(self._family, self._settings.tool_options, self._folder)
            self._folders = folders.pop_all()
        self._neighbours = schedules.Neighbours([*self._family, self._process.pid])
        self.active = True

    def begin_step(self, step: int) -> None:
        if self._window_ns:
            self._queues.read([(os.getpid(), _thread.get_native_id())])
        elif self._process:
            self._wall_ns = min(_clock_readings())[1]
            self._window_ns.append(time.monotonic_ns())
            self._queues.read(schedules.threads_of(self._family))

    def pause(self) -> None:
        if len(self._window_ns) == 1:
            self._queues.read(schedules.threads_of(self._family), self._window_ns[0])
            self._window_ns.append(time.monotonic_ns())

    def forked(self) -> None:
        if self._process:
            self._process.stdin.close()
        self._process, self.active = None, False

    def stop(self) -> None:
        self.pause()
        if self._process and not self._process.stdin.closed:
            _end(self._process, _START_S)

    def finish(self, keep: bool) -> None:
        import subprocess

        self.stop()
        process, self._process, self.active = self._process, None, False
        if process:
            with self._folders:
                try:
                    if keep and self._window_ns:
                        self._save()
                except subprocess.TimeoutExpired:
                    self.reason = f"`perf script` took over {_SCRIPT_S} s. Profile fewer steps."

    def _save(self) -> None:
        import subprocess

        data, text, packed = (self._folder / name for name in ("perf.data", "text", "packed"))
        facts = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "wall_ns": self._wall_ns,
            "window_ns": self._window_ns,
            "queued_ns": self._queues.readings,
            "neighbours": self._neighbours.busy() if self._neighbours else [],
        }
        with text.open("wb", buffering=0) as file:
            file.write(f"{FACTS}{json.dumps(facts)}\n".encode())
            done = subprocess.run(
                ["perf", *SCRIPT, "-i", str(data)],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                env=environment(),
                timeout=_SCRIPT_S,
            )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:200]
            self.reason = f"perf was cut off, by a signal or a full disk ({said})."
            return
        with text.open("rb") as source, gzip.open(packed, "wb", compresslevel=3) as sink:
            shutil.copyfileobj(source, sink)
        copy(packed, self.target)
        self.saved = True
        if not _holds_memory(self._settings.tool_options):
            copy(data, self._raw)

    @property
    def _raw(self) -> Path:
        return self.target.parent / "raw" / self.target.name.replace(_SUFFIX, "perf.data")

    def discard(self) -> None:
        super().discard()
        self._raw.unlink(missing_ok=True)


def _clock_readings() -> Iterator[tuple[int, int]]:
    """Yield how long a reading took, and the wall clock's lead over the monotonic one."""
    for _ in range(5):
        before_ns, wall_ns, after_ns = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        yield after_ns - before_ns, wall_ns - (before_ns + after_ns) // 2


class KinetoAndPerf(Kineto):
    """Both at once. perf starts last and stops first, so it sees nothing of Kineto's own work."""

    def __init__(self, settings: Settings, target: Path) -> None:
        super().__init__(settings, target)
        self._perf = Perf(settings, target.with_name(f"{target.name.partition('.')[0]}.{_SUFFIX}"))

    def prepare(self, device: Any, any_gpu: bool = False) -> None:
        super().prepare(device, any_gpu)
        try:
            self._perf.prepare(device)
        except OSError as error:
            self._perf.reason = f"{str(error).rstrip('.')}."

    def begin_step(self, step: int) -> None:
        self._start()
        self._perf.begin_step(step)
        super().begin_step(step)

    def pause(self) -> None:
        self._perf.pause()

    def forked(self) -> None:
        self._perf.forked()

    def finish(self, keep: bool) -> None:
        try:
            self._perf.stop()
            super().finish(keep)
        finally:
            self._perf.finish(keep)
            self.reason = self._perf.reason or self.reason

    def discard(self) -> None:
        super().discard()
        self._perf.discard()


_OWN_OPTIONS = (
    "o", "output", "p", "pid", "t", "tid", "a", "all-cpus", "k", "clockid", "D", "delay", "control",
    "switch-output",
)  # fmt: skip
PROFILER = Profiler(
    "perf", _SUFFIX, Perf, attached=Tool("perf", _REMEDY, _shell, _OWN_OPTIONS, trial=_trial)
)
BESIDE_TORCH = Profiler(
    "torch+perf", TORCH.suffix, KinetoAndPerf, attached=PROFILER.attached, traces=True
)
