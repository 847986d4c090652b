"""Attempts that are listed more than once, perhaps with other columns or with rougher times."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

_BEGINNINGS = ["submit", "start"]
_TIMES = [*_BEGINNINGS, "end"]


def with_raw_ids(ids: pd.DataFrame, jobs: pd.DataFrame) -> pd.DataFrame:
    """A dump without JobIDRaw calls an array's task `9_2`. Another may tell its own number."""
    both = jobs[jobs["id"] != jobs["job_id"]].drop_duplicates(["cluster", "job_id"])
    raw = both.set_index(["cluster", "job_id"])["id"].reindex(pd.MultiIndex.from_frame(ids))
    return ids.assign(id=raw.where(raw.notna(), ids["id"].to_numpy()).to_numpy())


def without_repeats(jobs: pd.DataFrame, is_open: "pd.Series[bool]") -> pd.DataFrame:
    """Of the rows of one attempt, the one that is furthest on, and then the fullest."""
    rows = jobs.assign(
        has_ended=~is_open,
        known=jobs.count(axis=1),
        start=jobs["start"].where(jobs["started"] | ~is_open),
        row=jobs.index,
    )
    # Within one dump, only its times tell an attempt from a repeat. A cut id tells nothing.
    has_time = rows[_BEGINNINGS].notna().any(axis=1)
    rows = rows[has_time | (rows.groupby("key")["dump"].transform("nunique") > 1)]
    rows = rows[rows.duplicated("key", keep=False)]
    rows = rows[~rows["id"].str.endswith("+")].sort_values(
        ["started", "has_ended", "elapsed_s", "known", "used_cpu_s", "row"], na_position="first"
    )
    names = ["key", "row", "dump", "account", "state", "has_ended", "elapsed_s", *_TIMES]
    is_repeat = pd.Series(False, jobs.index)
    for pairs in _pairs(rows[names].assign(order=range(len(rows)))):
        is_repeat.loc[pairs.loc[_are_one(pairs), "row"].unique()] = True
    return jobs[~is_repeat]


def _pairs(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each row beside the later ones of its job, `_2`, that began in the same minute or may have.

    Pairing all would not do: scrontab makes thousands of attempts under one id.
    """
    rows = rows.assign(**{f"{name}_minute": rows[name] // 60 for name in _BEGINNINGS})
    kinds = [alike for _, alike in rows.groupby([rows[name].isna() for name in _BEGINNINGS])]
    for left, right in product(kinds, repeat=2):
        shared = [
            f"{name}_minute" for name in _BEGINNINGS if left[name].any() and right[name].any()
        ]
        pairs = left.merge(right, on=["key", *shared], suffixes=("", "_2"))
        pairs = pairs[pairs["order"] < pairs["order_2"]]
        yield pairs if shared else pairs[pairs["dump"] != pairs["dump_2"]]


def _are_one(pairs: pd.DataFrame) -> "pd.Series[bool]":
    """Two rows are one attempt if they began in the same second, or nothing known parts them."""

    def differs(name: str) -> "pd.Series[bool]":
        both = pairs[[name, f"{name}_2"]]
        is_other = (both[name] != both[f"{name}_2"]) & (both.notna() & (both != "")).all(axis=1)
        if name in _TIMES:  # A spreadsheet cuts them to the minute.
            is_near = both[name] // 60 == both[f"{name}_2"] // 60
            return is_other & ~(is_near & (both % 60 == 0).any(axis=1))
        return is_other

    first, second = (pairs[[name + side for name in _BEGINNINGS]].fillna(0) for side in ("", "_2"))
    same_second = (first == second.to_numpy()).all(axis=1) & (first % 60 != 0).any(axis=1)
    is_other = differs("account") | differs("submit") | differs("start")
    is_other |= pairs["has_ended"] & (differs("state") | differs("elapsed_s") | differs("end"))
    is_other |= pairs["elapsed_s"] > pairs["elapsed_s_2"]
    return same_second | ~is_other
