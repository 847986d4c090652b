"""The {placeholders} of a command. Braces around anything else stay as typed."""

import re
import shlex
from collections.abc import Iterable, Mapping

PER_RUN = ("run_dir", "nodes", "ranks", "ranks_per_node", "batch_size")
ON_THE_NODE = {"master_addr": "MASTER_ADDR", "master_port": "MASTER_PORT", "node_rank": "NODE_RANK"}
"""Known only once the job runs, from these variables."""

# ${name} belongs to a shell or to Hydra, and {{name}} is how to write a literal {name}.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")


def used(words: Iterable[str]) -> set[str]:
    return {match[2] for word in words for match in _PLACEHOLDER.finditer(word) if match[2]}


def fill(word: str, values: Mapping[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] in values or match[1] in ON_THE_NODE:
            return f"{{{match[1]}}}"
        return values.get(match[2], match[0])

    return _PLACEHOLDER.sub(replace, word)


def for_shell(word: str, values: Mapping[str, str]) -> str:
    """Quote a word for a shell, which then expands only the variables of `ON_THE_NODE`."""
    pieces, start = [], 0
    for match in _PLACEHOLDER.finditer(word):
        if match[2] in ON_THE_NODE:
            pieces += [shlex.quote(fill(word[start : match.start()], values))]
            pieces += [f'"${ON_THE_NODE[match[2]]}"']
            start = match.end()
    pieces.append(shlex.quote(fill(word[start:], values)))
    return "".join(piece for piece in pieces if piece != "''") or "''"
