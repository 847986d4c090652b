"""Operators that a model's delegate leaves to the CPU."""

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.savings import bound
from rankscope._analysis.tables.fallbacks import fallbacks
from rankscope._base.wording import counted, duration, listed, percent, shortened
from rankscope._pipeline.store.model_profile import XNNPACK

CAUSES = ("delegate_fallback",)
_MOST_NAMED = 3


def check(case: Case) -> Answers:
    model = case.run.info.model
    if not model:
        yield Unchecked(CAUSES, "The run is no benchmark of LiteRT.")
        return
    if not model.nodes:
        remedy = "Give the benchmark `--enable_op_profiling=true`."
        yield Unchecked(CAUSES, "No operator was profiled.", remedy)
        return
    if not model.delegate:
        remedy = "Benchmark it with `--use_xnnpack=true` or `--use_gpu=true`, and give the log."
        yield Unchecked(CAUSES, "No delegate shows in the profile.", remedy)
        return
    rows = fallbacks(case.run)
    if not (total_us := rows["step_us"].sum()):
        return
    by_op = rows.groupby("op")["step_us"].sum().nlargest(_MOST_NAMED)
    costliest = listed([f"{op} ({duration(time_us)})" for op, time_us in by_op.items()])
    share = total_us / max(model.latency.mean_us, sum(node.time_us for node in model.nodes))
    evidence = (
        f"The {model.delegate} delegate left {counted(len(rows), 'node')} to {model.fallback}, "
        f"for {duration(total_us)} or {percent(share)} of an inference. The costliest: {costliest}."
    )
    if not any(node.delegate == model.delegate for node in model.nodes):
        evidence += " It ran no part of the model."
    if (splits := int(rows["splits"].sum())) and model.delegate != XNNPACK:
        evidence += (
            f" The delegate's work is interrupted by {counted(splits, 'node')}, and each "
            "hand-over of data costs more on top."
        )
    if len(refused := rows.dropna(subset="reason")):
        evidence += " Of {op}, the log says: {reason}".format_map(refused.iloc[0])
    first = rows[rows["op"] == by_op.index[0]].iloc[0]
    where = shortened(f"{first['op']}, at {first['node']}", 120)
    facts = {"delegate": model.delegate, "fallback": model.fallback}
    on_gpu = model.delegate == "GPU"
    yield Symptom("delegate_fallback", bound(share), evidence, facts, where=where, reaches=on_gpu)
