"""The `rankscope` command. Commands import their machinery when called, to keep `--help` quick."""

import errno
import io
import sys

import typer

from rankscope.cli import (
    allocation,
    cancel,
    compare,
    demo,
    doctor,
    forecast,
    fuse,
    guidelines,
    init,
    merge,
    record,
    replay,
    report,
    resume,
    run,
    share,
    status,
    table,
    verify,
)
from rankscope.cli.terminal import say
from rankscope.errors import RankscopeError

COMMANDS = (
    demo.demo,
    init.init,
    run.run,
    record.record,
    status.status,
    cancel.cancel,
    resume.resume,
    merge.merge,
    report.report,
    table.table,
    forecast.forecast,
    replay.replay,
    compare.compare,
    verify.verify,
    fuse.fuse,
    share.share,
    allocation.allocation,
    guidelines.guidelines,
    doctor.doctor,
)

_STORAGE_FAULTS = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.EROFS)

app = typer.Typer(
    help="Profile distributed training rank by rank, and explain how it scales.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's locale may be ASCII
    try:
        app(prog_name="rankscope")
    except RankscopeError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS:
            raise
        say(f"error: {error.filename or 'a file'}: {error.strerror}. Mend that, and try again.")
        sys.exit(2)
