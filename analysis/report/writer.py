"""Writes `index.html`, which needs nothing but a browser, and `report.json`."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from rankscope._analysis.listings import listing
from rankscope._analysis.report.advice import verdicts
from rankscope._analysis.report.chapters import chapters
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.opening import Opening, opening
from rankscope._analysis.report.prose import Prose, with_code
from rankscope._analysis.report.results import Results
from rankscope._base import atomic, outputs
from rankscope._base.wording import counted
from rankscope.errors import RankscopeError

REPORT_VERSION = 1
_BEGINNINGS = {
    "index.html": outputs.page_beginning("rankscope"),
    "report.json": r'\{"format_version":\d+,"answers":',
}


def check_report_folder(out: Path) -> None:
    """Refuses a folder in which the report would replace anything but an earlier report."""
    outputs.check_folder(out, _BEGINNINGS)


def write_report(results: Results, summary: list[str], out: Path) -> Path:
    """Returns the page's path."""
    tables = {name: as_rows(table) for name, table in results.tables.items()}
    first = opening(results)
    data = {
        "format_version": REPORT_VERSION,
        "answers": {answer.question: answer.sentences for answer in first.answers},
        "verdicts": list(verdicts(results)),
        "summary": summary,
        "tables": tables,
    }
    page = _render(results, first)
    check_report_folder(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(out / "report.json", msgspec.json.encode(data))
        atomic.write_bytes(out / "index.html", page.encode())
    except OSError as error:
        raise RankscopeError(
            f"{out}: the report could not be written: {error.strerror}. Choose another --out."
        ) from error
    return out / "index.html"


def _render(results: Results, first: Opening) -> str:
    environment = Environment(
        loader=PackageLoader("rankscope._analysis.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "prose": Prose(listing("report/terms.yaml")).marked_up,
        "code": with_code,
        "counted": counted,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    names = dict.fromkeys(run.info.campaign or run.info.name for run in results.store.runs)
    return environment.get_template("page.html.j2").render(
        title=", ".join(list(names)[:3]) + (" and more" if len(names) > 3 else ""),
        subtitle=_subtitle(results),
        opening=first,
        chapters=chapters(results),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
        version=version("rankscope"),
    )


def _subtitle(results: Results) -> str:
    runs, ranks = results.tables["runs"], results.tables["ranks"]
    sizes = runs["ranks"].fillna(runs["run"].map(ranks["run"].value_counts())).dropna()
    facts = [counted(len(runs), "run")] if len(runs) > 1 else []
    if len(sizes):
        smallest = f"{sizes.min():,} to " if sizes.min() < sizes.max() else ""
        facts.append(smallest + counted(int(sizes.max()), "rank"))
    facts += list(ranks["device_name"].dropna().unique()[:2])
    return " · ".join([*facts, f"profiler: {', '.join(runs['profiler'].dropna().unique())}"])
