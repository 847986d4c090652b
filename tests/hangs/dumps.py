"""Writes dumps of NCCL's flight recorder, in the shape of its format 2.10."""

import pickle

from tests.profiles import written


def entry(group, seq, op="all_reduce", done=False, size=8, state=None, **more):
    is_p2p = op.startswith(("send", "recv"))
    return {
        "process_group": (str(group), "undefined" if group else "default_pg"),
        "pg_id": group,
        "collective_seq_id": 0 if is_p2p else seq,
        "p2p_seq_id": seq if is_p2p else 0,
        "is_p2p": is_p2p,
        "profiling_name": f"nccl:{op}",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": state or ("completed" if done else "scheduled"),
        "retired": done,
    } | more


def dump(rank, groups, entries, only_active=False):
    """`groups` has the members of each group, by its number."""
    own = {number: members for number, members in groups.items() if rank in members}
    completed = dict.fromkeys(own, -1)
    for one in entries:
        if one["state"] == "completed":
            completed[one["pg_id"]] = one["p2p_seq_id"] or one["collective_seq_id"]
    return {
        "version": "2.10",
        "pg_config": {
            str(n): {"desc": "undefined" if n else "default_pg", "ranks": str(list(members))}
            for n, members in own.items()
        },
        "pg_status": {str(n): {"last_completed_collective": seq} for n, seq in completed.items()},
        "entries": [one for one in entries if not (only_active and one["state"] == "completed")],
    }


def write_dumps(folder, groups, entries, only_active=False, prefix="trace_"):
    """`entries` has those of each rank that leaves a dump."""
    for rank, own in entries.items():
        written(folder / f"{prefix}{rank}", pickle.dumps(dump(rank, groups, own, only_active)))
    return folder
