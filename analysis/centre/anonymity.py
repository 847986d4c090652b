"""Replace the names of people and jobs by numbers, since a hash could be looked up."""

import re
from collections.abc import Iterable
from itertools import combinations, count

import numpy as np
import pandas as pd

_LABELS = ("partition", "qos")
_MOST_WORDS = 16


def anonymous(attempts: pd.DataFrame, accounts: dict[str, str]) -> pd.DataFrame:
    """Number users and job names within each account. `accounts` is from `personal_aliases`."""
    aliases = {}
    for column, noun in (("user", "user"), ("name", "job")):
        pairs = attempts.groupby(["account", column], sort=False).ngroup()
        numbers = pairs.groupby(attempts["account"]).rank(method="dense").astype(int)
        names = np.array(
            [f"{noun}-{n}" for n in range(numbers.max() + 1 if len(pairs) else 0)], "O"
        )
        alias = np.where(attempts[column] == "", "", names[numbers.to_numpy()])
        aliases[column] = pd.Series(alias, attempts.index, dtype=object)
    users = attempts["user"].unique()
    personal = {key: personal_aliases(attempts[key].unique(), users, key) for key in _LABELS}
    for column, own in {"account": accounts, **personal}.items():
        labels = {label: own.get(label.lower(), label) for label in attempts[column].unique()}
        aliases[column] = attempts[column].map(labels).astype(object)
    return attempts.assign(**aliases)


def personal_aliases(labels: Iterable[str], users: Iterable[str], noun: str) -> dict[str, str]:
    """Return an alias for each lower-case label that is named after a user, as `def-ada` is."""
    distinct = dict.fromkeys(map(str.lower, labels))
    people = set(map(_words, users))
    free = (alias for number in count(1) if (alias := f"{noun}-{number}") not in distinct)
    return {label: next(free) for label in distinct if people & _runs_of(_words(label))}


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.lower())[:_MOST_WORDS])


def _runs_of(words: tuple[str, ...]) -> set[tuple[str, ...]]:
    return {words[first:end] for first, end in combinations(range(len(words) + 1), 2)}
