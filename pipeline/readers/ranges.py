"""What the texts of NVTX's and ROCTx's ranges and marks mean. PyTorch writes the same to both."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import msgspec

from rankscope._pipeline.readers import kineto
from rankscope._pipeline.readers.chrome_columns import EventSite
from rankscope._pipeline.readers.kineto_kinds import interpret
from rankscope._pipeline.store.handover import GroupInfo
from rankscope._pipeline.store.schema import MAX_RANKS, NONE, Kind

CAPTURE_RANGE = "rankscope"
"""Capture puts it round all that it has the tool record."""

_CAPTURE = "rankscope: "
_UNFINISHED = "Unfinished step"
# As torch.autograd.profiler.emit_nvtx writes it, after the name. Each piece may be absent.
_SUFFIX = re.compile(
    r", (?=(?:stashed )?seq ?=|op_id = |sizes = )"
    r"(?:(?:stashed )?seq ?= ?(-?[0-9]{1,15})(?:, )?)?(?:op_id = [0-9]+(?:, )?)?"
    r"(?:sizes = (\[[][0-9, -]*\]))?"
)
_NCCL_CALL = re.compile(r"nccl[A-Z]\w+")
_MPI_CALL = re.compile(r"MPI_[A-Z][a-z_]+")
_INPUT = re.compile(
    r"(.*\.)?\w*DataLoaderIter\.__next__"
    r"|data[ _-]?load(er|ing)?|(load|get|fetch|next)[ _-](data|batch)",
    re.IGNORECASE,
)
SEQUENCED = (Kind.OPERATOR, Kind.WRAPPER, Kind.BACKWARD)
_SIZED = (Kind.OPERATOR, Kind.COMM_CALL, Kind.COMM_SPAN)

_Rank = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANKS)]


class _Distributed(msgspec.Struct):
    rank: _Rank | None = None
    world_size: _Rank | None = None
    pg_config: Any = None


class _Collective(msgspec.Struct):
    name: str
    sizes: Any = None
    dtype: str | None = None
    group: str | None = None


class _FromCapture(msgspec.Struct):
    """The facts that capture adds, which Kineto would have recorded and NVTX does not."""

    distributed: _Distributed | None = msgspec.field(name="distributedInfo", default=None)
    collectives: list[_Collective] | None = None


@dataclass
class Marks:
    rank: int | None = None
    world_size: int | None = None
    groups: list[GroupInfo] = field(default_factory=list)
    domains: dict[int, str] = field(default_factory=dict)
    unfinished_ns: list[int] = field(default_factory=list)
    """Times inside steps that the end of the program cut short."""
    collectives: dict[tuple[str, str], list[_Collective]] = field(default_factory=dict)

    def add(self, text: str, time_ns: int) -> None:
        """Take in a mark, if capture made it."""
        if text == _UNFINISHED:
            self.unfinished_ns.append(time_ns)
        elif text.startswith(_CAPTURE):
            _add_capture(self, text.removeprefix(_CAPTURE))

    def cut_short(self, start_ns: int, end_ns: int) -> bool:
        return any(start_ns <= at <= end_ns for at in self.unfinished_ns)

    def facts_of(self, name: str, shapes: object) -> dict[str, Any]:
        """Return the type and group of a collective, if all of that name and size agree on them."""
        alike = self.collectives.get((name, repr(shapes)), [])
        dtypes, names = {c.dtype for c in alike}, {c.group for c in alike}
        facts: dict[str, Any] = {}
        if len(dtypes) == 1 and None not in dtypes:
            facts["dtypes"] = list(dtypes)
        # gloo's groups are known from its threads, for certain.
        for group in self.groups if not name.startswith("gloo:") else ():
            if names == {group.name}:
                facts |= {"group": group.name, "members": group.members, "group_size": group.size}
        return facts


class Range(NamedTuple):
    """A range's text, without what differs from call to call."""

    name: str
    is_torch: bool
    has_seq: bool
    sizes: str | None


def parsed(text: str) -> tuple[Range, int]:
    """Return a range, and autograd's sequence number."""
    if suffix := _SUFFIX.search(text):
        sequence = max(NONE, int(suffix[1] or NONE))
        return Range(text[: suffix.start()], True, sequence >= 0, suffix[2]), sequence
    return Range(text, text.startswith("aten::"), False, None), NONE


def kind_and_facts(found: Range, domain: str | None, marks: Marks) -> tuple[Kind, dict[str, Any]]:
    kind = _kind(found.name, domain, found.is_torch, found.has_seq)
    shapes = _shapes(found.sizes) if kind in _SIZED else None
    return kind, {"shapes": shapes, **marks.facts_of(found.name, shapes)}


def edges_of_nested(changes: Iterable[tuple[int, int]]) -> list[int]:
    """Return when the outermost ranges begin and end, in turn, from times with a 1 or a -1."""
    edges: list[int] = []
    depth = 0
    for time_ns, change in changes:
        was, depth = depth, max(0, depth + change)
        edges += [time_ns] * (bool(was) != bool(depth))
    return edges


def _kind(name: str, domain: str | None, is_torch: bool, has_seq: bool) -> Kind:
    if not is_torch:
        if _NCCL_CALL.fullmatch(name) and domain in ("NCCL", None):
            return Kind.COMM_CALL
        if _MPI_CALL.fullmatch(name) and domain == "MPI":
            return Kind.COMM_CALL
        # These two are from `nsys profile --pytorch=functions-trace`.
        if domain == "PyTorch" and name.endswith(".step"):
            return Kind.OPTIMIZER
        if domain == "PyTorch" and name.rpartition(".")[2] == "backward":
            return Kind.BACKWARD
    meaning = interpret(
        EventSite("cpu_op" if is_torch else "user_annotation", name, 0, 0, "", False)
    )
    kind = meaning.kind if meaning else Kind.ANNOTATION
    # `record_function` writes the same suffix as an operator, but never a sequence number.
    if kind == Kind.WRAPPER and not has_seq and "autograd::" not in name:
        kind = Kind.ANNOTATION
    return Kind.INPUT if kind == Kind.ANNOTATION and _INPUT.fullmatch(name) else kind


def _shapes(sizes: str | None) -> Any:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(sizes) if sizes else None
    return None


def _add_capture(marks: Marks, text: str) -> None:
    try:
        said = msgspec.json.decode(text, type=_FromCapture)
    except (msgspec.DecodeError, RecursionError):
        return  # The user's own mark, which happens to start alike.
    if said.distributed and said.distributed.rank is not None:
        marks.rank, marks.world_size = said.distributed.rank, said.distributed.world_size or None
        marks.groups = list(kineto.process_groups(said.distributed.pg_config, marks.rank))
    for call in said.collectives or []:
        marks.collectives.setdefault((call.name, repr(call.sizes)), []).append(call)
