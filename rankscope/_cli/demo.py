import sys
from importlib.util import find_spec
from pathlib import Path

from rankscope._cli import options
from rankscope.errors import RankscopeError


def demo(out: options.Out = None, site: options.Site = None) -> None:
    """Profile a small ResNet on 1 and 2 ranks, here or on a site.

    \b
    rankscope demo --out demo
    """
    import rankscope
    from rankscope._cli import conduct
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
    conduct.start(
        overrides.with_flags(document, flags), path.parent, out, dry_run=False, detach=False
    )
