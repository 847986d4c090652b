"""What the main script's own names suggest, before it has shown what it does.

Where in doubt, a hint costs a trace, and the record says how to get it.
"""

from __future__ import annotations

import functools
import sys
import tokenize
from pathlib import Path

_OPTIMIZER_NAMES = {"optim", "optimizer", "Trainer", "deepspeed"}
_MODEL_NAMES = {
    "nn",
    "model",
    "net",
    "train",
    "fit",
    "transformers",
    "timm",
    "torchvision",
    *_OPTIMIZER_NAMES,
}


def expects_optimizer() -> bool:
    """Such a script may evaluate for a long time before it trains."""
    return bool(_names() & _OPTIMIZER_NAMES)


def looks_stepless() -> bool:
    """A profiler cannot be started in hindsight, nor on every job, as CUPTI slows it for good."""
    names = _names()
    if "torch" not in names or names & _MODEL_NAMES:
        return False
    # The model may be in a module beside the script.
    main = Path(sys.modules["__main__"].__file__ or "").resolve()
    named = (path for path in main.parent.iterdir() if path.stem in names and path != main)
    return not any(map(_is_code, named))


def starts_processes() -> bool:
    return "multiprocessing" in _names()


def _is_code(path: Path) -> bool:
    return path.suffix == ".py" or (not path.suffix and any(path.glob("*.py")))


@functools.cache
def _names() -> frozenset[str]:
    file = getattr(sys.modules["__main__"], "__file__", None) or ""
    if not file.endswith(".py") or "site-packages" in file or not Path(file).is_file():
        return frozenset()
    try:
        with tokenize.open(file) as source:
            tokens = list(tokenize.generate_tokens(source.readline))
    except (OSError, SyntaxError, UnicodeError, tokenize.TokenError):
        return frozenset()
    return frozenset(token.string for token in tokens if token.type == tokenize.NAME)
