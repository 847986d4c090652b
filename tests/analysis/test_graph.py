"""The graph scans each rank once, and gives the same tables wherever it runs."""

from collections import Counter

import pandas as pd
import pytest

from rankscope._analysis.model import graph, rank_trace
from rankscope._analysis.model.derived import Scan
from rankscope._analysis.tables.all_tables import all_tables
from rankscope._analysis.tables.registry import TABLES, table_named
from rankscope._app.sources import open_campaign
from rankscope._base.engine import LocalEngine, open_engine
from tests.analysis import jobs
from tests.replay.jobs import Job


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    Job(extra={("layer", 2, None): 5_000}, per_node=2).on_gpus(folder / "gpus")
    sizes = (jobs.job(n, transfer_ms=jobs.ring(n, 20), input_ms=[30] * n) for n in (1, 2, 4))
    return [folder / "gpus", jobs.campaign(folder / "sizes", *sizes)]


@pytest.fixture(scope="module")
def expected(sources):
    """Without the graph, each table scans the ranks for itself."""
    return all_tables(open_campaign(sources, LocalEngine(1)))


def assert_same(tables, expected):
    assert all(len(expected[name]) for name in ("findings", "stragglers", "forecast", "idle"))
    for name in TABLES:
        pd.testing.assert_frame_equal(tables[name], expected[name], obj=name)


def test_all_tables_take_one_scan_and_one_tree_for_each_rank(sources, expected, monkeypatch):
    calls, build = Counter(), rank_trace.build_operator_tree

    def counted(events, **options):
        calls[events.parts[0].name] += 1
        return build(events, **options)

    def unplanned(scan, run, ranks):
        assert not list(ranks), f"a fact does not list {scan.__qualname__} among its needs"
        return {}

    monkeypatch.setattr(rank_trace, "build_operator_tree", counted)
    monkeypatch.setattr(Scan, "now", unplanned)
    engine = LocalEngine(1)
    assert_same(graph.compute(all_tables, open_campaign(sources, engine), engine), expected)
    assert list(calls.values()) == [1] * (4 + 1 + 2 + 4)


def test_a_table_scans_only_for_itself(sources, monkeypatch):
    monkeypatch.delattr(rank_trace, "build_operator_tree")
    engine = LocalEngine(1)
    steps = graph.compute(table_named("steps"), open_campaign(sources, engine), engine)
    assert len(steps) == 4 * 5 + (1 + 2 + 4) * jobs.PROFILED


def test_local_workers_give_the_same_tables(sources, expected, monkeypatch):
    monkeypatch.setattr(graph, "_SMALL_STORE_BYTES", 0)
    monkeypatch.setattr(graph, "_USUAL_BATCHES", 2)
    engine = LocalEngine(2)
    campaign = open_campaign(sources, engine)
    graph.compute(table_named("what_if"), campaign, engine)  # The next request builds on it.
    assert_same(graph.compute(all_tables, campaign, engine), expected)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_tables(sources, expected):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2}
    with (
        LocalCluster(threads_per_worker=1, **options) as cluster,
        open_engine(scheduler=cluster.scheduler_address) as engine,
    ):
        assert_same(graph.compute(all_tables, open_campaign(sources, engine), engine), expected)
