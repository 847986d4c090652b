"""A Python call as the words of a command, such as `train width=64 args.lr=0.1`."""

from __future__ import annotations

import enum
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

_PLAIN = (str, int, float, type(None), os.PathLike, enum.Enum)
_DEEPEST = 4
_MOST_ITEMS = 200


def of_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    while isinstance(function, functools.partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    given = {**{f"arg{at}": value for at, value in enumerate(args)}, **kwargs}
    with suppress(TypeError, ValueError):
        given = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    name = getattr(function, "__name__", type(function).__name__)
    values = {**_state_of(function), **given}
    return [name, *(word for key, value in values.items() for word in _words(key, value, 0))]


def _state_of(function: Any) -> dict[str, Any]:
    """Return what was pickled with a function: an object's attributes, or the variables it uses."""
    if not inspect.isfunction(function):
        return dict(getattr(getattr(function, "__self__", function), "__dict__", {}))
    # A function of the submitting script comes with just those globals that it or its like need.
    used = function.__globals__ if function.__module__ == "__main__" else {}
    own = {name: value for name, value in used.items() if not name.startswith("__")}
    defaults = {f"default{at}": value for at, value in enumerate(function.__defaults__ or ())}
    return {**own, **inspect.getclosurevars(function).nonlocals, **defaults}


def _words(name: str, value: Any, depth: int) -> Iterator[str]:
    if inspect.ismodule(value):
        return
    if isinstance(value, _PLAIN):
        yield f"{name}={value}"
    elif inspect.isroutine(value) or inspect.isclass(value):
        yield f"{name}={value.__name__}"
    elif (items := _items(value)) is not None and len(items) <= _MOST_ITEMS and depth < _DEEPEST:
        for key, item in items.items():
            yield from _words(f"{name}.{key}", item, depth + 1)
    else:
        yield f"{name}=object:{_digest(value)}"


def _items(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if isinstance(value, (set, frozenset)):
        return dict(enumerate(sorted(map(str, value))))
    return getattr(value, "__dict__", None) or None


def _digest(value: Any) -> str:
    """Hash a value's pickle. submitit has just unpickled it, so its pickler is loaded."""
    digest = hashlib.sha256()
    try:
        sys.modules["cloudpickle"].dump(value, SimpleNamespace(write=digest.update))
    except Exception:
        return os.urandom(8).hex()  # Nothing shows that any other job had the same.
    return digest.hexdigest()[:16]
