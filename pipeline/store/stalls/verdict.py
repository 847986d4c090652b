"""Sorts a job's ranks into those that hold it up and those that wait for them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from msgspec.structs import replace

from rankscope._pipeline.store.stalls.flights import Flights
from rankscope._pipeline.store.stalls.frames import collective_in, is_computing, up_to_own_frame
from rankscope._pipeline.store.stalls.states import Party, RankState, Role, Stall


def judge(
    states: Sequence[RankState], size: int, idle_s: float | None = None, steps: int | None = None
) -> Stall | None:
    """Return who is where, or None if no rank has a stack or an open call to show."""
    by_rank = _by_rank(states)
    flights = Flights({s.rank: s.flight for s in states if s.flight}, size)
    waiting = {s.rank for s in states if _waits(s)}
    if not (waiting or any(state.stack for state in states)):
        return None
    # gloo records no send or receive, and nothing records a wait for the rendezvous.
    excused = {s.rank for s in states if s.waits and not (s.flight and s.flight.open)}
    roles = flights.blamed(excused)
    roles = roles or _by_stack(by_rank, waiting, size) or flights.jammed()
    roles = roles or _by_call(by_rank, flights, size)
    if len(roles) == size and set(roles.values()) == {"device"}:
        roles = dict.fromkeys(roles, "stuck")
    return Stall(parties=_parties(by_rank, roles, flights), idle_s=idle_s, steps=steps)


def without_blame(states: Sequence[RankState]) -> Stall:
    """Return who is where in a job that is advancing."""
    return Stall(parties=_parties(_by_rank(states), {}, Flights({}, 0)))


def _by_rank(states: Sequence[RankState]) -> dict[int, RankState]:
    """Cut the stacks that keep changing at the user's own code. The rest is chance."""
    return {
        state.rank: replace(state, stack=up_to_own_frame(state.stack))
        if state.sign in ("moving", "working") and not state.waits
        else state
        for state in states
    }


def _waits(state: RankState) -> bool:
    return state.waits or bool(state.flight and state.flight.open)


def _parties(
    by_rank: Mapping[int, RankState], roles: Mapping[int, Role], flights: Flights
) -> list[Party]:
    parties = defaultdict(list)
    for rank in sorted(by_rank.keys() | roles.keys()):
        state = by_rank.get(rank) or RankState(rank=rank)
        role = roles.get(rank, "waiting" if _waits(state) else "other")
        if role == "silent" and (state.stack or state.sign):
            role = "absent"
        call = flights.telling_call(rank, role)
        # A call to a GPU returns at once, so the stack may be far from the one that went astray.
        is_astray = role == "mismatch" or not state.stack
        stack = call.stack if call and call.stack and is_astray else state.stack
        named = flights.describe(call) if call else collective_in(stack)
        parties[role, stack, named, state.sign].append(state)
    found = [
        Party(
            role=role,
            ranks=[state.rank for state in own],
            hosts=list(dict.fromkeys(state.host for state in own if state.host)),
            stack=stack,
            call=call,
            sign=sign,
        )
        for (role, stack, call, sign), own in parties.items()
    ]
    return sorted(found, key=lambda party: (not party.is_culprit, len(party.ranks)))


def _by_stack(states: Mapping[int, RankState], waiting: set[int], size: int) -> dict[int, Role]:
    """Blame the ranks that do not wait. Without any that do, blame those that are elsewhere."""
    places = {r: s.stack for r, s in states.items() if s.stack or s.sign or r in waiting}
    if not any(places.values()):
        return {}
    odd = _minority(places)
    if not waiting:
        return dict.fromkeys(odd, "odd") or dict.fromkeys(places, "stuck")
    free = places.keys() - waiting
    # Once its GPU's queue is full, a rank waits in whichever operator comes next.
    if odd and all(is_computing(places[rank]) for rank in places.keys() - odd):
        return dict.fromkeys(odd & free, "absent") or dict.fromkeys(odd if free else (), "odd")
    silent = set(range(size)) - places.keys() if 2 * len(places) >= size else set()
    return dict.fromkeys(free, "absent") or dict.fromkeys(silent, "silent")


def _by_call(states: Mapping[int, RankState], flights: Flights, size: int) -> dict[int, Role]:
    """Where all ranks wait, blame those that wait in another call than most."""
    states = {rank: state for rank, state in states.items() if state.stack or state.flight}
    if 2 * len(states) < size:
        return {}
    calls = {rank: flights.telling_call(rank, "waiting") for rank in states}
    by_call = {rank: call and (call.group, call.seq, call.op) for rank, call in calls.items()}
    by_stack = {rank: state.stack for rank, state in states.items()}
    if any(calls.values()):
        return dict.fromkeys(_minority(by_call), "mismatch")
    return dict.fromkeys(_minority(by_stack), "odd") or dict.fromkeys(states, "stuck")


def _minority(places: Mapping[int, Hashable]) -> set[int]:
    """Return the ranks outside the commonest place, or in a tie those at the rarest ones."""
    counts = Counter(places.values())
    most = max(counts.values())
    if len(counts) > 1 and min(counts.values()) == most:
        return set(places)
    return {rank for rank, place in places.items() if counts[place] < most}
