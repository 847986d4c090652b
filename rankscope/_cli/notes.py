"""Prints a store's warnings, without flooding the terminal."""

from collections import Counter

from rankscope._base.wording import printable
from rankscope._cli.terminal import warn
from rankscope._pipeline.store.reader import Store

_MOST_OF_A_KIND = 10


def warn_of_gaps(store: Store) -> None:
    seen: Counter[str] = Counter()
    # The ranks of one file may all have the same fault.
    for code, line in dict.fromkeys(
        (note.code, f"{note.file or run}: {note.message}")
        for run, note in store.notes
        if note.level == "warning"
    ):
        seen[code] += 1
        if seen[code] <= _MOST_OF_A_KIND:
            warn(printable(line))
    if more := sum(max(0, count - _MOST_OF_A_KIND) for count in seen.values()):
        warn(f"{more:,} more of these kinds: see `rankscope table notes`")
