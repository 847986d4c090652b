"""Facts that are worked out from a run or a campaign, each at most once.

Calling a fact always gives its value. What it `needs` only tells `graph.compute` which ranks to
scan beforehand, in parallel and in one pass. Callers must leave a value unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rankscope._analysis.model.rank_trace import traces

if TYPE_CHECKING:
    from rankscope._analysis.model.campaign import Campaign
    from rankscope._analysis.model.rank import Rank
    from rankscope._analysis.model.run import Run

Owner = TypeVar("Owner", "Run", "Campaign")
Value = TypeVar("Value")


class Fact(Generic[Owner, Value]):
    """A function of a run or of a campaign, whose value is kept in its owner's `derived`."""

    __qualname__: str

    def __init__(self, work: Callable[[Owner], Value], needs: Iterable[Fact[Any, Any]]) -> None:
        update_wrapper(self, work, updated=())
        self._work: Callable[[Owner], Value] = work
        self.needs = tuple(needs)

    def __call__(self, owner: Owner) -> Value:
        if self not in owner.derived:
            owner.derived[self] = self._work(owner)
        value: Value = owner.derived[self]
        return value

    def __reduce__(self) -> str:
        """Send the fact to a worker by its name, as pickle does a function."""
        return self.__qualname__


class RunFact(Fact["Run", Value]):
    """A fact that depends on one run alone."""


class CampaignFact(Fact["Campaign", Value]):
    """A fact that combines runs. `runs` chooses those whose own facts it needs."""

    def __init__(
        self,
        work: Callable[[Campaign], Value],
        needs: Iterable[Fact[Any, Any]],
        runs: Callable[[Campaign], Iterable[Run]] | None = None,
    ) -> None:
        super().__init__(work, needs)
        self.runs = runs or (lambda campaign: campaign.runs)


class Scan(RunFact[dict[int, Value]]):
    """The results of a task on the events of some ranks, by rank."""

    def __init__(
        self,
        task: Callable[..., Value],
        ranks: Callable[[Run], Iterable[Rank]],
        given: Callable[[Run, Rank], Any] | None,
        fold: Callable[[list[Any]], Any] | None,
    ) -> None:
        super().__init__(lambda run: self.now(run, ranks(run)), ())
        update_wrapper(self, task, updated=())
        self.task, self.ranks, self._given, self._fold = task, ranks, given, fold

    def arguments(self, run: Run, rank: Rank) -> tuple[Any, ...]:
        return (self._given(run, rank),) if self._given else ()

    def folded(self, results: dict[int, Value]) -> dict[int, Value]:
        if not (self._fold and results):
            return results
        return {min(results): self._fold(list(results.values()))}

    def now(self, run: Run, ranks: Iterable[Rank]) -> dict[int, Value]:
        """Scan those ranks in this process."""
        return self.folded(
            {t.rank.number: self.task(t, *self.arguments(run, t.rank)) for t in traces(ranks)}
        )


def per_run(*needs: Fact[Any, Any]) -> Callable[[Callable[[Run], Value]], RunFact[Value]]:
    """Make a function of a run a fact."""
    return partial(RunFact, needs=needs)


def per_campaign(
    *needs: Fact[Any, Any], runs: Callable[[Campaign], Iterable[Run]] | None = None
) -> Callable[[Callable[[Campaign], Value]], CampaignFact[Value]]:
    """Make a function of a campaign a fact."""
    return partial(CampaignFact, needs=needs, runs=runs)


def scan(
    ranks: Callable[[Run], Iterable[Rank]],
    given: Callable[[Run, Rank], Any] | None = None,
    fold: Callable[[list[Any]], Any] | None = None,
) -> Callable[[Callable[..., Value]], Scan[Value]]:
    """Make a function of a `RankTrace` a scan of the run's `ranks`.

    `given` supplies its second argument. `fold` joins the results of a batch of ranks into one,
    which bounds the memory that they take.
    """
    return partial(Scan, ranks=ranks, given=given, fold=fold)
