"""The report on each job of the corpus, built once for all tests and workers."""

import fcntl
import os
import re
from pathlib import Path

import pandas as pd
import pytest

from rankscope._app.report import publish
from rankscope._base.engine import LocalEngine
from tests.nsys_tool import path_with_nsys

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"
_JOBS = (
    *("torch/*/", "nsys/*", "gpu_tuning/*/*", "misleading/*.json", "horovod/*", "tf_timeline/*"),
    *("timings/*", "nccl_tests/", "flight_recorder/*", "cprofile/*", "gprof/*", "callgrind/*"),
    *("vtune/*", "rocprof/*"),
)
# These hold no measurement. The readers' tests have the message for each.
_REFUSED = re.compile(
    "cardiac|empty|issue88|llama_vtune|slurm-5415|uarch_summary|laplace_mp|hpc-performance"
)
JOBS = [
    str(path.relative_to(CORPUS))
    for pattern in _JOBS
    for path in sorted(CORPUS.glob(pattern))
    if not _REFUSED.search(path.name)
]


def _first_series(table, out):
    """Hundreds of like series take long, and a page describes only six."""
    rows = pd.read_csv(table)
    rows = rows[rows["config"].isin(rows["config"].unique()[:12])]
    rows.to_csv(path := Path(f"{out}.first.csv"), index=False)
    return path


@pytest.fixture(scope="session")
def corpus_report(corpus, tmp_path_factory):
    """Returns a job's report folder, which tests must leave as it is."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def report(job):
        out = shared / "corpus-reports" / job
        out.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{out}.lock").open("w") as lock, pytest.MonkeyPatch.context() as patch:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (out / "index.html").exists():
                if job.startswith("gpu_tuning"):
                    patch.setenv("PATH", path_with_nsys())
                source = _first_series(corpus / job, out) if "timings" in job else corpus / job
                publish([source], out, LocalEngine(1))
        return out

    return report
