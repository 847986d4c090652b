"""Tells rankscope's options from those of the command that it starts."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from rankscope.errors import RankscopeError

_SIZES_ELSEWHERE = ("--gpus", "--nproc", "--nproc-per-node", "--world-size", "-n", "-np")


class TakesCommand(TyperCommand):
    """Asks for `--` where the parser would silently take a script's `--out` for rankscope's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # The shell's completion parses half-typed lines.
            takes_value = {
                name: not getattr(parameter, "is_flag", False)
                for parameter in self.get_params(ctx)
                for name in parameter.opts
            }
            _check(str(self.name), args, takes_value)
        return super().parse_args(ctx, args)


def _check(name: str, words: list[str], takes_value: Mapping[str, bool]) -> None:
    start = 0
    while start < len(words) and words[start].startswith("-"):
        option, equals, _ = words[start].partition("=")
        if option.replace("_", "-") in _SIZES_ELSEWHERE and "--ranks" in takes_value:
            raise RankscopeError(f"there is no {option}. Give the sizes as in --ranks 1,2.")
        if option not in takes_value:
            return
        start += 2 if takes_value[option] and not equals else 1
    own, rest = words[:start], words[start:]
    if own and rest and re.fullmatch(r"[\d,]+", rest[0]):
        raise RankscopeError(
            f"`{rest[0]}` belongs to no option. Write a list with commas and no spaces, as in 1,2."
        )
    options = [word for word in rest if word.startswith("-")]
    if options and "--" not in rest and _is_command(rest, takes_value):
        line = shlex.join(["rankscope", name, *own, "--", *rest])
        raise RankscopeError(
            f"{options[0]} could be meant for rankscope or for `{rest[0]}`. Put rankscope's "
            f"options first, then `--`, then the command:\n  {line}"
        )


def _is_command(words: list[str], takes_value: Mapping[str, bool]) -> bool:
    """Return whether the words are a command. Our options may follow a file or batch script."""
    if words[0].endswith((".yaml", ".yml")):
        return False
    from rankscope._pipeline.campaign import batch_script  # Slow to import.

    if "--nodes" in takes_value and batch_script.has_directives(Path(words[0])):
        options = {word.partition("=")[0] for word in words if word.startswith("-")}
        return not (words[1].startswith("-") and options <= takes_value.keys())
    return any(word.endswith((".py", ".sh")) for word in words) or bool(shutil.which(words[0]))
