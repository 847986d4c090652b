"""The order of the report. A section without blocks is left out, and so is an empty chapter."""

from rankscope._analysis.report.advice import what_to_change
from rankscope._analysis.report.page import Chapter
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.communication import communication
from rankscope._analysis.report.sections.drilldown import drilldown
from rankscope._analysis.report.sections.forecast import forecast
from rankscope._analysis.report.sections.fusion import fusion
from rankscope._analysis.report.sections.heat_map import heat_map
from rankscope._analysis.report.sections.horovod import horovod
from rankscope._analysis.report.sections.hotspots import hotspots
from rankscope._analysis.report.sections.idle import idle
from rankscope._analysis.report.sections.inference import inference
from rankscope._analysis.report.sections.kernels import kernels
from rankscope._analysis.report.sections.losses import efficiencies, losses
from rankscope._analysis.report.sections.measurement import measurement
from rankscope._analysis.report.sections.memory import memory
from rankscope._analysis.report.sections.profilers import profilers
from rankscope._analysis.report.sections.replay import replay
from rankscope._analysis.report.sections.roofline import roofline
from rankscope._analysis.report.sections.scaling import scaling
from rankscope._analysis.report.sections.steps import steps
from rankscope._analysis.report.sections.stragglers import stragglers
from rankscope._analysis.report.sections.timeline import timeline
from rankscope._analysis.report.sections.trials import trials
from rankscope._base import progress

CHAPTERS = {
    ("advice", "What to change"): (what_to_change, trials),
    ("scaling", "Scaling"): (scaling, losses, forecast, efficiencies, inference),
    ("step", "Inside a step"): (steps, timeline, heat_map, replay),
    ("communication", "Communication"): (stragglers, communication, horovod),
    ("kernels", "Kernels"): (kernels, roofline, idle, fusion, memory),
    ("drilldown", "Drill-down"): (drilldown, hotspots),
    ("trust", "How far to trust this"): (measurement, profilers),
}


def chapters(results: Results) -> list[Chapter]:
    found = []
    for (anchor, title), builders in progress.each("Drawing the report", list(CHAPTERS.items())):
        if sections := [section for build in builders if (section := build(results)).blocks]:
            found.append(Chapter(anchor, title, sections))
    return found
