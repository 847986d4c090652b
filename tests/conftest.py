import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.browser", "tests.corpus_reports", "tests.evidence", "tests.installing"]

_SHARING_THE_DEMO = {"test_install": "test_kinds"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several workers, a file's tests share their fixtures, and Slurm's share one cluster."""
    for item in items:
        if item.path.parent.name == "slurm" or {"browser", "corpus"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        group = "slurm" if item.path.parent.name == "slurm" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(_SHARING_THE_DEMO.get(group, group)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs everything that tests need, so a skip there hides a fault."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANKSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def corpus():
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real profiler output is not at ../shared/corpus")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run the real command line; returns the finished process."""

    def run(*arguments, timeout=600, **options):
        command = [sys.executable, "-m", "rankscope", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)

    return run
