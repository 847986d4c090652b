"""A job large enough to be shared among workers, and a way to compare stores."""

from dataclasses import dataclass
from pathlib import Path

import h5py

from rankscope._base.engine import LocalEngine
from rankscope._pipeline.merge.merge import merge
from rankscope._pipeline.merge.sources import discover
from tests.traces import Trace, write_all


@dataclass(frozen=True)
class Job:
    folder: Path
    expected: dict
    """The contents of its store, as one process merges it."""


def write_job(parent):
    traces = [Trace(rank, 4, ahead_us=1000 * rank).step(1, 0, 100_000) for rank in range(4)]
    for trace in traces:
        for at in range(2000 + 100 * trace.rank):
            trace.kernel(f"kernel {at % 7}", 20 * at + 5, 20 * at + 15, launch=20 * at)
        trace.nccl("allreduce", 60_000 + 100 * trace.rank, 61_000)
    folder = write_all(parent / "job", traces)
    (folder / "empty.json").touch()
    merge(discover([folder]), parent / "alone.h5", LocalEngine(1))
    return Job(folder, contents(parent / "alone.h5"))


def contents(path):
    found = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[:].tobytes()

    with h5py.File(path) as store:
        store.visititems(keep)
    assert len(found) > 50
    return found
