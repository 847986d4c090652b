"""Writes `index.html`, which needs nothing but a browser, and `report.json`."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope._analysis.report.advice import verdicts, what_to_change
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.communication import communication
from rankscope._analysis.report.sections.drilldown import drilldown
from rankscope._analysis.report.sections.forecast import forecast
from rankscope._analysis.report.sections.fusion import fusion
from rankscope._analysis.report.sections.hotspots import hotspots
from rankscope._analysis.report.sections.idle import idle
from rankscope._analysis.report.sections.inference import inference
from rankscope._analysis.report.sections.kernels import kernels
from rankscope._analysis.report.sections.losses import losses
from rankscope._analysis.report.sections.measurement import measurement
from rankscope._analysis.report.sections.memory import memory
from rankscope._analysis.report.sections.profilers import profilers
from rankscope._analysis.report.sections.replay import replay
from rankscope._analysis.report.sections.roofline import roofline
from rankscope._analysis.report.sections.scaling import scaling
from rankscope._analysis.report.sections.steps import steps
from rankscope._analysis.report.sections.stragglers import stragglers
from rankscope._analysis.report.sections.trials import trials
from rankscope._base import atomic
from rankscope.errors import RankscopeError

SECTIONS = (
    trials,
    scaling,
    losses,
    forecast,
    steps,
    stragglers,
    replay,
    communication,
    kernels,
    roofline,
    idle,
    fusion,
    memory,
    inference,
    drilldown,
    hotspots,
    profilers,
    measurement,
)
REPORT_VERSION = 1


def write_report(results: Results, summary: list[str], out: Path) -> Path:
    """Returns the page's path."""
    tables = {name: as_rows(table) for name, table in results.tables.items()}
    data = {
        "format_version": REPORT_VERSION,
        "verdicts": list(verdicts(results)),
        "summary": summary,
        "tables": tables,
    }
    page = _render(results, summary)
    try:
        out.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(out / "report.json", msgspec.json.encode(data))
        atomic.write_bytes(out / "index.html", page.encode())
    except OSError as error:
        raise RankscopeError(
            f"{out}: the report could not be written: {error.strerror}. Choose another --out."
        ) from error
    return out / "index.html"


def _render(results: Results, summary: list[str]) -> str:
    environment = Environment(
        loader=PackageLoader("rankscope._analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = dict.fromkeys(run.info.campaign or run.info.name for run in results.store.runs)
    return environment.get_template("page.html.j2").render(
        title=", ".join(list(names)[:3]) + (" and more" if len(names) > 3 else ""),
        advice=what_to_change(results),
        summary=summary,
        sections=[section for build in SECTIONS if (section := build(results)).blocks],
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        version=version("rankscope"),
    )
