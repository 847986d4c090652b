"""Runs in a Python that has Triton, and prints what it finds as JSON."""

import json
import sys
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpreterBuilder

from rankscope._base.aten.tiles import GpuTile
from rankscope._pipeline.trials.fusion.search import gpu_code, handover
from rankscope._pipeline.trials.fusion.search.race import Race
from tests.fusion.products import CASES, check, last, problem_of, r

TARGETS = [GPUTarget("cuda", 80, 32), GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)]


def race_of(folder, *case):
    problem = problem_of(folder, *case)
    return Race(problem, gpu_code, gpu_code.product_of(problem), folder)


def widening(dot):
    """The interpreter holds BF16 as integers, which its `dot` would multiply as such."""

    def widened(builder, *given):
        sides = (builder.create_fp_ext(side, triton.language.float32) for side in given[:2])
        return dot(builder, *sides, *given[2:])

    return widened


def interpret(folder):
    InterpreterBuilder.create_dot = widening(InterpreterBuilder.create_dot)
    found = {}
    for name, case in CASES.items():
        race = race_of(folder, *case)
        try:
            for tile in (GpuTile(16, 16, 16, 4, 2), GpuTile(64, 32, 32, 8, 3)):
                check(
                    handover.load(race.module_text(tile), folder / f"{name}{tile.rows}.py"), *case
                )
            found[name] = "right"
        except Exception as error:
            found[name] = repr(error)
    race = race_of(folder, *CASES["linear"])
    found["entered"] = race.enter([GpuTile(24, 16, 16, 4, 2), GpuTile(32, 32, 32, 4, 2)])
    return found | {"dropped": list(race.dropped.values())}


def compile_for_gpus(folder):
    """Compile a convolution in BF16 down to machine code, which takes no GPU."""
    inputs = (last(2, 64, 14, 14).bfloat16(), last(64, 64, 3, 3).bfloat16(), r(64).bfloat16())
    race = race_of(folder, lambda *given: torch.conv2d(*given, padding=1).relu(), *inputs)
    fused = handover.load(race.module_text(GpuTile(128, 64, 32, 4, 3)), folder / "built.py").fused
    types = dict(zip(fused.arg_names, ["*bf16"] * 4 + ["constexpr"] * 3, strict=True))
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(4)}
    source = triton.compiler.ASTSource(
        fused, types, {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32}, aligned
    )
    found = {}
    for target in TARGETS:
        stages = 3 if target.backend == "cuda" else 2
        built = triton.compile(source, target, {"num_warps": 4, "num_stages": stages})
        found[target.arch] = built.metadata.shared, built.asm.get("ptx") or built.asm["amdgcn"]
    return found


with torch.no_grad():
    task = interpret if triton.knobs.runtime.interpret else compile_for_gpus
    print(json.dumps(task(Path(sys.argv[1]))))
