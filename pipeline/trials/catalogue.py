"""The trials that answer each rule's finding, or the reason why there are none."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from rankscope._pipeline.campaign.redaction import masked
from rankscope._pipeline.trials.clues import Clues, Suggestion
from rankscope._pipeline.trials.trial import Trial

_MOST_WORKERS = 16
_PREFETCH_FACTOR = 4
_GC_THRESHOLD = 100_000
_MIB = 1 << 20
_BUCKET_SWEEP_MB = (5, 25, 100)
_HOROVOD_DEFAULTS = {"HOROVOD_FUSION_THRESHOLD": str(128 * _MIB), "HOROVOD_CYCLE_TIME": "1"}
_HOROVOD_SETTINGS = {
    "fusion_128mb": ("HOROVOD_FUSION_THRESHOLD", str(128 * _MIB)),
    "fusion_8mb": ("HOROVOD_FUSION_THRESHOLD", str(8 * _MIB)),
    "cycle_1ms": ("HOROVOD_CYCLE_TIME", "1"),
    "cycle_5ms": ("HOROVOD_CYCLE_TIME", "5"),
}

_EDIT = "It needs an edit of the script. `rankscope compare` measures it afterwards."
_RESOURCES = "It needs other resources than the run had. Try it in a new campaign."
_PARAMETER = "It needs another size or setting. If that is a parameter, give it with --try."
_INTERFACE = "Only the site knows the interface. Give it with --env."
_PLUG_IN = "Only the site knows its plug-in for NCCL. Give its variables with --env."
_MORE_TRACES = "It asks for a fuller trace, and changes nothing."
_NO_VARIABLES = "The rule gives no `env` to try."
_STREAM = "Each worker would repeat an iterable dataset that was not written to be shared out."
_NO_GPU = "Pinning needs a GPU, and the rest needs an edit of the script."
_BOUND = "No two ranks share a core, so binding them would change nothing."
_HOOKS_IMPORT = "from torch.distributed.algorithms.ddp_comm_hooks import default_hooks"
_IF_STATIC = "  # only if every step uses the same parameters"

Answers = Iterator[tuple[Trial, str | None]]
"""Each trial with its claim on the finding's saving: `whole`, `part` or None."""


def trials_for(finding: Suggestion, clues: Clues) -> list[Trial]:
    """Return the trials for a finding: at least one, though it may have an obstacle."""
    answers = []
    # A built-in rule has no change where that would not reach the finding's place.
    if finding.rule in TRIED and finding.change:
        answers = list(TRIED[finding.rule](replace(clues, facts=finding.facts)))
    elif finding.env:
        answers = [(with_variables(finding.rule, finding.env), "whole")]
    if not (possible := [(trial, claim) for trial, claim in answers if not trial.obstacle]):
        usual = _EDIT if finding.rule in TRIED else UNTESTED.get(finding.rule, _NO_VARIABLES)
        by_hand = Trial(name=finding.rule, lines=finding.change.splitlines(), changes_numerics=None)
        possible = [(by_hand.but(obstacle=answers[0][0].obstacle if answers else usual), "whole")]
    return [
        trial.but(cause=finding.cause, rule=finding.rule, **_prediction(finding, claim))
        for trial, claim in possible
    ]


def _prediction(finding: Suggestion, claim: str | None) -> dict[str, Any]:
    share = finding.saving_share if claim == "whole" else finding.saving_high
    share = share and share / finding.window_share
    if claim is None or share is None or share >= 1:
        return {}
    basis = finding.basis if claim == "whole" else "bound"
    return {"predicted_speedup": 1 / (1 - share), "basis": basis}


def with_variables(name: str, variables: Mapping[str, str | None]) -> Trial:
    lines = [
        f"unset {key}" if value is None else f"export {key}={shlex.quote(masked(key, value))}"
        for key, value in variables.items()
    ]
    changes = {"variables": dict(variables)}
    return Trial(name=name, lines=lines, changes=changes, changes_numerics=None)


def _call(function: str, arguments: Mapping[str, object]) -> str:
    return f"{function}(..., {', '.join(f'{key}={value}' for key, value in arguments.items())})"


def _loader(name: str, **arguments: object) -> Trial:
    return Trial(name=name, lines=[_call("DataLoader", arguments)], changes={"loader": arguments})


def _ddp(name: str, remark: str = "", **arguments: object) -> Trial:
    line = _call("DistributedDataParallel", arguments) + remark
    return Trial(name=name, lines=[line], changes={"ddp": arguments})


def _switch(name: str, line: str, value: object = True, numerics: bool = False) -> Trial:
    return Trial(name=name, lines=[line], changes={name: value}, changes_numerics=numerics)


def _tuning(name: str, variables: Mapping[str, str | None]) -> Trial:
    return with_variables(name, variables).but(changes_numerics=False)


def _always(trial: Trial, claim: str | None = "whole") -> Callable[[Clues], Answers]:
    return lambda _: iter([(trial, claim)])


def _slow_input(clues: Clues) -> Answers:
    now, advised = clues.facts["current_workers"] or 0, clues.facts["workers"]
    # The best count is found by a sweep: see the sources of the rule.
    for count, claim in ((advised, "whole"), (2 * advised, None)):
        if claim or count <= _MOST_WORKERS:
            trial = _loader(f"workers_{count}", num_workers=count, persistent_workers=True)
            yield trial.but(obstacle=_STREAM if clues.facts["iterable"] else None), claim
    if now:
        yield _loader("prefetch", prefetch_factor=_PREFETCH_FACTOR), None


def _pinning(clues: Clues) -> Answers:
    if not (clues.setup.loader and clues.setup.loader.pin_memory):
        trial = _loader("pin_memory", pin_memory=True)
        yield trial.but(obstacle=None if clues.setup.device_name else _NO_GPU), "part"


def _micro_steps(clues: Clues) -> Answers:
    count = clues.facts["micro_batches"]
    line = "with model.no_sync(): ...  # around forward and backward, unless an update follows"
    if clues.setup.ddp:
        yield Trial(name="no_sync", lines=[line], changes={"accumulation": count}), "whole"


def _buckets(clues: Clues, *sizes_mb: float) -> Answers:
    for size in sizes_mb:
        if clues.setup.ddp and clues.setup.ddp.bucket_bytes != size * _MIB:
            yield _ddp(f"bucket_{size:g}mb", bucket_cap_mb=size), "part"


def _fixed_graph(clues: Clues) -> Answers:
    if ddp := clues.setup.ddp:
        if ddp.find_unused_parameters:
            yield _ddp("all_parameters_used", _IF_STATIC, find_unused_parameters=False), "part"
        yield _ddp("static_graph", _IF_STATIC, static_graph=True), "part"


def _small_messages(clues: Clues) -> Answers:
    """Try larger buckets, unless the messages are the script's own."""
    size_mb = clues.facts["bucket_mb"]
    is_ddps = clues.facts.get("issuer") in (None, "ddp_buckets")
    if is_ddps and clues.setup.ddp and clues.setup.ddp.bucket_bytes < size_mb * _MIB:
        yield from _buckets(clues, size_mb)


def _no_anomaly_detection(clues: Clues) -> Answers:
    yield _switch("no_anomaly_detection", clues.facts["switch_off"]), "whole"


def _poor_overlap(clues: Clues) -> Answers:
    yield from _buckets(clues, clues.facts["bucket_mb"])
    yield from _fixed_graph(clues)


def _exposed_communication(clues: Clues) -> Answers:
    if clues.facts["framework"] == "horovod":
        line = "hvd.DistributedOptimizer(..., compression=hvd.Compression.fp16)"
        yield _switch("compress", line, numerics=True), "part"
        now = _HOROVOD_DEFAULTS | clues.setup.environment
        for name, (variable, value) in _HOROVOD_SETTINGS.items():
            if now[variable] != value:
                yield _tuning(name, {variable: value}), "part"
    elif clues.setup.ddp:
        if not clues.setup.ddp.has_hook:
            line = "model.register_comm_hook(None, default_hooks.fp16_compress_hook)"
            yield _switch("compress", line, numerics=True).but(lines=[_HOOKS_IMPORT, line]), "part"
        yield from _buckets(clues, *_BUCKET_SWEEP_MB)
        yield from _fixed_graph(clues)


def _nccl_leftovers(clues: Clues) -> Answers:
    yield _tuning("nccl_defaults", dict.fromkeys(clues.facts["variables"])), "whole"


def _any_network(clues: Clues) -> Answers:
    trial = _tuning("nccl_network", dict.fromkeys(clues.facts["variables"]))
    yield trial.but(obstacle=None if trial.variables else _PLUG_IN), "whole"


def _threads(clues: Clues) -> Answers:
    count = clues.facts["threads"]
    line = f"torch.set_num_threads({count})  # in place of any other such call"
    yield _switch("threads", line, count).but(name=f"threads_{count}"), "whole"


def _binding(clues: Clues) -> Answers:
    ranks = clues.ranks_per_node
    lines = [
        'siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"',
        'core = lambda cpu: int(re.split("[,-]", Path(siblings.format(cpu)).read_text())[0])',
        "cpus = os.sched_getaffinity(0)  # at the start",
        f"core = core if len(set(map(core, cpus))) >= {ranks} else int",
        f"cores = sorted(set(map(core, cpus))); n = len(cores) // {ranks}",
        "own = cores[local_rank * n : (local_rank + 1) * n]",
        "os.sched_setaffinity(0, [cpu for cpu in cpus if core(cpu) in own])  # and nowhere else",
    ]
    trial = Trial(name="bind", lines=lines, changes={"bind": ranks})
    yield trial.but(obstacle=None if clues.shares_cores else _BOUND), "part"


def _mixed_precision(clues: Clues) -> Answers:
    half = clues.facts["half"]
    line = f"with torch.autocast(device.type, torch.{half}): ...  # around the model's call"
    scaled = ["scaler = torch.amp.GradScaler()  # not in the trial, but float16 needs it"]
    trial = _switch("autocast", line, half, numerics=True)
    yield trial.but(lines=[line, *(scaled if half == "float16" else [])]), "whole"


def _tensor_cores(clues: Clues) -> Answers:
    yield from _mixed_precision(clues)
    if clues.facts["half"] != "float16":  # GPUs without bfloat16 have no TF32 either.
        yield _switch("tf32", 'torch.set_float32_matmul_precision("high")', numerics=True), "part"


_GC_LINE = f"gc.collect(); gc.freeze(); gc.set_threshold({_GC_THRESHOLD:_})  # after the first step"
_FUSED_LINE = "torch.optim.AdamW(..., fused=True)  # or Adam or SGD, whichever you use"
# Compiling changes more than any one finding is about, so none of their savings predicts it.
_COMPILE = _switch("compile", "model = torch.compile(model)", "default", numerics=True)
_GRAPHS_LINE = 'model = torch.compile(model, mode="reduce-overhead")'
_CUDA_GRAPHS = _switch("compile", _GRAPHS_LINE, "reduce-overhead", True)
_DYNAMIC = _switch("dynamic_shapes", "torch.compile(..., dynamic=True)", numerics=True)
_NEAR_LINE = "os.sched_setaffinity(0, cores)  # those in the GPU's local_cpulist, or use --cpu-bind"
_NEAR_CORES = _switch("near_cores", _NEAR_LINE)
_SEGMENTS = _tuning("expandable_segments", {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})

TRIED: dict[str, Callable[[Clues], Answers]] = {
    "slow_input": _slow_input,
    "slow_input_on_some": _slow_input,
    "slow_reads": _slow_input,
    "loader_restarts": _always(_loader("persistent_workers", persistent_workers=True)),
    "slow_handover": _pinning,
    "pageable_copies": _pinning,
    "garbage_collection": _always(_switch("gc", _GC_LINE, _GC_THRESHOLD)),
    "sync_every_micro_step": _micro_steps,
    "exposed_communication": _exposed_communication,
    "buffer_broadcast": _always(_ddp("own_buffers", broadcast_buffers=False)),
    "small_messages": _small_messages,
    "poor_overlap": _poor_overlap,
    "nccl_leftovers": _nccl_leftovers,
    "network_fallback": _any_network,
    "far_cores": _always(_NEAR_CORES),
    "recompilation": _always(_DYNAMIC, None),
    "too_many_threads": _threads,
    "shared_cores": _binding,
    "descheduled": _binding,
    "anomaly_detection": _no_anomaly_detection,
    "no_tensor_cores": _tensor_cores,
    "no_mixed_precision": _mixed_precision,
    "allocator_stalls": _always(_SEGMENTS, "part"),
    "launch_bound": _always(_CUDA_GRAPHS.but(name="cuda_graphs"), None),
    **dict.fromkeys(
        ("small_operators", "unfused_chains", "tensor_copies"), _always(_COMPILE, None)
    ),
    "unfused_optimizer": _always(_switch("fused_optimizer", _FUSED_LINE, numerics=True)),
}

UNTESTED = {
    **dict.fromkeys((f"collectives_in_{part}" for part in ("layer", "metric", "loop")), _EDIT),
    **dict.fromkeys(("extra_work", "extra_chains", "extra_copies", "busy_thread"), _EDIT),
    **dict.fromkeys(("costly_function", "costly_backward", "recomputation"), _EDIT),
    **dict.fromkeys(("checkpoint_in_loop", "slow_rank", "uneven_steps", "gloo_on_gpus"), _EDIT),
    **dict.fromkeys(("uneven_work", "pipeline_imbalance", "pipeline_bubble"), _EDIT),
    **dict.fromkeys(("python_in_loop", "slow_host_operator", "blocked_in_loop"), _EDIT),
    **dict.fromkeys(("barriers_in_loop", "slow_feed", "outside_autocast"), _EDIT),
    **dict.fromkeys(
        ("host_sync", "exposed_copies", "layout_conversions", "double_precision"), _EDIT
    ),
    **dict.fromkeys(("loader_lacks_cores", "slow_node", "slow_link", "model_traffic"), _RESOURCES),
    **dict.fromkeys(("out_of_memory", "poor_scaling"), _RESOURCES),
    **dict.fromkeys(("memory_nearly_full", "underfilled_waves", "misaligned_gemm"), _PARAMETER),
    **dict.fromkeys(("hung_rank", "mismatched_collective", "hung_job"), _EDIT),
    **dict.fromkeys(("frequent_evaluation", "evaluation_on_one_rank"), _EDIT),
    **dict.fromkeys(("slow_startup", "growing_startup", "delegate_fallback"), _EDIT),
    **dict.fromkeys(("sudden_slowdown", "gradual_slowdown", "stalls", "growing_memory"), _EDIT),
    **dict.fromkeys(("graph_breaks", "duplicate_data"), _EDIT),
    **dict.fromkeys(("idle_gpus", "throttling"), _RESOURCES),
    "shared_gpus": _EDIT,
    "hung_device": _RESOURCES,
    **dict.fromkeys(("tensor_across_nodes", "exposed_gathers", "sharded_too_wide"), _EDIT),
    "network_below_rate": _INTERFACE,
    "time_in_collectives": _MORE_TRACES,
}
