"""Step time, throughput and efficiency for each configuration and size."""

from rankscope._analysis.core.frames import TEXT, Rows, frame
from rankscope._analysis.model.campaign import Campaign
from rankscope._analysis.model.gpu_readings import readings_of
from rankscope._analysis.model.series import Series, Size
from rankscope._analysis.scaling import efficiency
from rankscope._analysis.tables.definition import campaign_table

SCHEMA = {
    **dict.fromkeys(("config", "mode"), TEXT),
    "ranks": "int64",
    "nodes": "Int64",
    **dict.fromkeys(("step_us", "low_us", "high_us", "samples_per_s"), "float64"),
    **dict.fromkeys(("speedup", "efficiency", "samples_per_step"), "float64"),
    "repeats": "int64",
    "steps": "Int64",
    "basis": TEXT,
    "ranks_per_sample": "float64",
    "note": TEXT,
    **dict.fromkeys(("tokens_per_step", "tokens_per_s", "tokens_per_s_per_gpu"), "float64"),
    "gpu_joules_per_step": "float64",
    **efficiency.COLUMNS,
}


@campaign_table(SCHEMA)
def scaling(campaign: Campaign) -> Rows:
    for series in campaign.series:
        yield efficiency.with_efficiencies(frame({"run": TEXT, **SCHEMA}, _rows(series)), series)


def _rows(series: Series) -> Rows:
    base = series.sizes[0]
    for size in series.sizes:
        low_us, high_us = size.interval_us
        is_stated = size.times[0].basis == "stated"
        more_work = series.work_ratio(size)
        speedup = more_work and size.step_us and more_work * base.step_us / size.step_us
        tokens_per_s = size.tokens and size.step_us and size.tokens / size.step_us * 1e6
        yield {
            "run": size.runs[0].name,
            "config": series.config,
            "mode": series.mode,
            "ranks": size.ranks,
            "nodes": size.nodes,
            "step_us": size.step_us,
            "low_us": low_us,
            "high_us": high_us,
            "samples_per_s": size.samples / size.step_us * 1e6 if size.samples else None,
            "speedup": speedup,
            "efficiency": speedup and speedup * base.ranks / size.ranks,
            "samples_per_step": size.samples,
            "repeats": len(size.runs),
            "steps": None if is_stated else sum(len(times.steps_us) for times in size.times),
            "basis": size.times[0].basis,
            "ranks_per_sample": size.replicas and size.ranks / size.replicas,
            "gpu_joules_per_step": _joules(size),
            "note": size.why_no_samples,
            "tokens_per_step": size.tokens,
            "tokens_per_s": tokens_per_s,
            "tokens_per_s_per_gpu": tokens_per_s and tokens_per_s / size.ranks,
        }


def _joules(size: Size) -> float | None:
    """Return the energy of all GPUs, from the mean power of a sample of them."""
    run = size.runs[0]
    if run.info.timing or not run.ranks[0].context.samples.gpu_power_w:
        return None
    readings = (readings_of(rank.context.samples) for rank in run.sample_of(run.ranks))
    watts = [own.power_w for own in readings if own and own.power_w]
    return sum(watts) / len(watts) * size.ranks * size.step_us / 1e6 if watts else None
