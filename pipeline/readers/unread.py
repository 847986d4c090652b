"""Names the profiles that no reader takes, and says how to get one that is read."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rankscope._pipeline.readers.protobuf import first_at
from rankscope._pipeline.readers.stream import Unreadable

_XPROF = (
    'python -c "import sys; from xprof.convert.raw_to_tool_data import xspace_to_tool_data as f; '
    "print(f(sys.argv[1:], 'trace_viewer', {})[0])\" FILE > trace.json"
)
_PIPIT = "python -c \"import pipit; pipit.Trace.from_otf2('FOLDER').to_chrome('trace.json')\""
_FOR_A_TIMELINE = "record with `nsys profile` or torch.profiler"
_PLANES = (b"/host:", b"/device:", b"Task Environment")
# In a packet: the writer's number, the user's and the process's, which the service adds.
_OF_A_PACKET = (10, 3, 79)


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    """They count for a file that starts with no text, in case its content has changed."""
    fits: Callable[[bytes], object]
    message: str


def _is_xspace(head: bytes) -> bool:
    name = first_at(head, 1, 2)
    return isinstance(name, bytes) and name.startswith(_PLANES)


def _is_perfetto(head: bytes) -> bool:
    is_text = not re.search(rb"[\0-\x08]", head[:4096])
    is_packet = any(isinstance(first_at(head, 1, field), int) for field in _OF_A_PACKET)
    return head.startswith(b"\n") and is_packet and not is_text


def _starts(pattern: bytes) -> Callable[[bytes], object]:
    return re.compile(pattern, re.DOTALL).match


_FORMATS = (
    _Format(
        "ncu",
        (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report"),
        _starts(rb'NVR\0|(==\w+==[^\n]*\n)*"ID","Process ID","Process Name","Host Name","Kernel'),
        "a report of Nsight Compute, which replays single kernels and keeps no timeline, so no "
        "conversion gives one that is read. `ncu --import FILE --page raw --csv` prints its "
        f"counters. For rankscope, {_FOR_A_TIMELINE}",
    ),
    _Format(
        "xplane",
        (".xplane.pb",),
        _is_xspace,
        "an XPlane profile of TensorFlow, JAX or PyTorch/XLA. Give the .trace.json.gz beside it, "
        f"or after `pip install xprof` run `{_XPROF}`. Its events are read, but not as kernels",
    ),
    _Format(
        "otf2",
        (".otf2",),
        _starts(rb"\x03[BL#]OTF2\0"),
        "an OTF2 archive, as of Score-P or TAU. With otf2, and Pipit from its repository, "
        f"`{_PIPIT}` gives a trace of its regions, without kernels or messages. "
        "If it is rocprofv3's, record with `--output-format json` instead",
    ),
    _Format(
        "perfetto",
        (".pftrace", ".perfetto-trace", ".perfetto_trace"),
        _is_perfetto,
        "a trace in Perfetto's own format. `traceconv json FILE trace.json` gives one whose events "
        "are read, but not as kernels. If it is rocprofv3's, give its .db, JSON or CSV, or record "
        "with `--output-format json`",
    ),
    _Format(
        "cube",
        (".cubex",),
        lambda _: False,
        "a CUBE profile of Score-P or Scalasca, and no conversion gives one that is read. "
        "For native functions, record with `--profiler perf`",
    ),
    _Format(
        "rocprof_summary",
        (),
        _starts(rb'"Name","Calls","TotalDurationNs"|[^\n]*"Counter_Name","Counter_Value"'),
        "statistics or counters of a ROCm profiler, which are not read. Give the kernel_trace.csv "
        "of `rocprofv3 --kernel-trace --output-format csv`",
    ),
    _Format(
        "rocprof_legacy",
        (),
        _starts(rb'"?Index"?,"?KernelName"?,|Dispatch_ID,GPU_ID,Queue_ID,'),
        "output of rocprof or rocprofv2, and no conversion gives one that is read. "
        "Record with `rocprofv3 --runtime-trace`",
    ),
    _Format(
        "perf_report",
        (),
        _starts(rb'(#[^\n]*\n)*# Total Lost Samples: |\{\s*"linux-perf-json-version"'),
        "a report or an export of Linux's perf. Give perf.data itself, or the text of "
        "`perf script`",
    ),
    _Format(
        "tflite",
        (),
        _starts(rb"...\0TFL3"),
        "a LiteRT model, and no profile of it. Give the output of "
        "`benchmark_model --graph=FILE --enable_op_profiling=true`",
    ),
)
_PIECE_OF_OTF2 = (".evt", ".def", ".snap", ".marker")


def refuse_if_known(path: Path, head: bytes) -> None:
    name, is_binary = path.name.removesuffix(".gz"), b"\0" in head
    for known in _FORMATS:
        if known.fits(head) or (is_binary and name.endswith(known.suffixes)):
            error = Unreadable(known.message)
            error.code = f"unread_{known.name}"
            raise error
    if name.endswith(_PIECE_OF_OTF2) and head.startswith(b"\x03"):
        raise Unreadable("a piece of an OTF2 archive, which is not read")
