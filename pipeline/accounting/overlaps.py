"""Find attempts that are listed more than once, perhaps with other columns or rougher times."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from rankscope.errors import RankscopeError

_BEGINNINGS = ["submit", "start"]
_TIMES = [*_BEGINNINGS, "end"]
_TELLING = ["account", "state", "elapsed_s", *_TIMES]
_GOES_ON = ("REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESIZING", "SPECIAL_EXIT")
_MAY_GO_ON = (*_GOES_ON, "PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
_SPARE_PAIRS = 1_000_000


def with_raw_ids(ids: pd.DataFrame, jobs: pd.DataFrame) -> pd.DataFrame:
    """Replace the id of an array's task, such as `9_2`, by the JobIDRaw that another dump gives."""
    both = jobs[jobs["id"] != jobs["job_id"]].drop_duplicates(["cluster", "job_id"])
    raw = both.set_index(["cluster", "job_id"])["id"].reindex(pd.MultiIndex.from_frame(ids))
    return ids.assign(id=raw.where(raw.notna(), ids["id"].to_numpy()).to_numpy())


def without_repeats(jobs: pd.DataFrame, is_open: "pd.Series[bool]") -> pd.DataFrame:
    """Keep one row of each attempt: the one that is furthest on, and then the fullest."""
    has_twin = jobs.duplicated("key", keep=False)
    if not has_twin.any():
        return jobs
    rows = jobs.loc[has_twin, ["key", "dump", "started", "used_cpu_s", *_TELLING]].assign(
        has_ended=~is_open,
        known=jobs.count(axis=1),
        start=jobs["start"].where(jobs["started"] | ~is_open),
        is_cut=jobs.loc[has_twin, "id"].str.endswith("+").astype(bool),
    )
    rows = _with_listings(rows).assign(row=rows.index)
    rows = rows.sort_values(
        ["started", "has_ended", "elapsed_s", "known", "used_cpu_s", "row"], na_position="first"
    )
    is_copy = rows.duplicated(["key", *_TELLING, "nth"], keep="last")
    is_exact = (rows[_BEGINNINGS] % 60 > 0).any(axis=1) & ~rows["is_cut"]
    is_copy |= is_exact & rows.duplicated(["key", *_BEGINNINGS], keep="last")
    repeats = [rows.index[is_copy].to_numpy()]
    # Within one listing, only its times tell an attempt from a repeat. A cut id tells nothing.
    rows = rows[~is_copy & ~rows["is_cut"]]
    has_time = rows[_BEGINNINGS].notna().any(axis=1)
    rows = rows[has_time | (rows.groupby("key")["listing"].transform("nunique") > 1)]
    rows = rows.loc[
        rows.duplicated("key", keep=False), ["key", "row", "listing", "nth", "has_ended", *_TELLING]
    ]
    for pairs in _pairs(rows.assign(order=range(len(rows)))):
        repeats.append(pairs.loc[_are_one(pairs), "row"].to_numpy())
    return jobs[~jobs.index.isin(np.concatenate(repeats))]


def _with_listings(rows: pd.DataFrame) -> pd.DataFrame:
    """Number each `listing` of a job: its attempts in one dump, up to one that must be its last.

    Rows without times can be alike and yet be two attempts. `nth` counts those in a listing.
    """
    is_last = ~rows["state"].isin(_MAY_GO_ON) & ~rows["is_cut"]
    earlier = is_last.groupby([rows["key"], rows["dump"]]).cumsum() - is_last.astype(int)
    listing = rows.groupby(["key", "dump", earlier], sort=False).ngroup()
    nth = rows.groupby([listing, *_TELLING], sort=False, dropna=False).cumcount()
    has_gone_on = rows["state"].isin(_GOES_ON) | is_last.groupby(rows["key"]).transform("any")
    is_counted = rows["is_cut"] | (has_gone_on & rows[_TIMES].isna().all(axis=1))
    return rows.assign(listing=listing, nth=nth.where(is_counted))


def _pairs(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Pair each row with the later ones of its job, `_2`, that may have begun in that minute.

    Pairing all would not do: scrontab makes thousands of attempts under one id.
    """
    rows = rows.assign(**{f"{name}_minute": rows[name] // 60 for name in _BEGINNINGS})
    kinds = [alike for _, alike in rows.groupby([rows[name].isna() for name in _BEGINNINGS])]
    for left, right in product(kinds, repeat=2):
        shared = [
            f"{name}_minute" for name in _BEGINNINGS if left[name].any() and right[name].any()
        ]
        on = ["key", *shared]
        count = left.groupby(on).size().mul(right.groupby(on).size()).sum()
        if count > _SPARE_PAIRS + 4 * len(rows):
            raise RankscopeError(
                "the accounting lists some job ids too often to tell attempts from repeats. "
                "Give dumps that do not overlap, or that have Submit and Start to the second."
            )
        pairs = left.merge(right, on=on, suffixes=("", "_2"))
        pairs = pairs[pairs["order"] < pairs["order_2"]]
        yield pairs if shared else pairs[pairs["listing"] != pairs["listing_2"]]


def _are_one(pairs: pd.DataFrame) -> "pd.Series[bool]":
    """Return which pairs are one attempt: they began in the same second, or nothing parts them."""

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
    ends_otherwise = differs("state") | differs("elapsed_s") | differs("end") | differs("nth")
    is_other |= pairs["has_ended"] & ends_otherwise
    is_other |= pairs["elapsed_s"] > pairs["elapsed_s_2"]
    return same_second | ~is_other
