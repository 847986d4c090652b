"""Refuses, before any job is spent, a profiler that could not give a profile."""

import shutil

from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.campaign.spec import SettingError
from rankscope._pipeline.campaign.wrapper import Wrapping
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.capture.profilers.description import Tool


def check(plan: Plan, brings_software: bool) -> list[str]:
    """Refuse unusable profilers, and return notes on what only a job can tell."""
    # With `brings_software`, the job's PATH is not ours.
    campaign, smallest = plan.campaign, plan.sizes[0][0]
    chosen = {part for name in campaign.profilers for part in PROFILERS[name].parts}
    for name in campaign.profiler_options.keys() - chosen:
        raise SettingError(("profiler_options",), f"{name} is not among the profilers. Add it.")
    if campaign.profiled_ranks and campaign.profiled_ranks[0] >= smallest:
        raise SettingError(
            ("profiled_ranks",),
            f"a run of size {smallest} has none of these ranks. Add rank 0, or drop that size.",
        )
    notes = []
    for name in campaign.profilers:
        wrapping = plan.wrapping(name, smallest)
        if objection := wrapping.objection():
            raise SettingError(("profilers",), objection)
        if tool := wrapping.profiler.any_tool:
            notes += _check_tool(plan, wrapping, tool, brings_software)
    return notes


def _check_tool(plan: Plan, wrapping: Wrapping, tool: Tool, brings_software: bool) -> list[str]:
    notes, program = [], wrapping.program
    executable = program.executable
    if executable is None and not wrapping.native:
        found = shutil.which("python", path=program.path)
        executable = program.workdir / found if found else None
    if executable and (objection := tool.objection(executable.resolve())):
        if not brings_software:
            raise SettingError(("profilers",), objection)
        notes.append(f"{objection} The job checks the program that it finds itself.")
    if plan.site.container or not shutil.which(tool.program, path=program.path):
        if not brings_software:
            raise SettingError(
                ("profilers",),
                f"`{tool.program}` is not on PATH. {tool.remedy} If only jobs have it, say how "
                "they get it, with `modules`, `prologue` or `container`.",
            )
        notes.append(
            f"`{tool.program}` cannot be seen from here. The smallest job looks for it before it "
            f"{'starts the program' if wrapping.tool else 'profiles'}."
        )
    # What a login node allows says nothing of the compute nodes.
    elif plan.is_local and not brings_software and (problem := tool.trial(wrapping.options)):
        raise SettingError(("profilers",), problem)
    return notes
