"""The trials that answer each rule's finding."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rankscope.analysis.advice.finding import Finding
from rankscope.pipeline.campaign.redaction import redacted
from rankscope.pipeline.verifying.trial import Trial

_MOST_WORKERS = 16
_PREFETCH_FACTOR = 4
_GC_THRESHOLD = 100_000
_MIB = 1 << 20
_HOROVOD_DEFAULTS = {"HOROVOD_FUSION_THRESHOLD": str(128 * _MIB), "HOROVOD_CYCLE_TIME": "1"}
_HOROVOD_SETTINGS = {
    "fusion_128mb": ("HOROVOD_FUSION_THRESHOLD", str(128 * _MIB)),
    "fusion_8mb": ("HOROVOD_FUSION_THRESHOLD", str(8 * _MIB)),
    "cycle_1ms": ("HOROVOD_CYCLE_TIME", "1"),
    "cycle_5ms": ("HOROVOD_CYCLE_TIME", "5"),
}
_BY_HAND = "This change cannot be made from outside the script."
_STREAM = "Each worker would repeat an iterable dataset that was not written to be shared out."

Facts = Mapping[str, Any]
"""A finding's, and under `variables_now` those that the campaign sets."""
Answers = Iterator[tuple[Trial, str | None]]
"""Each trial with its claim on the finding's saving: `whole`, `part` or None."""


def trials_for(finding: Finding, ranks_per_node: int, variables: Mapping[str, str]) -> list[Trial]:
    """At least one, though it may have an obstacle. The rest describes the run to try them on."""
    facts = {**finding.facts, "ranks_per_node": ranks_per_node, "variables_now": variables}
    answers = list(_ANSWERS[finding.rule](facts)) if finding.rule in _ANSWERS else []
    if finding.env:
        answers.insert(0, (with_variables(finding.rule, finding.env), "whole"))
    if all(trial.obstacle for trial, _ in answers):
        obstacle = answers[0][0].obstacle if answers else _BY_HAND
        by_hand = Trial(name=finding.rule, lines=[finding.change], changes_numerics=None)
        answers = [(by_hand.but(obstacle=obstacle), "whole")]
    return [
        trial.but(cause=finding.cause, rule=finding.rule, **_prediction(finding, claim))
        for trial, claim in answers
        if not trial.obstacle or len(answers) == 1
    ]


def _prediction(finding: Finding, claim: str | None) -> dict[str, Any]:
    share = finding.saving_share
    if claim is None or share is None or share >= 1:
        return {}
    basis = finding.basis if claim == "whole" else "bound"
    return {"predicted_speedup": 1 / (1 - share), "basis": basis}


def with_variables(name: str, variables: Mapping[str, str | None]) -> Trial:
    secrets = os.environ | {key: value for key, value in variables.items() if value}
    lines = [
        f"unset {key}" if value is None else f"export {key}={shlex.quote(redacted(value, secrets))}"
        for key, value in variables.items()
    ]
    changes = {"variables": dict(variables)}
    return Trial(name=name, lines=lines, changes=changes, changes_numerics=None)


def _with_arguments(name: str, change: str, function: str, **arguments: object) -> Trial:
    typed = ", ".join(f"{key}={value}" for key, value in arguments.items())
    return Trial(name=name, lines=[f"{function}(..., {typed})"], changes={change: arguments})


def _loader(name: str, **arguments: object) -> Trial:
    return _with_arguments(name, "loader", "DataLoader", **arguments)


def _ddp(name: str, **arguments: object) -> Trial:
    return _with_arguments(name, "ddp", "DistributedDataParallel", **arguments)


def _switch(name: str, line: str, value: object = True, numerics: bool = False) -> Trial:
    return Trial(name=name, lines=[line], changes={name: value}, changes_numerics=numerics)


def _tuning(name: str, variables: Mapping[str, str | None]) -> Trial:
    return with_variables(name, variables).but(changes_numerics=False)


def _always(trial: Trial, claim: str | None = "whole") -> Callable[[Facts], Answers]:
    return lambda _: iter([(trial, claim)])


def _slow_input(facts: Facts) -> Answers:
    now, advised = facts.get("current_workers") or 0, facts.get("workers") or 0
    # The best count is found by a sweep: see the sources of the rule.
    further = 2 * max(advised, now, 1)
    for count, claim in ((advised, "whole"), (further, None)):
        if count > now and (claim or count <= _MOST_WORKERS):
            trial = _loader(f"workers_{count}", num_workers=count, persistent_workers=True)
            yield trial.but(obstacle=_STREAM if facts.get("iterable") else None), claim
    if now:
        yield _loader("prefetch", prefetch_factor=_PREFETCH_FACTOR), None


def _micro_steps(facts: Facts) -> Answers:
    count = facts["micro_batches"]
    line = f"with model.no_sync(): ...  # around the first {count - 1} of {count} micro-batches"
    yield Trial(name="no_sync", lines=[line], changes={"accumulation": count}), "whole"


def _communication(facts: Facts) -> Answers:
    if facts["framework"] == "ddp":
        if size := facts.get("bucket_mb"):
            yield _ddp(f"bucket_{size:g}mb", bucket_cap_mb=size), "part"
        if facts.get("find_unused_parameters"):
            yield _ddp("all_parameters_used", find_unused_parameters=False), "part"
    elif facts["framework"] == "horovod":
        now = _HOROVOD_DEFAULTS | facts["variables_now"]
        for name, (variable, value) in _HOROVOD_SETTINGS.items():
            if now[variable] != value:
                yield _tuning(name, {variable: value}), "part"


def _poor_overlap(facts: Facts) -> Answers:
    yield from _communication(facts)
    if facts["framework"] == "ddp":
        yield _ddp("static_graph", static_graph=True), "part"


def _exposed_communication(facts: Facts) -> Answers:
    yield from _communication(facts)
    lines = {
        "ddp": "model.register_comm_hook(None, default_hooks.fp16_compress_hook)",
        "horovod": "hvd.DistributedOptimizer(..., compression=hvd.Compression.fp16)",
    }
    if line := lines.get(facts["framework"]):
        yield _switch("compress", line, numerics=True), "part"


def _nccl_leftovers(facts: Facts) -> Answers:
    names = [typed.partition("=")[0] for typed in facts["variables"]]
    yield _tuning("nccl_defaults", dict.fromkeys(names)), "whole"


def _threads(facts: Facts) -> Answers:
    count = facts["threads"]
    trial = _tuning(f"threads_{count}", {"OMP_NUM_THREADS": str(count)})
    line = f"torch.set_num_threads({count})  # where the script calls it"
    yield trial.but(lines=[*trial.lines, line], changes=trial.changes | {"threads": count}), "whole"


def _binding(facts: Facts) -> Answers:
    ranks = facts["ranks_per_node"]
    lines = [
        f"cores = sorted(os.sched_getaffinity(0)); n = len(cores) // {ranks}  # at the start",
        "os.sched_setaffinity(0, cores[local_rank * n : (local_rank + 1) * n])",
    ]
    yield Trial(name="bind", lines=lines, changes={"bind": ranks}), "part"


def _mixed_precision(facts: Facts) -> Answers:
    half = facts.get("half", "bfloat16")
    line = f"with torch.autocast(device.type, torch.{half}): ...  # around the model's call"
    scaled = ["scaler = torch.amp.GradScaler()  # not in the trial, but float16 needs it"]
    trial = _switch("autocast", line, half, numerics=True)
    yield trial.but(lines=[line, *(scaled if half == "float16" else [])]), "whole"


def _tensor_cores(facts: Facts) -> Answers:
    yield from _mixed_precision(facts)
    if facts.get("half") != "float16":  # GPUs without bfloat16 have no TF32 either.
        yield _switch("tf32", 'torch.set_float32_matmul_precision("high")', numerics=True), "part"


_GC_LINE = f"gc.collect(); gc.freeze(); gc.set_threshold({_GC_THRESHOLD:_})  # after the first step"
_NO_ANOMALY_LINE = "torch.autograd.set_detect_anomaly(False)  # wherever it is switched on"
_FUSED_LINE = "torch.optim.AdamW(..., fused=True)  # or Adam or SGD, whichever you use"
# Compiling changes more than any one finding is about, so none of their savings predicts it.
_COMPILE = _switch("compile", "model.compile()", "default", numerics=True)
_CUDA_GRAPHS = _switch("compile", 'model.compile(mode="reduce-overhead")', "reduce-overhead", True)
_SEGMENTS = _tuning("expandable_segments", {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})

_ANSWERS: dict[str, Callable[[Facts], Answers]] = {
    "slow_input": _slow_input,
    "slow_input_on_some": _slow_input,
    "loader_restarts": _always(_loader("persistent_workers", persistent_workers=True)),
    "pageable_copies": _always(_loader("pin_memory", pin_memory=True), "part"),
    "garbage_collection": _always(_switch("gc", _GC_LINE, _GC_THRESHOLD)),
    "sync_every_micro_step": _micro_steps,
    "exposed_communication": _exposed_communication,
    "small_messages": _communication,
    "poor_overlap": _poor_overlap,
    "nccl_leftovers": _nccl_leftovers,
    "too_many_threads": _threads,
    "shared_cores": _binding,
    "descheduled": _binding,
    "anomaly_detection": _always(_switch("no_anomaly_detection", _NO_ANOMALY_LINE)),
    "no_tensor_cores": _tensor_cores,
    "no_mixed_precision": _mixed_precision,
    "allocator_stalls": _always(_SEGMENTS, "part"),
    "launch_bound": _always(_CUDA_GRAPHS.but(name="cuda_graphs"), None),
    **dict.fromkeys(
        ("small_operators", "unfused_chains", "tensor_copies"), _always(_COMPILE, None)
    ),
    "unfused_optimizer": _always(_switch("fused_optimizer", _FUSED_LINE, numerics=True)),
}
