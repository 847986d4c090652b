"""Supervisors that run as processes here, not as batch jobs. They outlive whoever starts them."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from rankscope._pipeline.campaign import privacy
from rankscope._pipeline.campaign.attempt import Attempt, this_host

_HEARTBEAT_S = 120


def start(command: list[str], log: Path, env: Mapping[str, str] | None) -> str:
    with privacy.create(log).open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )
    return str(process.pid)


def is_alive(attempt: Attempt, pid: str) -> bool:
    if attempt.outcome():
        return False
    if attempt.order().host != this_host():
        # One that has only just been started has not yet made its claim.
        return min(attempt.silent_s(), attempt.age_s()) < _HEARTBEAT_S
    with suppress(psutil.Error):
        # Process ids are reused, so look at what this one is running.
        process = psutil.Process(int(pid))
        words = process.cmdline()
        if not words:  # both just after its start and after its end
            return bool(process.status() != psutil.STATUS_ZOMBIE)
        return Path(words[-1]).parts[-3:] == attempt.key
    return False
