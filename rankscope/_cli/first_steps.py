"""The commands for a first day: `demo`, `init` and `doctor`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from rankscope._cli import options, terminal
from rankscope.errors import RankscopeError

_WORKFLOWS = Path(__file__).parents[1] / "workflows"


def demo(out: options.Out = None, site: options.Site = None) -> None:
    """Profile a small ResNet on 1 and 2 ranks, here or on a site.

    \b
    rankscope demo --out demo
    """
    from rankscope._app.run import start
    from rankscope._pipeline.campaign import documents, overrides, sites, spec

    if find_spec("torch") is None:
        raise RankscopeError("The demo trains with PyTorch. Install it: pip install torch")
    path = (_WORKFLOWS / "demo.yaml").resolve()
    document = documents.read(path)
    _, *arguments = document.validate(spec.CampaignSpec).command
    flags: dict[documents.Key, object] = {
        ("command",): [sys.executable, *arguments],
        ("site",): sites.as_typed_here(site or "local"),
    }
    document = overrides.with_flags(document, flags)
    raise Exit(start(document, path.parent, out, terminal, dry_run=False, detach=False))


def init(path: Annotated[Path, Argument(metavar="FILE")] = Path("campaign.yaml")) -> None:
    """Write a commented campaign file to start from.

    \b
    rankscope init study.yaml
    """
    try:
        with path.open("xb") as file:
            file.write((_WORKFLOWS / "starter.yaml").read_bytes())
    except OSError as error:
        raise RankscopeError(f"{path}: {error.strerror}. Name another file.") from error
    print(path)


def doctor() -> None:
    """Say what works on this machine, and how to get the rest.

    \b
    rankscope doctor
    """
    from rankscope._pipeline.campaign.checks import CHECKS

    for name, check in CHECKS.items():
        works, detail = check()
        print(f"{'ok' if works else 'missing':8} {name:10} {detail}", flush=True)
