"""Attempts that several dumps list, with other columns or with rougher times."""

import pandas as pd

_TIMES = ("submit", "start", "end")


def with_raw_ids(ids: pd.DataFrame, jobs: pd.DataFrame) -> pd.DataFrame:
    """A dump without JobIDRaw calls an array's task `9_2`. Another may tell its own number."""
    both = jobs[jobs["id"] != jobs["job_id"]].drop_duplicates(["cluster", "job_id"])
    raw = both.set_index(["cluster", "job_id"])["id"].reindex(pd.MultiIndex.from_frame(ids))
    return ids.assign(id=raw.where(raw.notna(), ids["id"].to_numpy()).to_numpy())


def without_repeats(jobs: pd.DataFrame, is_open: "pd.Series[bool]") -> pd.DataFrame:
    """Rows of two dumps are one attempt if nothing that both know differs. The fuller one stays."""
    rows = jobs[jobs.groupby("key")["dump"].transform("nunique") > 1]
    rows = rows[~rows["id"].str.endswith("+")]
    rows = rows.assign(has_ended=~is_open.loc[rows.index], known=rows.count(axis=1)).sort_values(
        ["has_ended", "elapsed_s", "known", "dump"], na_position="first"
    )
    names = ["key", "dump", "account", "state", "has_ended", "elapsed_s", *_TIMES]
    rows = rows[names].assign(row=rows.index, order=range(len(rows)))
    pairs = rows.merge(rows, on="key", suffixes=("", "_2"))
    pairs = pairs[(pairs["dump"] != pairs["dump_2"]) & (pairs["order"] < pairs["order_2"])]

    def differs(name: str) -> "pd.Series[bool]":
        both = pairs[[name, f"{name}_2"]]
        is_other = (both[name] != both[f"{name}_2"]) & (both.notna() & (both != "")).all(axis=1)
        if name in _TIMES:  # A spreadsheet cuts them to the minute.
            is_near = (both[name] - both[f"{name}_2"]).abs() < 60
            return is_other & ~(is_near & (both % 60 == 0).any(axis=1))
        return is_other

    is_other = differs("account") | differs("submit") | differs("start")
    is_other |= pairs["has_ended"] & (differs("state") | differs("elapsed_s") | differs("end"))
    is_other |= pairs["elapsed_s"] > pairs["elapsed_s_2"]
    return jobs.drop(index=pairs.loc[~is_other, "row"].unique())
