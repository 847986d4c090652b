"""Finds the chains of ranks that send to one another, and the order of their stages."""

import re
from collections import Counter
from collections.abc import Iterable

import pandas as pd

ENDS = re.compile(r"^(?P<sender>\d+)->(?P<receiver>\d+)$")


def ends_of(labels: "pd.Series[str]") -> pd.DataFrame:
    """Return the `sender` and the `receiver` in each label such as `0->1`, or nulls."""
    ends = labels.astype(object).fillna("").str.extract(ENDS)
    return ends.astype(float).astype("Int64")


def is_a_chain(pairs: Iterable[tuple[int, int]]) -> bool:
    """Tell whether no rank has more than two neighbours. Interleaved stages close the ring."""
    neighbours = Counter(rank for link in set(map(frozenset, pairs)) for rank in link)
    return max(neighbours.values(), default=0) <= 2


def in_order(members: Iterable[int], calls: pd.DataFrame) -> tuple[int, ...]:
    """Follow a step's first message from rank to rank. Without one, the ranks' order counts.

    `calls` has `rank`, `step`, `start_ns`, `end_ns`, `sender` and `receiver`.
    """
    ranks, calls = sorted(members), calls.dropna(subset="sender").sort_values("start_ns")
    calls = calls[calls["step"].fillna(-1) == calls["step"].fillna(-1).max()]
    sends = calls[calls["rank"] == calls["sender"]].drop_duplicates("rank").set_index("rank")
    received_ns = calls[calls["rank"] == calls["receiver"]].groupby("rank")["end_ns"].min()
    # Only the first stage sends before it has received.
    chain = [r for r, at_ns in sends["start_ns"].items() if at_ns < received_ns.get(r, at_ns + 1)]
    if len(chain) != 1:
        return tuple(ranks)
    while len(chain) < len(ranks) and chain[-1] in sends.index:
        chain.append(sends["receiver"].to_dict()[chain[-1]])
    found = [int(str(rank)) for rank in chain]
    return tuple(found if sorted(found) == ranks else ranks)
