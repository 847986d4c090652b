"""Says in words who holds up a job."""

from collections.abc import Iterator, Sequence

from rankscope._base.wording import capitalised, counted, duration, listed, named_ranks, spans
from rankscope._pipeline.store.stalls.frames import own_frame
from rankscope._pipeline.store.stalls.states import Frame, Party, Stack, Stall

_MOST_CULPRITS, _MOST_WAITING, _MOST_HOSTS, _MOST_FRAMES = 4, 2, 4, 6
_SIGNS = {
    "gil": "holding the GIL",
    "moving": "still running code",
    "working": "still running the model",
}
_WITHOUT_A_STACK = {
    "absent": "never came to the call that others wait in, and waited for no one",
    "silent": "left no word, like a process that was killed or frozen",
}


def place(frame: Frame) -> str:
    return f"{frame.function} ({frame.file}:{frame.line})"


def who(ranks: Sequence[int], hosts: Sequence[str]) -> str:
    named = [*hosts[:_MOST_HOSTS], *["other hosts"] * (len(hosts) > _MOST_HOSTS)]
    return named_ranks(ranks) + (f" on {listed(named)}" if hosts else "")


def state(party: Party) -> str:
    """Say what a party was doing. It has no brackets, since a run's `reason` loses those."""
    frame = own_frame(party.stack)
    at = f"in {frame.function} at {frame.file}:{frame.line}" if frame else ""
    if party.sign == "ended":
        return "had left the script"
    if party.role == "device":
        return f"never finished {party.call}, though all its members had come"
    if party.role == "mismatch" and party.call:
        return f"called {party.call} {at}".strip()
    if party.role == "waiting" or (party.role == "stuck" and party.call):
        return " ".join(filter(None, ("waited", party.call and f"in {party.call}", at)))
    if not at:
        return _WITHOUT_A_STACK.get(party.role, "had no collective open")
    verb = "was" if len(party.ranks) == 1 else "were"
    return f"{verb} {at}" + (f", {_SIGNS[party.sign]}" if party.sign else "")


def _sentence(party: Party) -> str:
    return f"{capitalised(who(party.ranks, party.hosts))} {state(party)}."


def in_brief(stall: Stall) -> str:
    """Name the first culprits in a sentence or two."""
    return " ".join(map(_sentence, stall.culprits[:2])) or "No rank can be singled out."


def of_a_pause(stall: Stall) -> str:
    length = f" of at least {duration(1e6 * stall.idle_s)}" if stall.idle_s else ""
    return f"It ended in a pause{length}, too short to be called a hang. {in_brief(stall)}"


def evidence(stall: Stall) -> str:
    return " ".join(_evidence(stall))


def _evidence(stall: Stall) -> Iterator[str]:
    if stall.idle_s:
        steps = counted(stall.steps, "step") if stall.steps else None
        when = f"After {steps}" if steps else "Before its first step"
        yield f"{when}, the job stood still for at least {duration(1e6 * stall.idle_s)}."
    culprits = stall.culprits
    yield from map(_sentence, culprits[:_MOST_CULPRITS])
    if rest := [rank for party in culprits[_MOST_CULPRITS:] for rank in party.ranks]:
        yield f"The table `stacks` also blames {named_ranks(rest)}."
    if not culprits:
        yield "No rank can be singled out."
    # The largest party of those in a collective shows best what the job was to do next.
    waiting = sorted(
        stall.waiting, key=lambda party: (" among " not in (party.call or ""), -len(party.ranks))
    )
    yield from map(_sentence, waiting[:_MOST_WAITING])
    if more := sum(len(party.ranks) for party in waiting[_MOST_WAITING:]):
        yield f"{counted(more, 'more rank')} waited elsewhere."
    if first := next((party for party in culprits if party.stack), None):
        yield f"The stack of {named_ranks(first.ranks)}: {_outline(first.stack)}."


def _outline(stack: Stack) -> str:
    """Give the user's innermost frames, and the very last."""
    kept = [frame for frame in stack[:-1] if not frame.is_installed] or [*stack[:-1]]
    return " > ".join(map(place, [*kept, stack[-1]][-_MOST_FRAMES:]))


def stack_lines(stack: Stack) -> str:
    return "\n".join(map(place, stack))


def rows(stall: Stall) -> Iterator[dict[str, str | bool | None]]:
    for party in stall.parties:
        frame = own_frame(party.stack)
        yield {
            "culprit": party.is_culprit,
            "role": party.role,
            "ranks": ",".join(spans(party.ranks)),
            "hosts": ",".join(party.hosts) or None,
            "where": place(frame) if frame else None,
            "collective": party.call,
            "sign": party.sign,
            "stack": stack_lines(party.stack) or None,
        }
