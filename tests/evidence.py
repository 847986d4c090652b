"""Adds to a failure what a machine that is then thrown away could still tell of it."""

import os
import time

import psutil
import pytest

_LOGS, _LOG_CHARACTERS, _PROCESSES = 4, 500, 25


def _processes(folder):
    """Those that work in the folder, which after a hang are the ones that hung."""
    lines = [f"load {os.getloadavg()[0]:.1f}"]
    for process in psutil.process_iter(["pid", "ppid", "status", "cwd", "cmdline", "create_time"]):
        if (process.info["cwd"] or "").startswith(str(folder)):
            age_s = time.time() - process.info["create_time"]
            place = "{pid} of {ppid}, {status}".format(**process.info)
            lines.append(f"{place}, {age_s:.0f} s: {' '.join(process.info['cmdline'])[:120]}")
    return "\n".join(lines[:_PROCESSES])


def _newest_logs(folder):
    logs = sorted(folder.rglob("*.log"), key=lambda path: path.stat().st_mtime)
    texts = {path.relative_to(folder): path.read_text(errors="replace") for path in logs[-_LOGS:]}
    return "\n".join(f"{name}:\n{text[-_LOG_CHARACTERS:]}" for name, text in texts.items())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (folder := item.funcargs.get("tmp_path")):
        report.sections += [("processes", _processes(folder)), ("logs", _newest_logs(folder))]
    return report
