"""Reads what is new among the sources, in parallel, and assembles the store."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec

from rankscope._base.engine import Mapper
from rankscope._pipeline import readers, store
from rankscope._pipeline.merge.redaction import redact_old_plans, redact_plan
from rankscope._pipeline.merge.run_plans import plan_runs, with_unique_names
from rankscope._pipeline.merge.sources import Sources, is_hdf5
from rankscope._pipeline.merge.stated import with_sweeps
from rankscope._pipeline.merge.workspace import SHARD_SUFFIX, workspace
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store import hdf
from rankscope._pipeline.store.parts import Manifest, Part, SourceFile
from rankscope._pipeline.store.plans import Placed, RunPlan
from rankscope._pipeline.store.reader import Store, open_store, read_parts, reading
from rankscope._pipeline.store.schema import Note, RunInfo
from rankscope._pipeline.store.shard import write_shard
from rankscope._pipeline.store.writer import write_store
from rankscope.errors import RankscopeError

_SMALL_BYTES = 1 << 20
"""Even gzipped, this much is read in less time than workers would save."""


def merge(sources: Sources, out: Path, engine: Mapper, others: Sequence[Path] = ()) -> Store:
    """Write the store. Parts that `out` or one of the `others` holds are copied, not read again."""
    if current := up_to_date(out, sources):
        return current
    stores = [open_store(file.location) for file in sources.stores]
    parts: dict[SourceFile, list[Placed]] = {}
    for old in _reusable(list(dict.fromkeys([out, *others]))):
        with suppress(RankscopeError):
            parts = _by_source(old.path, read_parts(old.path)) | parts
    with _explaining_write_errors(out), workspace(out) as folder:
        new = [file for file in sources.files if file not in parts]
        shards = {file: folder / f"{digest((_made_by(), file))}{SHARD_SUFFIX}" for file in new}
        skipped = {}
        for file, found in _read_files(shards, engine):
            if isinstance(found, Note):
                skipped[file] = found
            else:
                parts |= _by_source(shards[file], found)
        plans, notes = plan_runs(sources.units, parts, skipped)
        plans = [*(plan for old in stores for plan in _plans_of(old)), *map(redact_plan, plans)]
        if not plans:
            raise RankscopeError(_nothing_usable(sources, notes))
        notes += [note for old in stores for note in old.manifest.notes]
        manifest = Manifest(
            made_by=_made_by(), inputs=_inputs(sources), notes=notes, is_screened=True
        )
        draft = folder / "store.h5"
        write_store(draft, manifest, with_unique_names(list(with_sweeps(plans))))
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(out)
    return open_store(out)


def up_to_date(path: Path, sources: Sources) -> Store | None:
    """Return the store at `path`, if this code made it from the sources as they are now."""
    return next((old for old in _reusable([path]) if old.manifest.inputs == _inputs(sources)), None)


def check_replaceable(out: Path) -> None:
    """Refuse to overwrite anything but a store that this release understands."""
    if out.is_dir():
        raise RankscopeError(f"{out}: a folder. Give --out the name of a file, such as store.h5.")
    if not out.exists() or (out.is_file() and not out.stat().st_size):
        return
    if not is_hdf5(out):
        raise RankscopeError(f"{out}: exists and is not a store. Choose another --out.")
    open_store(out)


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def _inputs(sources: Sources) -> str:
    return digest((sources.stores, [(unit.name, unit.files, unit.run) for unit in sources.units]))


@cache
def _made_by() -> str:
    folders = [Path(module.__file__ or "").parent for module in (readers, store)]
    files = [file for folder in (*folders, Path(__file__).parent) for file in folder.rglob("*.py")]
    code = hashlib.blake2b(b"".join(map(Path.read_bytes, sorted(files))), digest_size=6)
    return f"rankscope {version('rankscope')} ({code.hexdigest()})"


def _reusable(paths: Sequence[Path]) -> Iterator[Store]:
    for path in filter(is_hdf5, paths):
        with suppress(RankscopeError):
            if (old := open_store(path)).manifest.made_by == _made_by():
                yield old


def _by_source(path: Path, parts: dict[str, Part]) -> dict[SourceFile, list[Placed]]:
    found = defaultdict(list)
    for group, part in parts.items():
        found[part.source].append(Placed(path, group, part))
    return found


def _read_files(
    shards: dict[SourceFile, Path], engine: Mapper
) -> Iterator[tuple[SourceFile, dict[str, Part] | Note]]:
    """Write the shards that a killed merge has not left, largest file first."""
    files = sorted(shards, key=lambda file: -file.size)
    small = sum(file.size for file in files) < _SMALL_BYTES and len(files) < 16
    jobs = [(file, shards[file]) for file in files]
    return zip(files, engine.map(_read_file, jobs, "Reading files", small=small), strict=True)


def _read_file(job: tuple[SourceFile, Path]) -> dict[str, Part] | Note:
    """Return the parts in a file's shard, or the reason why the file gives none."""
    file, shard = job
    if shard.exists():
        return read_parts(shard)
    try:
        return write_shard(shard, file, registry.read(file.location))
    except Unreadable as error:
        code, cause = error.code, str(error)
    except (ArithmeticError, LookupError, TypeError, ValueError, msgspec.MsgspecError) as error:
        # Content that no reader foresaw costs that file, not the merge.
        code = Unreadable.code
        cause = f"its content could not be interpreted ({type(error).__name__}: {error})"
    return Note(code, f"skipped: {cause}", file=file.path)


def _plans_of(old: Store) -> list[RunPlan]:
    plans = list(_stored_plans(old))
    return plans if old.manifest.is_screened else redact_old_plans(plans)


def _stored_plans(old: Store) -> Iterator[RunPlan]:
    parts = read_parts(old.path)
    for run in old.runs:
        with reading(old.path) as file:
            given = hdf.read_document(file[f"runs/{run.number}"], "given", RunInfo)
        yield RunPlan(
            given,
            [
                Placed(old.path, f"parts/{part}", parts[f"parts/{part}"], number, base_ns)
                for number, rank in run.ranks().items()
                for part, base_ns in zip(rank.parts, rank.bases_ns, strict=True)
            ],
        )


def _nothing_usable(sources: Sources, notes: list[Note]) -> str:
    notes = sorted(notes, key=lambda note: note.code == Unreadable.code)
    causes = [f"{note.file}: {note.message.removeprefix('skipped: ')}" for note in notes]
    remedy = "Give a profiler's output, a campaign folder or a store."
    if len(causes) == 1:
        return f"{causes[0]}. {remedy}"
    where = ", ".join(map(str, sources.given))
    more = [f"and {len(causes) - 10:,} more"] if len(causes) > 10 else []
    return "\n  ".join([f"{where}: nothing usable was found. {remedy}", *causes[:10], *more])


@contextmanager
def _explaining_write_errors(out: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # HDF5 buries the system's error in a long message.
        code = re.search(r"[Ee]rrno (?:= )?(\d+)", str(error))
        cause = os.strerror(int(code[1])) if code else str(error)
        raise RankscopeError(
            f"{out}: the store could not be written: {cause}. Any earlier store is unchanged. "
            "Free some space, or choose another place with `merge --out` or RANKSCOPE_CACHE."
        ) from error
