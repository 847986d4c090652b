"""Intel's VTune Profiler. The options are from its User Guide, and have not met the real tool."""

from __future__ import annotations

import os
import shlex

from ..recorders import ToolProfile
from ..settings import VARIABLE
from .description import Profiler, Tool, ToolRequest, ToolShell

_COMMAND_TIMEOUT_S = 120

# Under MPI, VTune adds the host's name to the folder, and ranks that share one share a result.
# Each rank therefore has a folder of its own, whatever VTune makes of its name.
_COLLECT = """\
unset PMI_RANK PMI_ID
for rs_result in "$rs_work"/result*; do
    [ -d "$rs_result" ] || continue
    for rs_report in summary top-down hotspots; do
        rs_name=vtune.$(echo "$rs_report" | tr -d -).csv
        vtune -report "$rs_report" -r "$rs_result" -format csv -csv-delimiter comma \\
            -report-output "$rs_work/$rs_name" -quiet && rs_deliver "$rs_work/$rs_name" "$rs_name"
    done
    rs_keep "$rs_result" vtune
    break
done"""


def _shell(request: ToolRequest) -> ToolShell:
    samples = any("sampling-mode" in word for word in request.options)
    hotspots = "-collect hotspots" + ("" if samples else " -knob sampling-mode=sw")
    return ToolShell(
        prefix=[
            "vtune",
            request.default(hotspots, "collect", "c", "collect-with"),
            # By default it stops collecting at a size limit, and drops samples when finalising.
            request.default("-data-limit=0", "data-limit"),
            request.default("-finalization-mode=full", "finalization-mode"),
            "" if request.native else "-start-paused",
            '-r "$rs_work/result"',
            shlex.join(request.options),
            "--",
        ],
        collect=_COLLECT,
    )


class Vtune(ToolProfile):
    _collecting = False

    def begin_step(self, step: int) -> None:
        if not self._collecting and not self._settings.native:
            self._command("resume")
            self._collecting = True

    def stop(self, keep: bool) -> None:
        if self._collecting:
            self._collecting = False
            try:
                self._command("pause")
            except OSError as error:
                self.reason = f"The profile also covers what came after the window ({error})."

    def _command(self, action: str) -> None:
        import subprocess

        result = next(self.work.glob("result*"), self.work / "result")
        # Seeing a rank, VTune would add the host's name to the folder's a second time.
        hidden = (VARIABLE, "PMI_RANK", "PMI_ID")
        try:
            done = subprocess.run(
                [os.environ["RANKSCOPE_TOOL"], "-command", action, "-r", str(result)],
                env={name: value for name, value in os.environ.items() if name not in hidden},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_COMMAND_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired as error:
            raise OSError(f"vtune -command {action} gave no answer") from error
        if done.returncode:
            raise OSError(f"vtune -command {action} said: {done.stderr.strip()[-200:]}")


PROFILER = Profiler(
    "vtune",
    "vtune.hotspots.csv",
    Vtune,
    Tool(
        "vtune",
        "Load VTune's module, or source its vars.sh in `prologue`.",
        _shell,
        own_options=("r", "result-dir", "start-paused", "resume-after", "report", "command"),
    ),
)
