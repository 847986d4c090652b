"""Act when the user's program imports a module or calls a function, without doing so ourselves."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

Action = Callable[[Any], None]


def after_import(actions: dict[str, Action]) -> None:
    loaded = [name for name in actions if name in sys.modules]
    sys.meta_path.insert(0, _Finder({k: v for k, v in actions.items() if k not in loaded}))
    for name in loaded:
        actions[name](sys.modules[name])


def call_before(owner: Any, name: str, action: Callable[..., None]) -> None:
    """Call `action` before a function, with its arguments. Its errors never reach the program."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):
            action(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


class _Finder:
    def __init__(self, actions: dict[str, Action]) -> None:
        self._actions = actions
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        # Other import hooks also ask every finder, this one included.
        if name not in self._actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec.loader, self._actions)
            spec.loader = loader
        return spec


class _Loader:
    def __init__(self, loader: Any, actions: dict[str, Action]) -> None:
        self._loader = loader
        self._actions = actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if name in self._actions:
            self._actions.pop(name)(module)
