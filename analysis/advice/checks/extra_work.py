"""What the loop computes besides the model's passes, the loss, the optimizer and the loader."""

from collections import Counter
from functools import partial

from rankscope._analysis.advice import where
from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.checks.copies import COPYING
from rankscope._analysis.advice.checks.host import recurring_stretches
from rankscope._analysis.advice.remedies import USE_TORCH
from rankscope._analysis.replay.changes import scaled
from rankscope._analysis.trace.origins import Origin
from rankscope._base.aten.operators import OPERATORS
from rankscope._base.wording import duration, shortened

CAUSES = ("extra_work",)

_CROSSING = ("aten::to", "aten::_to_copy", "aten::copy_", "aten::pin_memory", "aten::item")
"""With a GPU, the checks of copies and of blocking calls answer for these."""
_MOST_PLACES, _NEGLIGIBLE = 3, 0.01
_NEARLY_ALL, _SOME = 0.9, 0.2


def check(case: Case) -> Answers:
    if not (replay := case.replay) or not case.has_steps:
        reason = case.why_no_replay if case.has_steps else "There are no steps."
        yield Unchecked(CAUSES, reason, USE_TORCH)
        return
    if pause := next(filter(None, (own.profiled_pause for own in case.contexts.values())), None):
        reason = f"The profiled steps hold {'an' if pause == 'evaluation' else 'a'} {pause}."
        yield Unchecked(CAUSES, reason, "Move them with `window: {warmup: N}`.")
        return
    graph = replay.graph
    working = graph.where("activity", "compute", "host")
    working = working & ~(graph.where("name", *_CROSSING) & case.on_gpu) & ~where.reported(case)
    everything = where.of_nodes(case, working)
    helpers = _helpers(everything)
    # Outside a helper, long stretches of Python have a rule of their own.
    brief = working & ~recurring_stretches(case, replay)
    for unit, _ in everything.by(partial(_unit, helpers)).most_common(_MOST_PLACES):
        shares = where.share_of_nodes(case, partial(_is_in, helpers, unit))
        shares *= working if unit in helpers else brief
        amounts_ns = shares * graph.nodes["own_ns"].to_numpy()
        if amounts_ns.sum() / replay.cells < _NEGLIGIBLE * 1000 * replay.profiled_us:
            continue
        blame = where.of_nodes(case, amounts_ns)
        rule = "extra_work"
        if blame.share(lambda origin: origin.operator in COPYING) > 0.5:
            rule = "extra_copies"
        elif blame.share(lambda origin: origin.operator in OPERATORS) > 0.5:
            rule = "extra_chains"
        operators = [
            shortened(name, 40) for name, _ in blame.by(lambda o: o.operator).most_common(3)
        ]
        evidence = (
            f"It takes {duration(blame.times_ns.total() / 1000 / replay.cells)} of a "
            f"{duration(replay.profiled_us)} profiled step, mostly in "
            f"{', '.join(operators) or 'Python'}."
        )
        saving = where.cost(case, rule, scaled("", lambda graph: graph.is_own_work, 1 - shares))
        # Ranks that take turns at being late in this very place are not a loss of their own.
        turns = (s for s in case.found if s.rule == "uneven_steps" and s.where == blame.where)
        facts = {"covers": unit} if unit in helpers else {}
        yield Symptom(rule, saving, evidence, facts, where=blame.where, explains=next(turns, None))


def _helpers(blame: where.Blame) -> set[str]:
    """Find the user's functions that call operators, and only ones outside the model."""
    whole, calling, extra = Counter[str](), Counter[str](), Counter[str]()
    for origin, time_ns in blame.times_ns.items():
        for name in {at.name for at in origin.stack if at.is_users and not at.is_installed}:
            whole[name] += time_ns
            calling[name] += time_ns * bool(origin.operator)
            extra[name] += time_ns * bool(origin.operator and origin.is_extra)
    return {
        name
        for name, ns in extra.items()
        if ns > max(_NEARLY_ALL * calling[name], _SOME * whole[name])
    }


def _unit(helpers: set[str], origin: Origin) -> str | None:
    """Name the outermost helper, or else the function or range, whose work makes one finding."""
    if helper := next((at.name for at in origin.stack if at.name in helpers), None):
        return helper
    if not origin.is_extra:
        return None
    return origin.place.name if origin.place else origin.annotation or ""


def _is_in(helpers: set[str], unit: str, origin: Origin) -> bool:
    return _unit(helpers, origin) == unit
