"""A pipeline whose stages wait: for the longest of them, or while it fills and drains."""

from rankscope._analysis.advice.case import Answers, Case, Symptom, Unchecked
from rankscope._analysis.advice.remedies import TRACE_ALL_RANKS, USE_TORCH
from rankscope._analysis.advice.savings import Range, Saving, between
from rankscope._analysis.core.unavailable import Unavailable
from rankscope._analysis.replay.pipelines.bubble import Bubble, bubble_of
from rankscope._analysis.replay.pipelines.replay import PipelineReplay, pipeline_replay_of
from rankscope._base.wording import capitalised, counted, duration, listed, percent, spans

CAUSES = ("pipeline_imbalance", "pipeline_bubble")

_MOST_STAGES_NAMED = 16
# Shares of the replayed gain, by our judgement. Smaller matrices use a GPU less well. Micro-batches
# of unknown size may not be divisible, and more chunks send more messages.
_ON_A_GPU, _DOUBTFUL = Range(0.4, 0.8, 1), Range(0.3, 0.6, 1)
_INTERLEAVE = (
    "ScheduleInterleaved1F1B([first_chunk, second_chunk], n_microbatches=...)\n"
    "--num-virtual-stages-per-pipeline-rank 2  # Megatron"
)


def check(case: Case) -> Answers:
    if not case.run.layout.has("pipeline"):
        yield Unchecked(CAUSES, "The run has no pipeline.")
    elif isinstance(replay := pipeline_replay_of(case.run), Unavailable):
        remedy = TRACE_ALL_RANKS if 0 < len(case.run.traced) < case.run.size else USE_TORCH
        yield Unchecked(CAUSES, f"The pipeline cannot be replayed: {replay.reason}.", remedy)
    else:
        yield _imbalance(case, replay)
        bubble = bubble_of(replay, case.run.layout.schedule)
        if bubble.share >= case.threshold("pipeline_bubble", "bubble_share"):
            yield _bubble(case, replay, bubble)


def _imbalance(case: Case, replay: PipelineReplay) -> Symptom:
    work_ns, ranks = replay.stage_ns, replay.pipelines.ranks
    longest, even_ns = int(work_ns.argmax()), work_ns.mean()
    others_ns = (work_ns.sum() - work_ns[longest]) / (len(work_ns) - 1)
    place = {0: "the first", len(work_ns) - 1: "the last"}.get(longest, "one")
    others = "the others for {} on average" if len(work_ns) > 2 else "the other for {}"
    evidence = (
        f"Stage {longest}, {place} of {len(work_ns)}, works for "
        f"{duration(work_ns[longest] / 1000)} in a step, and "
        f"{others.format(duration(others_ns / 1000))}."
    )
    if len(ranks) == 1:
        evidence += " No other rank has that stage, so check that its rank is not simply slow."
    if case.has_found("uneven_work", "straggler"):
        evidence += " The saving comes once no rank is late."
    shorter = (work_ns < even_ns).nonzero()[0].tolist()
    move = (
        f"Move {percent(1 - even_ns / max(work_ns[longest], 1))} of stage {longest}'s work to "
        f"{'stage' if len(shorter) == 1 else 'stages'} {listed(spans(shorter))}."
    )
    changes = {stage: even_ns / max(own, 1) - 1 for stage, own in enumerate(work_ns)}
    named = sorted(sorted(changes, key=lambda at: -abs(changes[at]))[:_MOST_STAGES_NAMED])
    split = ", ".join(f"stage {stage} {changes[stage]:+.0%}" for stage in named)
    facts = {"stage": longest, "move": move, "new_split": f"# work: {split}"}
    saving = Saving(replay.balance_share(), "replay")
    return Symptom(
        "pipeline_imbalance", saving, evidence, facts, sorted(ranks[:, longest].tolist())
    )


def _bubble(case: Case, replay: PipelineReplay, bubble: Bubble) -> Symptom:
    count, size = bubble.micro_batches, _micro_batch_size(case, replay, bubble)
    setting = counted(len(replay.stage_ns), "stage")
    setting += f" and {counted(count, 'micro-batch', 'micro-batches')}" if count else ""
    evidence = (
        f"With {setting}, even the longest stage waits for {percent(bubble.share)} of a step."
    )
    # A micro-batch of unknown size is often one sequence already, so little is promised.
    times, halved = bubble.best_times(size or 2), bubble.share / 2
    if (share := bubble.saving(times)) > _DOUBTFUL.likely * halved:
        more = counted(count * times, "micro-batch", "micro-batches") if count else ""
        remedy = f"cut the batch into {more or f'{times} times as many micro-batches'}."
        remedy += "" if size else " If they cannot be smaller, " + _without_smaller_ones(bubble)
        if (schedule := case.run.layout.schedule) and schedule.name == "ScheduleGPipe":
            remedy += " Schedule1F1B has the same bubble, and needs less memory."
        change = f"n_microbatches={count * times}" if count else f"n_microbatches *= {times}"
        change += f"  # in Megatron, divide --micro-batch-size by {times}" * (not schedule)
        wins = _ON_A_GPU if size else _DOUBTFUL
        most = bubble.saving(bubble.best_times(size))
        saving = between(wins.low * share, wins.likely * share, most)
        saving = Saving(share, "replay") if size and not case.on_gpu else saving
    else:
        remedy = _without_smaller_ones(bubble)
        change = "batch_size *= 2; n_microbatches *= 2" if bubble.is_interleaved else _INTERLEAVE
        saving = between(*(part * halved for part in _DOUBTFUL))
    facts = {"less_bubble": capitalised(remedy), "fuller_pipeline": change}
    return Symptom("pipeline_bubble", saving, evidence, facts)


def _without_smaller_ones(bubble: Bubble) -> str:
    if bubble.is_interleaved:
        return "double the batch and its micro-batches, or use a zero-bubble schedule."
    return "give each rank two chunks of the model, in an interleaved schedule."


def _micro_batch_size(case: Case, replay: PipelineReplay, bubble: Bubble) -> int | None:
    """Return the samples of a micro-batch, as capture counted them or else as they are sent."""
    timings = case.run.steps.timings
    samples = timings["samples"][timings["rank"] == replay.pipelines.ranks[0, 0]]
    if not bubble.micro_batches or not (samples > 0).any():
        return replay.pipelines.rows
    size, rest = divmod(int(samples.median()), bubble.micro_batches)
    return size if size > 0 and not rest else None
