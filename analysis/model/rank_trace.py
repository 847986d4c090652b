"""The events of one rank, and what several analyses derive from them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import h5py

from rankscope._analysis.core.intervals import NEVER, Intervals
from rankscope._analysis.model.rank import Rank, capture_in
from rankscope._analysis.trace.allocations import Usage, usages
from rankscope._analysis.trace.fetches import unmarked_fetches
from rankscope._analysis.trace.operator_tree import OperatorTree, build_operator_tree
from rankscope._pipeline.store.context import context_of
from rankscope._pipeline.store.events import Events
from rankscope._pipeline.store.parts import Part
from rankscope._pipeline.store.reader import reading
from rankscope._pipeline.store.schema import Kind


@dataclass(frozen=True)
class RankTrace:
    """A rank's events. It holds the store open, and so never leaves the scanning process."""

    rank: Rank
    file: h5py.File

    @cached_property
    def events(self) -> Events:
        return self.rank.stored.events(self.file)

    @cached_property
    def parts(self) -> list[Part]:
        return self.rank.stored.infos(self.file)

    @cached_property
    def unmarked_fetches(self) -> Intervals:
        """The waits for input in someone's own recording. Capture marks those that it sees."""
        return NEVER if capture_in(self.parts) else unmarked_fetches(self.events, self.rank.marks)

    @cached_property
    def tree(self) -> OperatorTree:
        stacks = context_of(capture_in(self.parts)).stacks
        return replace(build_operator_tree(self.events, frames=True), stacks=stacks)

    @cached_property
    def longest_tree(self) -> OperatorTree:
        """Return `tree`, unless Python's frames crowded operators out of it."""
        if self.tree.until_ns is None or not any(p.count([Kind.PYTHON]) for p in self.parts):
            return self.tree
        return build_operator_tree(self.events, frames=False)

    @cached_property
    def memory(self) -> list[Usage]:
        return usages(self.events)


def traces(ranks: Iterable[Rank]) -> Iterator[RankTrace]:
    """Yield the trace of each rank in turn, opening their store once."""
    if ranks := list(ranks):
        with reading(ranks[0].stored.path) as file:
            yield from (RankTrace(rank, file) for rank in ranks)


@contextmanager
def trace_of(rank: Rank) -> Iterator[RankTrace]:
    # `yield from` would pass the caller's errors to `reading`, which would blame the store.
    for trace in traces([rank]):  # noqa: UP028
        yield trace
