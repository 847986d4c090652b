"""The parts of the GPU test. Each uses rankscope as a user does, through its commands."""

import json
import os
import re
import sys
from functools import partial
from itertools import pairwise
from statistics import median, quantiles

import kit
from bench import PLANTED, Skipped

LAYERS = PLANTED.with_name("layers.py")
CAUSES = {
    "tiny_kernels": "host_overhead",
    "slow_loader": "input_pipeline",
    "fp32": "precision",
    "item": "host_sync",
}
CLOCKS_AGREE_WITHIN = 0.1
MOST_SLOWDOWN = 1.1
_BLOCK = 150
"""Steps that are compared before and after the window."""


def fault(name, bench):
    """Find a planted fault, cure it by hand and by `verify`, and compare with the prediction."""
    campaign = bench.run("planted", bench.training(name))
    planted = bench.tables(campaign)
    finding = _judge(bench, planted, CAUSES[name])
    fixed = bench.tables(bench.run("fixed", bench.training(name, "--fixed")))
    before_us, after_us = (tables["runs"][0]["step_us"] for tables in (planted, fixed))
    by_hand = 1 - after_us / before_us
    bench.expect(by_hand > 0, f"cured by hand: {_ms(before_us)} to {_ms(after_us)}, {by_hand:.0%}")
    if finding:
        rules = [row["rule"] for row in fixed["findings"]]
        bench.expect(finding["rule"] not in rules, f"findings once cured: {rules}")
        _compare(bench, finding, by_hand, "by hand")
        if (saving := _verified_saving(bench, campaign, finding)) is not None:
            _compare(bench, finding, saving, "by verify")


def _judge(bench, tables, cause):
    """Check the trace and the order of the findings, and return the first with that cause."""
    steps, causes = tables["steps"], [row["cause"] for row in tables["findings"]]
    bench.check(len(steps) == 5, f"{len(steps)} of 5 steps were profiled")
    devices = {row["device"] for row in tables["idle"]}
    bench.expect(bool(devices), f"GPUs with kernels in the trace: {len(devices)}")
    bench.expect(causes[:1] == [cause], f"{cause} comes first: {causes}")
    return next((row for row in tables["findings"] if row["cause"] == cause), None)


def _verified_saving(bench, campaign, finding):
    """Run the finding's first trial, and return what it saves. None if it needs an edit."""
    asking = ("verify", campaign, "--numerics", "--repeats", bench.rounds, "--only")
    tried = re.search(
        r"^  try +(\S+)", bench.rankscope(*asking, finding["rule"], "--dry-run"), re.M
    )
    if tried is None:
        bench.say(f"verify has no trial for {finding['rule']}")
        return None
    bench.rankscope(*asking, tried[1])
    trial = next(row for row in bench.tables(campaign)["trials"] if row["trial"] == tried[1])
    speedup, said = trial["measured_speedup"], f"{tried[1]}: {trial['verdict']}"
    bench.check(speedup is not None, f"verify measured {tried[1]}. {trial['note'] or ''}")
    if speedup is None:
        return None
    times = f"{_ms(trial['baseline_step_us'])} to {_ms(trial['trial_step_us'])}"
    bench.expect(trial["verdict"] == "confirmed", f"{said}, {times}, {speedup:.2f}x")
    return 1 - 1 / speedup


def _compare(bench, finding, measured, how):
    share, low, high = (finding[f"saving_{name}"] for name in ("share", "low", "high"))
    predicted = "nothing" if share is None else f"{share:.0%} ({low:.0%} to {high:.0%})"
    holds = share is not None and low <= measured <= high
    bench.expect(holds, f"{finding['rule']}: predicted {predicted}, measured {measured:.0%} {how}")


def timing(bench):
    """Compare step times with the wall clock of an uncaptured job whose host runs ahead."""
    ends_s = _step_ends(bench, lambda command: bench.execute(*command), "fp32", 61)
    wall_us = (ends_s[60] - ends_s[30]) / 30 * 1e6
    campaign = bench.run("timed", bench.training("fp32"), window={"warmup": 30, "timed": 30})
    tables = bench.tables(campaign)
    bench.say(f"a step by the wall clock, without rankscope: {_ms(wall_us)}")
    for what, time_us in (
        ("by capture's clock", tables["runs"][0]["step_us"]),
        ("in the trace", median(row["step_us"] for row in tables["steps"])),
        ("of kernels in the trace", median(row["compute_us"] for row in tables["steps"])),
    ):
        bench.expect(abs(time_us / wall_us - 1) < CLOCKS_AGREE_WITHIN, f"{what}: {_ms(time_us)}")
    samples = bench.record(campaign)["context"]["samples"]
    watts = list(filter(None, samples.get("gpu_power_w", [])))
    bench.expect(bool(watts), f"the GPU's power was sampled: {watts} W")
    clocks = list(filter(None, samples.get("gpu_clock_mhz", [])))
    bench.expect(bool(clocks) and "gpu_reasons" in samples, f"so was its clock: {clocks} MHz")
    gpus = bench.record(campaign)["context"].get("gpus") or {}
    bench.expect(len(gpus.get("used", [])) == 1, f"one GPU is used, with its cores: {gpus}")


def slowdown(bench):
    """Time a launch-bound job before and after its window, and with CUPTI left attached."""
    window = {"warmup": 20, "timed": _BLOCK, "stop": False}
    for name, variables in (("detached", {}), ("attached", {"TEARDOWN_CUPTI": "0"})):
        run = partial(bench.run, name, variables=variables, window=window)
        ends_s = _step_ends(bench, run, "tiny_kernels", 3 * _BLOCK)
        steps_us = [(end - start) * 1e6 for start, end in pairwise(ends_s)]
        # The lower quartile, since other parts use the host meanwhile.
        before_us, after_us = (
            quantiles(block)[0] for block in (steps_us[20 : 20 + _BLOCK], steps_us[-_BLOCK:])
        )
        ratio = after_us / before_us
        text = f"CUPTI {name}: {_ms(before_us)} before, {_ms(after_us)} after, {ratio:.2f}x"
        if variables:
            bench.say(text)
        else:
            bench.expect(ratio < MOST_SLOWDOWN, text)


def _step_ends(bench, run, name, steps):
    path = bench.folder / "ends.json"
    path.unlink(missing_ok=True)
    run(bench.training(name, "--steps", steps, "--ends", path))
    return json.loads(path.read_text())


def nsys(bench):
    """Find a fault in a recording of Nsight Systems."""
    if (variables := kit.nsys_variables(bench.folder)) is None:
        raise Skipped("nsys is not installed")
    campaign = bench.run("nsys", bench.training("slow_loader"), variables, profilers="nsys")
    _judge(bench, bench.tables(campaign), "input_pipeline")


def fuse(bench):
    """Fuse the chain of a GELU that is written by hand."""
    campaign = bench.run("chains", bench.training("tiny_kernels"))
    options = ("--top", 1, "--device", bench.device, "--out", "kernels", "--format", "json")
    rows = json.loads(bench.rankscope("fuse", campaign, *options))
    bench.check(bool(rows), f"chains tried: {len(rows)}")
    for row in rows:
        bench.check(
            row["correct"], f"the fused kernel agrees: {row['verdict']}. {row['note'] or ''}"
        )
        predicted, measured = (
            f"{ratio:.2f}x" if (ratio := row[f"{name}_speedup"]) else "nothing"
            for name in ("predicted", "measured")
        )
        bench.expect(row["verdict"] == "gain", f"predicted {predicted}, measured {measured}")


def search(bench):
    """Search for a layer's kernel and a convolution's, and use each in a Python of its own."""
    layers = [sys.executable, LAYERS, bench.device]
    bench.execute(*layers, "trace.json")
    options = ("--top", 2, "--device", bench.device, "--out", "kernels", "--format", "json")
    rows = json.loads(bench.rankscope("fuse", "trace.json", "--search", *options))
    bench.check(len(rows) == 2, f"products searched: {len(rows)}")
    for row in rows:
        name = row["ops"].replace("aten::", "")
        bench.check(row["file"], f"{name}: {row['verdict']}. {row['note'] or ''}")
        if row["file"]:
            bench.say(f"timed {row['timed']} of {row['listed']} tiles, best {row['tile']}")
            bench.say(f"{row['eager_speedup']:.2f}x eager, {row['compiled_speedup']:.2f}x compiled")
            bench.expect("differ" not in (row["note"] or ""), "no tile gave wrong results")
            error = float(bench.execute(*layers, row["file"]))
            bench.check(error < 0.01, f"imported, it differs from the layer by {error:.1e}")


def _recorded(bench, name, command, variables=()):
    """Record a whole job, and return its tables."""
    bench.rankscope("record", "--out", name, "--", *command, variables=variables)
    bench.rankscope("report", name, "--out", f"{name}/report")
    return bench.tables(bench.folder / name)


def _evidence(tables, rule):
    return next((row["evidence"] for row in tables["findings"] if row["rule"] == rule), "")


def leak(bench):
    """Find memory that grows on the GPU, in a job that claims to have been given two."""
    command = bench.training("fp32", "--steps", 300, "--leak-mb", 2)
    tables = _recorded(bench, "leak", command, {"SLURM_GPUS_ON_NODE": "2"})
    kind, said = "GPU" if bench.device == "cuda" else "host", _evidence(tables, "growing_memory")
    is_found = re.search(rf"{kind} memory of rank 0 grows by 2(\.[01]\d?)? MB a step", said)
    bench.expect(bool(is_found), f"the leak: {said}")
    said = _evidence(tables, "idle_gpus")
    bench.check("Slurm gave the job 2 GPUs" in said, f"the idle GPU: {said}")


def shared(bench):
    """Find two ranks on one GPU."""
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*launch, *bench.training("fp32", "--steps", 60, "--backend", "gloo")[1:]]
    said = _evidence(_recorded(bench, "shared", command), "shared_gpus")
    bench.expect(said == "2 ranks run on 1 GPU.", f"ranks that share a GPU: {said}")


def attachments(bench):
    """Judge the clock of a busy GPU, hear NCCL name its network, and run far from the GPU."""
    backend = "nccl" if bench.device == "cuda" else "gloo"
    command = bench.training("fp32", "--seconds", 16, "--backend", backend)
    tables = _recorded(bench, "busy", command, {"NCCL_NET": "Socket"})
    status = next(row["status"] for row in tables["checks"] if row["cause"] == "throttling")
    said = _evidence(tables, "throttling")
    bench.expect(status in ("passed", "found"), f"throttling: {status}. {said}")
    joules = tables["scaling"][0]["gpu_joules_per_step"]
    bench.say(f"energy: {joules} J a step")
    context = bench.record(bench.folder / "busy")["context"]
    if fabric := context.get("fabric"):
        bench.check(fabric["network"] == "Socket", f"NCCL names its network: {fabric}")
    else:
        bench.say("this node has no fast network card")
    near = (context.get("gpus") or {}).get("near_cores")
    if near and (far := sorted(os.sched_getaffinity(0).difference(near))):
        bound = ["taskset", "--cpu-list", ",".join(map(str, far))]
        tables = _recorded(bench, "far", [*bound, *bench.training("fp32", "--steps", 60)])
        bench.check(bool(said := _evidence(tables, "far_cores")), f"far cores: {said}")
    else:
        bench.say("no core is known to be far from the GPU")


def _ms(time_us):
    return f"{time_us / 1000:.2f} ms"


SIDE_BY_SIDE = {
    **{name: partial(fault, name) for name in CAUSES},
    "nsys": nsys,
    "timing": timing,
    "slowdown": slowdown,
    "attachments": attachments,
    "leak": leak,
    "shared": shared,
}
"""Their trainings take turns on the device. The longest come first."""
ALONE = {"fuse": fuse, "search": search}
