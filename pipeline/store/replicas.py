"""Finds which ranks work on the same samples, from the exchanges that capture recorded.

A *replica* is a set of ranks that work on the same samples. Under DDP, each rank is one.
"""

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass

from rankscope._base.disjoint import DisjointSets
from rankscope._pipeline.store.context import SUMS, Context, Exchange
from rankscope._pipeline.store.roles import ranks_in, role_named

VARIABLE = "RANKSCOPE_RANKS_PER_SAMPLE"
_DOUBTS = {
    "split_input": "the ranks split the first dimension of the input, which may not be the batch",
    "unseen": "compiled code communicates inside the model",
    "given_gradient": "the backward pass is handed a gradient, as in a pipeline",
}
_ACTIVATIONS = "the ranks exchange activations in a way that does not show whose samples they are"


@dataclass(frozen=True)
class Sharing:
    replicas: dict[int, int]
    """For each rank, the lowest rank of its replica. Empty if that is unknown."""
    doubt: str | None = None
    """Why it is unknown."""
    sequence_parts: int | None = 1
    """The ranks among which each sequence is divided, if that is known."""


class _Reading(enum.Enum):
    SHARED = enum.auto()
    LIKELY_SHARED = enum.auto()
    """It links the ranks, but settles no other exchange's doubt."""
    UNKNOWN = enum.auto()


def sharing_of(
    facts: Mapping[int, Context], ranks: int, trace_shows_groups: bool = False
) -> Sharing:
    """Find the replicas from each rank's context. The trace counts only if that has no exchange."""
    if declared := {own.environment.get(VARIABLE) for own in facts.values()} - {None, ""}:
        return _as_declared(str(declared.pop()), ranks)
    seen = {exchange for own in facts.values() for exchange in own.exchanges}
    if trace_shows_groups and not seen:
        return Sharing({}, "some ranks communicate apart from the others")
    members = {text: ranks_in(text, ranks) for text in {exchange.members for exchange in seen}}
    groups = {exchange: members[exchange.members] for exchange in seen}
    groups = {exchange: group for exchange, group in groups.items() if len(group) > 1}
    names = {pair for own in facts.values() for pair in own.group_names}
    roles = {(role_named(name), ranks_in(text, ranks)) for name, text in names}
    # Experts are sent the tokens of other ranks' samples, which makes no rank share one.
    groups = {
        one: group
        for one, group in groups.items()
        if one.op != "all_to_all" or ("expert", group) not in roles or ("context", group) in roles
    }
    sharing = _judged(groups, ranks, any(own.backward_passes for own in facts.values()))
    if len(facts) < ranks and len(set(sharing.replicas.values())) not in (0, ranks):
        return Sharing({}, "ranks share samples, and the records of some are missing")
    return sharing


def _as_declared(text: str, ranks: int) -> Sharing:
    size = min(int(text), ranks) if re.fullmatch("[1-9][0-9]{0,8}", text) else 0
    if not size or ranks % size:
        return Sharing({}, f"{VARIABLE} is {text}, which does not divide {ranks:,} ranks")
    replicas = {rank: rank - rank % size for rank in range(ranks)}
    return Sharing(replicas, sequence_parts=1 if size == 1 else None)


def _judged(groups: Mapping[Exchange, tuple[int, ...]], ranks: int, trains: bool) -> Sharing:
    averaging = DisjointSets(group for one, group in groups.items() if one.reduces_gradients)
    under_ddp = DisjointSets(group for one, group in groups.items() if one.op == "ddp")
    readings = {
        one: _reading(one, averaging.hold(group), under_ddp.hold(group), trains)
        for one, group in groups.items()
    }
    links = [groups[one] for one, reading in readings.items() if reading is _Reading.SHARED]
    linked = DisjointSets(links)
    doubts = [
        _DOUBTS.get(one.op, _ACTIVATIONS)
        for one, reading in readings.items()
        if reading is _Reading.UNKNOWN and (one.op == "split_input" or not linked.hold(groups[one]))
    ]
    links += [groups[one] for one, reading in readings.items() if reading is _Reading.LIKELY_SHARED]
    # A gradient comes from another rank unless the ranks are seen to be tied in some other way.
    if not links and not averaging.hold(tuple(range(ranks))):
        doubts += [_DOUBTS[one.op] for one in groups if one.op == "given_gradient"]
    if doubts:
        return Sharing({}, min(doubts))
    replicas = DisjointSets(links)
    of_ranks = {rank: replicas.lowest(rank) for rank in range(ranks)}
    return Sharing(of_ranks, sequence_parts=_sequence_parts(groups, replicas))


def _sequence_parts(
    groups: Mapping[Exchange, tuple[int, ...]], replicas: DisjointSets
) -> int | None:
    if split := [len(group) for one, group in groups.items() if one.op == "context"]:
        return max(split)
    # Attention that is written by hand may pass keys round a ring, or trade heads for tokens.
    inside = (one for one in groups if one.phase == "model" and one.op in ("send", "all_to_all"))
    return None if any(replicas.hold(groups[one]) for one in inside) else 1


def _reading(one: Exchange, averaged: bool, under_ddp: bool, trains: bool) -> _Reading | None:
    """Judge whether an exchange shows shared samples, or return None if it says nothing.

    `averaged` means that the members reduce gradients, so that their models match.
    """
    if one.op in ("tensor", "pipeline", "context", "global_input"):
        return _Reading.SHARED
    # DDP broadcasts its buffers from C++.
    if one.op == "split_input" or (one.op == "unseen" and not under_ddp):
        return _Reading.UNKNOWN
    if one.phase == "backward" and one.op == "all_reduce" and one.like_batch and not averaged:
        # The gradient of an input to weights that are split, unless it may be a weight's.
        return None if one.like_parameter else _Reading.LIKELY_SHARED
    if one.phase not in ("model", "forward"):
        return None
    if one.op == "send":
        # Outside a model that only infers, this may be the results on their way to rank 0.
        if one.like_batch and (one.phase == "model" or (trains and not averaged)):
            return _Reading.SHARED
        return _Reading.UNKNOWN if one.like_batch or not averaged else None
    return _of_collective(one, averaged, under_ddp, trains)


def _of_collective(one: Exchange, averaged: bool, under_ddp: bool, trains: bool) -> _Reading | None:
    is_activation = one.differentiable or one.phase == "model"
    if one.op == "all_to_all":  # Experts, tables of embeddings and split sequences all need it.
        return _Reading.UNKNOWN if is_activation else None
    if one.dimensions < 2 or (one.like_parameter and not one.like_batch):
        return None  # FSDP's weights, batch norm's statistics, or metrics.
    if one.op in SUMS and one.like_batch:
        # Adding up rows makes sense only if they belong to the same samples on every rank.
        by_chance = averaged and (not one.differentiable or (under_ddp and one.dimensions == 2))
        return _Reading.SHARED if is_activation and not by_chance else _Reading.UNKNOWN
    if not is_activation:
        return None
    if averaged:  # A contrastive loss gathers a vector for each sample, and attention a sequence.
        may_be_split = one.like_batch and one.phase == "model" and not under_ddp
        return _Reading.UNKNOWN if one.dimensions > 2 or may_be_split else None
    gathers_outputs = one.op == "all_gather" and one.like_batch and trains
    return _Reading.LIKELY_SHARED if gathers_outputs else _Reading.UNKNOWN
