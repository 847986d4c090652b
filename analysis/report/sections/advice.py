"""The findings, and what could not be checked."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rankscope._analysis.advice.checks.cores import SHARED_CORES
from rankscope._analysis.advice.health import unjudged_parts
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Block, Card, Lead, Panel, Paragraph, grid
from rankscope._analysis.report.recommendation import size_of
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections.steps import PART_PHRASES
from rankscope._analysis.report.sections.trials import saved_share
from rankscope._base.snippets import with_imports
from rankscope._base.wording import counted, duration, percent, spaced, with_interval

_MOST_ON_THE_PAGE, _MOST_CONFIGS = 10, 6
_CLOCKED = "the wait was clocked in the timed steps, and the parts rest on the profiled ones"
_SETS_THE_PACE = "the busiest host sets the pace, even while data moves"
_PARTS = {
    "communication": ("transfer_us", "the work that these calls cause goes with them"),
    "memory_copy": ("copy_us", "copying kernels and the pauses around copies go too"),
    **dict.fromkeys(("input_pipeline", "file_system"), ("input_us", None)),
    **dict.fromkeys(("host_overhead", "host_sync"), ("host_us", _SETS_THE_PACE)),
}
"""For a cause, its part of the step, and why a change can save more than that."""
_ROUNDING = 0.005
_ONLY_RECORDS = "time_in_collectives"
"""Its line saves nothing, and only tells which change would."""
_QUOTED_STEP = re.compile(r"of a ([\d.,]+ \w+) step")
_NO_GAIN = "gained nothing when tried"
_ON_SAVINGS = (
    "Savings are shares of a step without the profiler. They do not add up, since each change "
    "exposes the next limit."
)
_ON_PROFILED_SAVINGS = (
    "No step was timed without the profiler, so savings are shares of the profiled time. They do "
    "not add up, since each change exposes the next limit."
)
_GAP_COLUMNS = {"causes": ("Cause", str), "reason": ("Why not", str), "remedy": ("To check", str)}


def draw(results: Results) -> list[Block]:
    found = results.tables["findings"]
    blocks: list[Block] = [Lead(text) for text in verdicts(results)]
    blocks += cards(results)
    if len(found):
        more = len(found) - _MOST_ON_THE_PAGE
        rest = f" `findings` in report.json has {more:,} more." if more > 0 else ""
        blocks += [Paragraph(text) for text in [(_on_savings(results) + rest).strip()] if text]
    if causes := unchecked_causes(results):
        title = f"{counted(len(causes), 'cause')} could not be checked in full"
        blocks.append(Panel(title, [grid(gaps(results), _GAP_COLUMNS)], is_open=False))
    return blocks


def cards(results: Results) -> list[Card]:
    return [_card(results, row) for row in _most_urgent(results)]


def unchecked_causes(results: Results) -> set[str]:
    return {cause for names in gaps(results)["causes"] for cause in names.split(", ")}


def in_brief(results: Results) -> Iterator[str]:
    """Yield the sentences for the first screen: the first finding, or else the verdicts."""
    found = results.tables["findings"]
    if row := _first(results):
        is_named = row["rank"] is None or f"rank {row['rank']}" in row["title"].lower()
        where = [] if is_named else [f"rank {row['rank']}"]
        is_described = row["run"] == results.main_run and row["cause"] != "poor_scaling"
        where += [] if is_described else _concerns(results, row)
        title = row["title"] + (f" ({'; '.join(where)})" if where else "")
        yield f"{title}." if row["cause"] == "hang" else f"{title}. {_promise(results, row)}"
        is_new = row["where"] not in (None, f"rank {row['rank']}")
        yield row["advice"] + (f" Look at {row['where']}." if is_new else "")
    if (more := min(len(found), _MOST_ON_THE_PAGE) - 1) > 0:
        yield f"{counted(more, 'more finding is', 'more findings are')} listed below."
    if not len(found):
        yield from without_findings(results)
        if not all(_quiet_runs(results).values()) and unchecked_causes(results):
            yield "The next chapter says how to check more."


def first_change(results: Results) -> str:
    """Return the code that goes with `in_brief`, if any."""
    row = _first(results)
    # A hang is mended where it happens, and its finding's line only ends the next one sooner.
    is_offered = row and row["cause"] != "hang" and not _is_refuted(results, row)
    return _card(results, row).change if row and is_offered else ""


def _most_urgent(results: Results) -> list[dict[str, Any]]:
    """Return the findings to show. Those that a trial has refuted come last."""
    rows = as_rows(results.tables["findings"].head(_MOST_ON_THE_PAGE))
    return sorted(rows, key=lambda row: _is_refuted(results, row))


def _first(results: Results) -> dict[str, Any] | None:
    return next(iter(_most_urgent(results)), None)


def _promise(results: Results, row: dict[str, Any]) -> str:
    if row["saving_share"] is None:
        return "No saving can be estimated."
    if row["rule"] == _ONLY_RECORDS:
        at_stake = f"Up to {percent(row['saving_high'])} of the time is at stake."
        return at_stake + _short_of_its_part(results, row)
    # Fewer ranks take longer, for fewer node-hours.
    saving = f"{_saving(row)} of the {'cost' if row['cause'] == 'poor_scaling' else 'time'}"
    if _is_refuted(results, row):
        return f"A change was predicted to save {saving}, and {_NO_GAIN}."
    if (_trials(results, row)["verdict"] == "inconclusive").any():
        return f"A change should save {saving}, which its trials could not confirm."
    return f"A change saves {saving}.{_beyond_its_part(results, row)}"


def _beyond_its_part(results: Results, row: dict[str, Any]) -> str:
    """Say why a saving can be more than the part of the step that its cause belongs to."""
    if row["cause"] not in _PARTS or row["saving_high"] is None:
        return ""
    (part, why), mean = _PARTS[row["cause"]], results.mean_step(row["run"])
    own, waiting = mean[[part, "wait_us"]] / mean["step_us"]
    if not row["saving_high"] > own + _ROUNDING:
        return ""
    changes = results.of_run("what_if", row["run"])
    at_most = changes["saving_share"][changes["change"] == "ideal_network"].max()
    is_other_work = part == "transfer_us" and row["saving_high"] > at_most + _ROUNDING
    if row["saving_high"] <= own + waiting and not is_other_work:
        why = "other ranks wait for it too"
    why = why or _why_input_costs_more(results, row["run"])
    return f" The saving can exceed the time spent {PART_PHRASES[part]}, since {why}."


def _why_input_costs_more(results: Results, name: str) -> str:
    run = results.campaign.run(name)
    reasons = {
        "the longest wait among the ranks counts": run.size > 1,
        "batches can be copied ahead": run.has_device_work,
    }
    otherwise = _CLOCKED if results.is_timed(name) else "it rests on other steps"
    return ", and ".join(text for text, holds in reasons.items() if holds) or otherwise


def _short_of_its_part(results: Results, row: dict[str, Any]) -> str:
    mean = results.mean_step(row["run"])
    if row["saving_high"] < mean["transfer_us"] / mean["step_us"] / 2:
        return " That is less than the time in collectives, since other work then sets the pace."
    return ""


def _against_the_step(results: Results, row: dict[str, Any]) -> str:
    """Say why the evidence quotes another step, or another wait for input, than the first chart."""
    mean, text = results.mean_step(row["run"]), row["evidence"]
    if pd.isna(mean["step_us"]) or not (quoted := _QUOTED_STEP.search(text)):
        return ""
    if quoted[1] != (step := duration(mean["step_us"])):
        return f" These times are of the steps that were examined; the mean step is {step}."
    is_a_wait = row["cause"] == "input_pipeline" and results.is_timed(row["run"])
    if is_a_wait and (drawn := duration(mean["input_us"])) not in text and _CLOCKED not in text:
        return f" The chart gives input {drawn}, since {_CLOCKED}."
    return ""


def without_findings(results: Results) -> Iterator[str]:
    quiet, checks = _quiet_runs(results), results.tables["checks"]
    of_models = checks.query("cause == 'delegate_fallback' and status != 'not_applicable'")
    if not quiet and len(of_models):
        left = of_models.dropna(subset="remedy")
        said = (left["reason"] + " " + left["remedy"]).unique()
        yield " ".join(said) or "Nothing that is worth a change falls back to the CPU."
    elif not quiet:
        yield "Nothing could be checked: that takes a run with a trace of its steps."
    elif len(quiet) == 1:
        yield from verdicts(results)
    elif all(quiet.values()):
        yield "Every configuration that was measured is healthy: nothing is worth a change."
    else:
        yield "No configuration has a finding, but too little could be checked to call all healthy."


def verdicts(results: Results) -> Iterator[str]:
    """Yield a sentence for each configuration without a finding."""
    is_alone = _checks(results)["run"].nunique() == 1
    for run, passed in list(_quiet_runs(results).items())[:_MOST_CONFIGS]:
        who = "The job" if is_alone else results.campaign.run(run).info.config
        if passed:
            is_crowded = (results.of_run("checks", run)["reason"] == SHARED_CORES).any()
            yield (
                f"{who} is healthy: of the {passed} causes of lost time that could be checked, "
                "none is worth a change."
            ) + " Its scaling is not among them, because the ranks shared cores." * bool(is_crowded)
        else:
            yield (
                f"{who} has no finding, but too little could be checked to call it healthy."
                + _not_judged(results, run)
            )


def _not_judged(results: Results, run: str) -> str:
    parts = unjudged_parts(results.campaign.run(run), results.of_run("checks", run))
    return "".join(
        f" The time spent {PART_PHRASES[part]} was not judged. {remedy}"
        for part, _, remedy in parts[:1]
    )


def _quiet_runs(results: Results) -> dict[str, int | None]:
    """Map each run without a finding to its count of passed checks, if they make it healthy."""
    quiet = {}
    for name, own in _checks(results).groupby("run", sort=False):
        if not (own["status"] == "found").any():
            run = results.campaign.run(str(name))
            is_judged = run.info.state == "completed" and run.steps.are_profiled
            is_judged = is_judged and not unjudged_parts(run, own)
            quiet[run.name] = int((own["status"] == "passed").sum()) if is_judged else None
    return quiet


def _card(results: Results, row: dict[str, Any]) -> Card:
    gain = "no saving can be estimated" if row["saving_share"] is None else f"saves {_saving(row)}"
    gain += " of the cost" * (row["cause"] == "poor_scaling" and row["saving_share"] is not None)
    if row["rule"] == _ONLY_RECORDS:
        gain = f"up to {percent(row['saving_high'])} is at stake"
        row = row | {"evidence": row["evidence"] + _short_of_its_part(results, row)}
    gain = "the job hung" if row["cause"] == "hang" else gain
    gain = _NO_GAIN if _is_refuted(results, row) else gain
    tried = _trials(results, row)
    # The gain, the prediction and the line are all those of one trial.
    for best in as_rows(tried[tried["verdict"] == "confirmed"].nlargest(1, "measured_speedup")):
        gain = f"saved {percent(saved_share(best) or 0)} when tried"
        row = row | {"change": best["change"]}
    row = row | {"change": with_imports(row["change"])}
    row["evidence"] += _beyond_its_part(results, row)
    row["evidence"] += _against_the_step(results, row)
    tags = [spaced(row["cause"])]
    tags += [] if row["rank"] is None else [f"rank {row['rank']}"]
    wording = (row[name] for name in ("evidence", "advice", "change", "source", "where"))
    return Card(row["title"], gain, ", ".join([*tags, *_concerns(results, row)]), *wording)


def _saving(row: dict[str, Any]) -> str:
    if row["basis"] == "bound":
        return f"up to {percent(row['saving_share'])}"
    shares = (row[f"saving_{name}"] for name in ("share", "low", "high"))
    return f"about {with_interval(percent, *shares)}"


def _concerns(results: Results, row: dict[str, Any]) -> list[str]:
    """Name the runs that a finding is about. Its `run` is only the one that was examined."""
    config = results.campaign.run(row["run"]).info.config
    named = [config] if results.has_configs else []
    if row["cause"] == "poor_scaling":
        largest = results.of_config("scaling", config).dropna(subset="efficiency").iloc[-1]
        return [", ".join([*named, size_of(largest)])]
    if (row["saving_share"] is None and row["cause"] != "hang") or len(results.tables["runs"]) == 1:
        return named
    return [results.label(row["run"])]


def _trials(results: Results, row: dict[str, Any]) -> pd.DataFrame:
    """Return the trials of a finding that gave a measurement."""
    tried = results.of_run("trials", row["run"])
    tried = tried[tried["rule"].isin([row["rule"]])]
    return tried[~tried["verdict"].isin(("untested", "failed"))]


def _is_refuted(results: Results, row: dict[str, Any]) -> bool:
    verdicts = _trials(results, row)["verdict"]
    return bool(len(verdicts) and verdicts.isin(("no_effect", "worse")).all())


def _on_savings(results: Results) -> str:
    runs, found = results.tables["runs"], results.tables["findings"]
    runs = runs[runs["run"].isin(found["run"][~found["cause"].isin(("hang", "poor_scaling"))])]
    if not len(runs):
        return ""
    return _ON_SAVINGS if runs["step_us"].notna().any() else _ON_PROFILED_SAVINGS


def _checks(results: Results) -> pd.DataFrame:
    """Return the checks, without those of runs that failed before they recorded anything."""
    checks = results.tables["checks"]
    has_found = checks["run"].isin(results.tables["findings"]["run"])
    return checks[has_found | checks["run"].isin(results.tables["ranks"]["run"])]


def gaps(results: Results) -> pd.DataFrame:
    checks = _checks(results)
    left = checks[checks["remedy"].notna()].drop_duplicates(["cause", "remedy"])
    causes = (
        left["cause"].str.replace("_", " ").groupby([left["reason"], left["remedy"]], sort=False)
    )
    return causes.agg(", ".join).rename("causes").reset_index()
