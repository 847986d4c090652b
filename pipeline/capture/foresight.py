"""Which pauses a training has yet to make, by its trainer's settings or the code of its loop."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple, cast

from .stacks import is_installed

_PAUSES = {
    "evaluation": re.compile(
        r"no_grad|inference_mode|(.*_)?(eval|evaluat\w+|validat\w+)(_.*)?|(run_|do_)?(val|test)"
    ),
    "checkpoint": re.compile(r"_?save|save_(model|state|pretrained|file)|\w*(_checkpoint|ckpt)\w*"),
}
_IN_ANY_STEP = ("no_grad", "inference_mode")
"""Unless a condition guards them, these update a teacher or an average."""
_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.Module, ast.FunctionDef)
_DEPTH = 3


class Foresight(NamedTuple):
    trainer: str | None
    """`lightning` or `transformers`."""
    periods: dict[str, float | None]
    """Each kind of pause that will recur, with its steps if a trainer states them."""


def foresee() -> Foresight:
    """Call it between two steps, on the thread that takes them."""
    frames, frame = [], sys._getframe().f_back
    while frame:
        frames.append(frame)
        frame = frame.f_back
    for frame in frames:
        for ending, (name, read) in _TRAINERS.items():
            if frame.f_code.co_filename.endswith(ending):
                with suppress(Exception):  # Its attributes may be others in another version.
                    steps, periods = read(frame.f_locals["self"])
                    return Foresight(name, {k: p for k, p in periods.items() if 0 < p < steps})
    names: set[str] = set()
    with suppress(Exception):  # The source may be gone, or have been edited.
        names.update(_called([f for f in frames if not is_installed(f.f_code.co_filename)]))
    found = (kind for kind, pattern in _PAUSES.items() if any(map(pattern.fullmatch, names)))
    return Foresight(None, dict.fromkeys(found))


def _of_lightning(trainer: Any) -> tuple[float, dict[str, float]]:
    per_step = trainer.accumulate_grad_batches
    epoch = trainer.num_training_batches / per_step
    evaluation = 0.0
    if trainer.enable_validation and trainer.val_check_batch:
        evaluation = trainer.val_check_batch / per_step
        if evaluation >= epoch:
            evaluation *= trainer.check_val_every_n_epoch or 1
    saves = [
        # By default, it saves after each validation.
        keeper._every_n_train_steps or keeper._every_n_epochs * (evaluation or epoch)
        for keeper in trainer.checkpoint_callbacks
    ]
    limits = (trainer.max_steps, (trainer.max_epochs or 0) * epoch)
    steps = min((limit for limit in limits if limit > 0), default=float("inf"))
    return steps, {"evaluation": evaluation, "checkpoint": min(filter(None, saves), default=0)}


def _of_transformers(trainer: Any) -> tuple[float, dict[str, float]]:
    state, settings = trainer.state, trainer.args
    epoch = state.max_steps / state.num_train_epochs
    if settings.max_steps > 0 and state.epoch and state.global_step:
        epoch = state.global_step / state.epoch
    evaluation = {"steps": state.eval_steps, "epoch": epoch}.get(settings.eval_strategy.value, 0)
    checkpoint = {"steps": state.save_steps, "epoch": epoch}.get(settings.save_strategy.value, 0)
    return state.max_steps, {"evaluation": evaluation, "checkpoint": checkpoint}


_TRAINERS = {
    "lightning/pytorch/trainer/trainer.py": ("lightning", _of_lightning),
    "pytorch_lightning/trainer/trainer.py": ("lightning", _of_lightning),
    "transformers/trainer.py": ("transformers", _of_transformers),
}


def _called(frames: list[Any]) -> Iterator[str]:
    """Yield what the loops around this step call. The frames run from the inside out."""
    places = [(frame, *_around(frame)) for frame in frames]
    while places and not places[-1][2]:
        places.pop()
    is_innermost = True
    for frame, scope, loops in places:
        each_step = _unguarded(loops[-1] if loops else scope) if is_innermost else set()
        is_innermost = is_innermost and not loops
        for node in ast.walk(loops[0] if frame is places[-1][0] else scope):
            if isinstance(node, ast.Call):
                name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
                names = {name, *_names_in(_function(frame, node.func), _DEPTH)}
                yield from names.difference(_IN_ANY_STEP if node in each_step else ())


def _around(frame: Any) -> tuple[Any, list[Any]]:
    """Return the function or module that a frame runs, and its loops around the frame's line."""
    scope: Any = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    loops: list[Any] = []
    for node in ast.walk(scope):
        first, last = getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)
        if first <= frame.f_lineno <= last:
            if isinstance(node, _SCOPES):
                scope, loops = node, []
            elif isinstance(node, _LOOPS):
                loops.append(node)
    return scope, loops


def _unguarded(body: ast.AST) -> set[ast.AST]:
    guards = (node for node in ast.walk(body) if isinstance(node, ast.If))
    return set(ast.walk(body)).difference(*map(ast.walk, guards))


def _function(frame: Any, callee: ast.expr) -> Any:
    """Return the function `name` or the method `self.name`, without running any code."""
    # Before Python 3.13, `f_locals` leaves a copy on the frame, which would keep its tensors alive.
    if isinstance(callee, ast.Name):
        return frame.f_globals.get(callee.id)
    if isinstance(callee, ast.Attribute) and isinstance(callee.value, ast.Name):
        owner = _function(frame, callee.value)
        kind = _class_of(frame) if callee.value.id == "self" else type(owner)
        spaces = [vars(owner)] if kind is type(sys) else map(vars, kind.__mro__)
        return next((space[callee.attr] for space in spaces if callee.attr in space), None)
    return None


def _class_of(frame: Any) -> type:
    """Return the class of the frame's module that has the frame's function as a method."""
    classes = [value for value in frame.f_globals.values() if issubclass(type(value), type)]
    for kind in classes:
        method = vars(kind).get(frame.f_code.co_name)
        if type(method) is FunctionType and method.__code__ is frame.f_code:
            return cast(type, kind)
    return object


def _names_in(function: Any, depth: int) -> Iterator[str]:
    """Yield the names that a function of the user's uses, and those of the ones that it calls."""
    if not (depth and type(function) is FunctionType):
        return
    code: CodeType = function.__code__
    if code.co_filename.endswith("torch/utils/_contextlib.py"):
        yield "no_grad"  # as a decorator
    elif not is_installed(code.co_filename):
        for name in code.co_names:
            # Attributes such as `eval_every` or `val` are no calls.
            is_function = type(own := function.__globals__.get(name)) is FunctionType
            if is_function or name in (*_IN_ANY_STEP, "eval", "save"):
                yield name
            yield from _names_in(own, depth - 1)
    yield from _names_in(vars(function).get("__wrapped__"), depth)
