import sys
from importlib.util import find_spec
from pathlib import Path

from typer import Exit

from rankscope._cli import options, terminal
from rankscope.errors import RankscopeError


def demo(out: options.Out = None, site: options.Site = None) -> None:
    """Profile a small ResNet on 1 and 2 ranks, here or on a site.

    \b
    rankscope demo --out demo
    """
    import rankscope
    from rankscope._app.run import start
    from rankscope._pipeline.campaign import documents, overrides, sites, spec

    if find_spec("torch") is None:
        raise RankscopeError("The demo trains with PyTorch. Install it: pip install torch")
    path = (Path(rankscope.__file__).parent / "workflows" / "demo.yaml").resolve()
    document = documents.read(path)
    _, *arguments = document.validate(spec.CampaignSpec).command
    flags: dict[documents.Key, object] = {
        ("command",): [sys.executable, *arguments],
        ("site",): sites.as_typed_here(site or "local"),
    }
    document = overrides.with_flags(document, flags)
    raise Exit(start(document, path.parent, out, terminal, dry_run=False, detach=False))
