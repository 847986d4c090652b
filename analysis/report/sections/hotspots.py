from rankscope.analysis.report.page import Section
from rankscope.analysis.report.results import Results


def hotspots(results: Results) -> Section:
    return Section("", [])
