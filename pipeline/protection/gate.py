"""Stands in for the programs that the library cannot simply follow: `gate KIND PATH WORDS...`."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rankscope._pipeline.capture.protected import SETTINGS_VARIABLE
from rankscope._pipeline.protection import overlay, watcher

SUBMITS = (
    "would submit a job, which `run` can neither measure nor stop. To measure that job, start "
    "the script with `rankscope record --out profile -- COMMAND`."
)
_OUT_OF_REACH = (
    "starts programs whose writes cannot be diverted. Use srun or Apptainer, or give "
    "--writable / to let the runs write for real."
)
_TOO_LATE = (
    "cannot set up a container once a Python or compiled program has started it. Start it from a "
    "shell script, or name the image under `container` in the campaign."
)


def _refuse(attempt: overlay.Overlay, sentence: str) -> NoReturn:
    """Leave a note, on which the supervisor ends the run. An exit would let a wrapper go on."""
    with suppress(FileExistsError), attempt.refusal_file.open("xb") as note:
        note.write(os.fsencode(sentence))
    time.sleep(120)
    os._exit(1)


def _enter_container(attempt: overlay.Overlay, kind: str, path: str, words: list[str]) -> NoReturn:
    """Start a container's runtime without the library, which it passes on to what it starts."""
    (library,), (capture,) = attempt.settings("library"), attempt.settings("capture")
    passed = {"LD_PRELOAD": library, SETTINGS_VARIABLE: str(attempt.settings_file)}
    if kind == "shifter":
        words[1:1] = [f"--env={name}={value}" for name, value in passed.items()]
    else:
        # `singularity` is often a link to Apptainer, which warns of the older names.
        prefix = "APPTAINER" if "apptainer" in Path(path).resolve().name else "SINGULARITY"
        os.environ |= {f"{prefix}ENV_{name}": value for name, value in passed.items()}
        own = [folder for folder in attempt.settings("own") if Path(folder).is_dir()]
        binds = [os.environ.get(f"{prefix}_BIND"), str(Path(capture).parent), library, *own]
        os.environ[f"{prefix}_BIND"] = ",".join(filter(None, binds))
    os.execv(path, words)


def _run_watched(attempt: overlay.Overlay, kind: str, path: str, words: list[str]) -> NoReturn:
    """Run a static program with its writes refused, since it could not read a diverted file."""

    def before_write(file: Path) -> None:
        if not any(map(file.is_relative_to, attempt.settings("open"))):
            _refuse(
                attempt,
                f"{file} was about to be changed by {path}, in a way that cannot be diverted. "
                "Let it write below {run_dir}, or allow the path with --writable.",
            )

    (library,) = attempt.settings("library")
    variables = os.environ | {"LD_PRELOAD": f"{os.environ['LD_PRELOAD']}:{library}".lstrip(":")}
    divert = ctypes.CDLL(library, use_errno=True).syscall if kind == "raw" else None
    status = watcher.run(path, words, variables, watcher.Handlers(before_write, divert))
    if status is None and divert:
        os.execve(path, words, variables)
    if status is None:
        _refuse(attempt, f"{path} {overlay.STATIC}")
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def main(kind: str, path: str, *words: str) -> NoReturn:
    attempt = overlay.Overlay(Path(os.environ[SETTINGS_VARIABLE]).parent)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    if kind in ("static", "raw"):
        _run_watched(attempt, kind, path, list(words))
    if kind not in overlay.CONTAINERS:
        _refuse(attempt, f"{path} {SUBMITS if kind in overlay.SUBMITTERS else _OUT_OF_REACH}")
    if "RANKSCOPE_FENCED" in os.environ:
        _refuse(attempt, f"{path} {_TOO_LATE}")
    _enter_container(attempt, kind, path, list(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
