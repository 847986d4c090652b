"""The order of the job report's chapters, and of the sections in each."""

from importlib import import_module

from rankscope._analysis.report import sections
from rankscope._analysis.report.page import Block, Chapter
from rankscope._analysis.report.results import Results
from rankscope._base import progress

CHAPTERS = {
    ("advice", "What to change"): ["advice", "stacks", "trials"],
    ("scaling", "Scaling"): ["scaling", "losses", "forecast", "efficiencies", "inference"],
    ("proposal", "For a proposal"): ["proposal"],
    ("model", "The model on its device"): ["model_profile"],
    ("job", "The whole job"): ["whole_job"],
    ("step", "Inside a step"): [
        "steps",
        "timeline",
        "threads",
        "system_calls",
        "heat_map",
        "replay",
    ],
    ("communication", "Communication"): [
        "layout",
        "stragglers",
        "communication",
        "horovod",
        "sweeps",
    ],
    ("kernels", "Kernels"): ["kernels", "roofline", "idle", "fusion", "memory"],
    ("drilldown", "Drill-down"): ["drilldown", "hotspots"],
    ("trust", "How far to trust this"): ["measurement", "profilers"],
}
"""A chapter's anchor and title, and the names of its modules in `sections`."""


def chapters(results: Results) -> list[Chapter]:
    found = []
    for (anchor, title), names in progress.each("Drawing the report", list(CHAPTERS.items())):
        blocks: list[Block] = []
        for name in names:
            blocks += import_module(f"{sections.__name__}.{name}").draw(results)
        found.append(Chapter(title, blocks, anchor))
    return found
