"""Tells the rollouts of reinforcement learning from an evaluation, by the names in their code.

Both call a model without gradients, again and again, and then the training goes on.
"""

from __future__ import annotations

import functools
import re
import sys
from types import CodeType
from typing import Any

from .stacks import is_installed

_EVALUATES = re.compile(r"(?<![a-z])(eval(uat|_|$)|val(idat|_|$)|test)")
_TELLING = {"reward", "rew", "advantage", "rollout", "logprob", "logp"}
_USUAL = {
    *("action", "obs", "observation", "env", "policy", "episode", "trajectory", "actor", "critic"),
    *("replay", "categorical", "multinomial"),
}


def is_rollout() -> bool:
    """Return whether the user's code that is calling a model collects experience."""
    words: set[str] = set()
    frame: Any = sys._getframe(1)
    while frame:
        if not is_installed(frame.f_code.co_filename):
            if _EVALUATES.search(frame.f_code.co_name):
                return False
            words |= _words(frame.f_code)
        frame = frame.f_back
    return len(words) > 1 and not words.isdisjoint(_TELLING)


@functools.lru_cache(maxsize=256)
def _words(code: CodeType) -> set[str]:
    names = " ".join([code.co_name, *code.co_names, *code.co_varnames, *code.co_cellvars]).lower()
    found = re.findall("[a-z]+", names.replace("log_prob", "logprob"))
    return {form for word in found for form in (word, word.removesuffix("s"))} & (_TELLING | _USUAL)
