"""Keeps the store of the sources last asked about, so that no question reads them twice."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rankscope._base import outputs
from rankscope._base.engine import Mapper
from rankscope._pipeline.campaign.folder import is_campaign
from rankscope._pipeline.merge.merge import check_replaceable, digest, merge, up_to_date
from rankscope._pipeline.merge.sources import Sources, discover
from rankscope._pipeline.store.parts import SourceFile
from rankscope._pipeline.store.reader import Store, open_store, read_parts
from rankscope.errors import RankscopeError

MAX_CACHE_BYTES = 4 << 30
_IN_USE_S = 3600


def load(paths: Sequence[Path], engine: Mapper) -> Store:
    """Return the store for any sources: the one given, a campaign's own, or one in the cache."""
    sources = discover(paths)
    if len(sources.stores) == 1 and not sources.units:
        # One of release 0.1.0 may hold secrets, which a merge leaves out.
        given = open_store(sources.stores[0].location)
        if given.manifest.is_screened:
            return given
    if len(sources.given) == 1 and _is_own_campaign(sources.given[0]):
        return _campaign_store(sources, engine)
    path = _cached(sources.given)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError:  # Compute nodes may mount the home folder read-only.
        path = Path(tempfile.mkdtemp(prefix="rankscope-")) / path.name
        atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    store = merge(sources, path, engine, _earlier_stores(sources))
    with suppress(OSError):
        path.touch()
        _trim(path.parent)
    return store


def merge_into(paths: Sequence[Path], out: Path, engine: Mapper) -> Store:
    out = outputs.followed(out)
    check_replaceable(out)
    sources = discover(paths, ignore=out)
    store = merge(sources, out, engine, _earlier_stores(sources))
    # A later question about the same sources finds this store through the link.
    with suppress(OSError):
        link = _cached(sources.given).with_suffix(".link")
        link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(out)
    return store


def _campaign_store(sources: Sources, engine: Mapper) -> Store:
    """Update a campaign's store. If it is the only copy of deleted traces, set it aside."""
    path = sources.given[0] / "store.h5"
    if current := up_to_date(path, sources):
        return current
    with suppress(RankscopeError, OSError):
        held = (part.source for part in read_parts(path).values())
        # A store has a run's folder under the run's harmless name.
        shown = {(u.name, "ranks", file.location.name) for u in sources.units for file in u.files}
        if _in_campaign(held) - _in_campaign(sources.files) - shown:
            path.rename(path.with_name(f"store-{path.stat().st_mtime_ns}.h5"))
    return merge(sources, path, engine)


def _in_campaign(files: Iterable[SourceFile]) -> set[tuple[str, ...]]:
    """Return each file's path as RUN/ranks/FILE, since the campaign may have been moved."""
    return {file.location.parts[-3:] for file in files}


def _is_own_campaign(path: Path) -> bool:
    """Return whether a store may be kept in the folder. Another kind of store.h5 stays."""
    if not (is_campaign(path) and path.stat().st_uid == os.getuid() and os.access(path, os.W_OK)):
        return False
    try:
        check_replaceable(path / "store.h5")
    except RankscopeError:
        return False
    return not (path / "store.h5").is_symlink()


def _cached(given: Sequence[Path]) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("RANKSCOPE_CACHE") or home / "rankscope" / "stores").absolute()
    return folder / f"rankscope-{digest(list(map(str, given)))}.h5"


def _earlier_stores(sources: Sources) -> list[Path]:
    cached = [_cached(sources.given), *(_cached([path]) for path in sources.given)]
    links = [path.with_suffix(".link") for path in cached]
    campaigns = [path / "store.h5" for path in sources.given if is_campaign(path)]
    return list(dict.fromkeys([*cached, *links, *campaigns]))


def _trim(folder: Path) -> None:
    """Delete the stores used longest ago, but none that another command may be reading."""
    ours = folder.glob(f"rankscope-{'[0-9a-f]' * len(digest(None))}.h5")
    stores = sorted((path.stat().st_mtime, path) for path in ours)
    total = 0
    for used, path in reversed(stores):
        total += path.stat().st_size
        if total > MAX_CACHE_BYTES and time.time() - used > _IN_USE_S:
            path.unlink()
