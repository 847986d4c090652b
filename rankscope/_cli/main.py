"""The `rankscope` command. Commands import their machinery when called, to keep `--help` quick."""

import errno
import io
import sys
from typing import Annotated

import typer

from rankscope._base import memory, progress
from rankscope._cli import bars, control, first_steps, launch, questions, results, staff, trials
from rankscope._cli.separator import TakesCommand
from rankscope._cli.terminal import say
from rankscope.errors import RankscopeError

COMMANDS = (
    first_steps.demo,
    first_steps.init,
    launch.run,
    launch.record,
    control.status,
    control.cancel,
    control.resume,
    control.inspect,
    control.snapshot,
    results.merge,
    results.report,
    results.table,
    results.export,
    questions.forecast,
    questions.replay,
    questions.compare,
    trials.verify,
    trials.fuse,
    staff.share,
    staff.allocation,
    staff.guidelines,
    first_steps.doctor,
)

_STORAGE_FAULTS = (errno.EACCES, errno.EDQUOT, errno.ENOSPC, errno.EROFS)
_PATH_FAULTS = (errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    # The list of commands would otherwise cut its lines short.
    summary = (command.__doc__ or "").partition("\n")[0]
    kind = TakesCommand if command in (launch.run, launch.record) else None
    app.command(short_help=summary, cls=kind)(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"rankscope {version('rankscope')}")
        raise typer.Exit


@app.callback()
def _rankscope(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Profile distributed training rank by rank, and explain how it scales.

    \b
    rankscope run --ranks 1,2 --out study -- python train.py
    rankscope verify study
    rankscope forecast study --ranks 4,8 --ranks-per-node 8
    """


def main() -> None:
    memory.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's locale may be ASCII
    try:
        with progress.shown_by(bars.display):
            app(prog_name="rankscope")
    except RankscopeError as error:
        say(f"error: {error}")
        sys.exit(2)
    except MemoryError:
        say("error: the input does not fit into memory. Give less of it, or allow more memory.")
        sys.exit(2)
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS + _PATH_FAULTS:
            raise
        say(f"error: {error.filename or 'a file'}: {error.strerror}. Mend that, and try again.")
        sys.exit(2)
