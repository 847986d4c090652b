"""Assembles a store from parts that lie in shards or in other stores."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np

from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.parts import Manifest, Part
from rankscope._pipeline.store.plans import RunPlan
from rankscope._pipeline.store.runs import describe
from rankscope._pipeline.store.schema import FORMAT_NAME, FORMAT_VERSION, CommCall


def write_store(path: Path, manifest: Manifest, plans: Sequence[RunPlan]) -> None:
    with hdf.open_file(path, "w") as store:
        store.attrs["format"], store.attrs["format_version"] = FORMAT_NAME, FORMAT_VERSION
        hdf.write_document(store, "manifest", manifest)
        parts, runs = store.create_group("parts"), store.create_group("runs")
        numbers: dict[tuple[Path, str], int] = {}
        for number, plan in enumerate(plans):
            calls = {}
            for file, in_file in groupby(plan.parts, lambda placed: placed.file):
                with hdf.open_file(file) as source:
                    for placed in in_file:
                        key = (file, placed.group)
                        calls[key] = hdf.read_document(
                            source[placed.group], "calls", list[CommCall]
                        )
                        if key not in numbers:
                            numbers[key] = len(numbers)
                            _copy(
                                source[placed.group],
                                parts.create_group(str(numbers[key])),
                                placed.part,
                            )
            info, tables = describe(plan, calls)
            rows = [(p.rank, numbers[p.file, p.group], p.base_ns) for p in plan.parts]
            columns = np.array(rows, np.int64).reshape(-1, 3).T
            tables["parts"] = dict(zip(("rank", "part", "base_ns"), columns, strict=True))
            run = runs.create_group(str(number))
            hdf.write_document(run, "given", plan.info)
            hdf.write_document(run, "info", info)
            for name, table in tables.items():
                hdf.write_table(run, name, table)


def _copy(source: h5py.Group, target: h5py.Group, part: Part) -> None:
    """Copy a part. Its `info` is written anew, since the merge may have taken text out of it."""
    for name in sorted(source.keys() - {"info"}):
        source.copy(name, target)
    hdf.write_document(target, "info", part)
