"""Writes a kernel as a module that needs only PyTorch, and falls back where it does not apply."""

import hashlib
import importlib.util
import re
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import torch

from rankscope._base.aten.tiles import Tile
from rankscope._pipeline.trials.fusion.search.problem import Problem

BEGINNING = '"""A kernel from `rankscope fuse --search`'
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["tuple"] = tuple
_MOST_NAMED = 3
# What a module asks of the machine when it is imported, and of PyTorch's settings at each call.
_MACHINES = {
    "cpu": "(str(torch.__version__), torch.backends.cpu.get_cpu_capability())",
    "cuda": "torch.cuda.get_device_name()",
}
_THREADS = ("the number of threads", "torch.get_num_threads()")
# Once a script has used `fp32_precision`, to read `allow_tf32` may be an error.
_TF32 = (
    '({new}.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") '
    "else {old}.allow_tf32)"
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.py.j2").render(values)


def name_of(problem: Problem) -> str:
    """Name a module after all that it computes, so that no other kernel ever replaces it."""
    operators = "_".join(link.op.name.strip("_") for link in problem.chain.links[:_MOST_NAMED])
    what = repr((_eager(problem), _layouts(problem), problem.device))
    return f"{operators}_{hashlib.sha256(what.encode()).hexdigest()[:6]}"


def module_text(problem: Problem, code: str, tile: Tile, sizes: tuple[int, ...], about: str) -> str:
    setting_name, ask_setting = _setting(problem)
    ask_machine = _MACHINES[problem.device]
    return render(
        "kernel",
        problem=problem,
        title=", ".join(link.op.name for link in problem.chain.links),
        about=textwrap.fill(about.replace("\\", "/").replace('"', "'"), 100),
        tensors=[
            *map(_described, problem.names, problem.inputs),
            *(_described("returns", result) for result in problem.expected),
        ],
        layouts=_layouts(problem),
        eager=_eager(problem),
        code=code.strip(),
        tile=tile,
        sizes=sizes,
        setting_name=setting_name,
        ask_setting=ask_setting,
        ask_machine=ask_machine,
        setting=repr(eval(ask_setting, {"torch": torch})),
        machine=repr(eval(ask_machine, {"torch": torch})),
    )


def load(text: str, path: Path) -> ModuleType:
    """Import a module as its user will. It must be a file, from which Triton reads the source."""
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if module.failure:
        raise RuntimeError(module.failure)
    return module


def _setting(problem: Problem) -> tuple[str, str]:
    if problem.device == "cpu":
        return _THREADS
    if problem.left.dtype != torch.float32:
        return "nothing", "None"
    old = "torch.backends.cudnn" if problem.window else "torch.backends.cuda.matmul"
    return "TF32", _TF32.format(old=old, new=f"{old}.conv" if problem.window else old)


def _eager(problem: Problem) -> str:
    code = problem.rebuilt.function.code.strip().replace("def forward(self, ", "def eager(")
    code = re.sub(r"\binput_(\d+)\b", lambda found: problem.names[int(found[1])], code)
    code = re.sub(r";  [\w =]+ = None$", "", code, flags=re.M)
    return re.sub(r"return \((\w+),\)$", r"return \1", code)


def _layouts(problem: Problem) -> list[tuple[str, object]]:
    return [
        (name, (x.dtype, tuple(x.shape), x.stride()) if torch.is_tensor(x) else None)
        for name, x in zip(problem.names, problem.inputs, strict=True)
    ]


def _described(name: str, value: Any) -> str:
    if not torch.is_tensor(value):
        return f"{name}: a Python number, whose value the trace lacks"
    is_turned = value.ndim > 1 and not value.is_contiguous() and value.mT.is_contiguous()
    hint = ", as weight.t() has" if is_turned and name == "right" and value.ndim == 2 else ""
    return f"{name}: {value.dtype} {list(value.shape)} with strides {list(value.stride())}{hint}"
