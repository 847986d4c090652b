"""Turn calls of models, optimizers and the marker into steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from . import torchscript
from .batches import Entry, Supply, batch_size, count_samples, loaded_size, tensors_in
from .clock import Mark, mark
from .rollouts import is_rollout
from .stacks import place_in_script
from .tokens import count_tokens, reads_tokens, tokens_in

SOURCES = ("module", "optimizer", "marker")
"""From the worst to the best."""
PATIENCE = 16
"""After this many rounds of work without the closing call, the loop has changed its shape."""
_MOST_ENTRIES = 4096
_RECURRENT_CELLS = ("RNNCell", "LSTMCell", "GRUCell")


class StepEnd(NamedTuple):
    source: str
    began: Mark
    """The start of this source's first step."""
    ended: Mark
    samples: int | None
    late: bool = False
    """The program has moved on since, so this is no place to start a profiler or to stop."""
    prefetch_depth: int = 0
    """The most batches that any DataLoader keeps ready."""
    input_shape: tuple[int, ...] = ()
    """Of the latest input whose first dimension was taken for the batch."""
    tokens: int | None = None
    idle_calls: int = 0
    """The calls of models without gradients, in a script that trains."""
    idle_place: str | None = None
    """Where the script made the first of them."""
    is_rollout: bool = False
    """They collect experience to train on."""


class Verdict(NamedTuple):
    ended_before: bool
    """The previous call turns out to have ended the first step."""
    ends: bool


class Cycle:
    """Learns the closing call from the first step, which is over when its first caller is back.

    So two optimizers, a GAN's alternating updates and ZeRO-3's call per sub-group make one step.
    """

    def __init__(self) -> None:
        self._closer: tuple[int, int] | None = None
        self._last: tuple[int, int] | None = None
        self._seen: set[int] = set()
        self._calls: dict[int, int] = {}
        self._rounds = 0

    @property
    def learning(self) -> bool:
        return self._closer is None and self._last is not None

    def feed(self, caller: int, after_work: bool) -> Verdict:
        """Take in a call, and say whether a step ends."""
        # `after_work`: the model ran since the last call. Horovod steps once before it has.
        if after_work:
            self._calls.clear()
            self._rounds += 1
        elif not self._rounds:
            return Verdict(False, False)
        self._calls[caller] = self._calls.get(caller, 0) + 1
        call = (caller, self._calls[caller])

        ended_before = False
        if self._closer is not None:
            if self._rounds > PATIENCE:
                self._closer = call
        elif after_work and (caller in self._seen or self._rounds > PATIENCE):
            self._closer, self._rounds, ended_before = self._last, 1, True
        else:
            self._seen.add(caller)
            self._last = call

        if call == self._closer:
            self._rounds = 0
        return Verdict(ended_before, call == self._closer)


class _Tally:
    """The step in progress, as one source of steps sees it."""

    def __init__(self, source: str, emit: Callable[[StepEnd], None]) -> None:
        self._source, self._emit = source, emit
        self._cycle = Cycle()
        self._began: Mark | None = None
        self._candidate: tuple[Mark, int, int, int] | None = None
        self._supply = Supply()
        self.backwards = 0
        self.entries: list[Entry] = []
        self.loaded: list[int] = []

    def begin(self, device: Any) -> None:
        if self._began is None:
            self._began = mark(device)

    def add(self, entry: Entry) -> None:
        if len(self.entries) < _MOST_ENTRIES:
            self.entries.append(entry)

    def load(self, size: int) -> None:
        if len(self.loaded) < _MOST_ENTRIES:
            self.loaded.append(size)

    def call(self, caller: int, after_work: bool, device: Any) -> None:
        verdict = self._cycle.feed(caller, after_work)
        if verdict.ended_before:
            self.flush()
        if verdict.ends:
            self.end(device)
        elif self._cycle.learning:
            self._candidate = (mark(device), len(self.entries), len(self.loaded), self.backwards)

    def end(self, device: Any, declared: int | None = None) -> None:
        ended = mark(device)
        measured, tokens = self._take(len(self.entries), len(self.loaded), self.backwards)
        samples = measured if declared is None else declared
        self._emit(StepEnd(self._source, self._began or ended, ended, samples, tokens=tokens))

    def flush(self) -> None:
        if self._candidate:
            (ended, *counts), self._candidate = self._candidate, None
            samples, tokens = self._take(*counts)
            began = self._began or ended
            self._emit(StepEnd(self._source, began, ended, samples, late=True, tokens=tokens))

    def _take(self, entries: int, loaded: int, backwards: int) -> tuple[int | None, int | None]:
        """Count the samples and the tokens of a step that has ended."""
        calls, batches = self.entries[:entries], self.loaded[:loaded]
        del self.entries[:entries], self.loaded[:loaded]
        self.backwards -= backwards
        if max(entries, loaded) >= _MOST_ENTRIES:
            return None, None
        seen = count_samples(calls, batches, backwards)
        return self._supply.limit(seen, batches), count_tokens(calls, backwards, seen)


class StepFinder:
    """Follows every source of steps until a better one has shown itself."""

    def __init__(self, wanted: str, emit: Callable[[StepEnd], None]) -> None:
        self._emit = emit
        self._tallies = {s: _Tally(s, self._ended) for s in SOURCES if wanted in ("auto", s)}
        self._time_major: dict[tuple[int, type], bool] = {}
        self._reads_tokens: dict[tuple[int, type], bool] = {}
        self._loader_size: int | None = None
        self.backwards = self.model_calls = self._updates = self._prefetch_depth = 0
        self._input_shape: tuple[int, ...] = ()
        self._idle_calls = 0
        self._idle: dict[str, Any] = {}
        self._worked = False
        self._closure_began: int | None = None
        self.device: Any = None
        if "marker" in self._tallies:
            self._tallies["marker"].begin(None)

    def model_called(
        self,
        torch: Any,
        module: Any,
        device: Any,
        arguments: Any,
        tensors: list[Any],
        is_a_stage: bool,
    ) -> None:
        self.model_calls += 1
        self.use(device)
        self._work()
        if not torch.is_grad_enabled():
            if not self._idle_calls:
                self._idle = {"idle_place": place_in_script(), "is_rollout": is_rollout()}
            self._idle_calls += 1
        if any(tensor.grad_fn is not None for tensor in tensors):
            return
        if self._closure_began not in (None, self.backwards):
            return  # L-BFGS evaluates the same batch again and again.
        size = batch_size(tensors, self._is_time_major(module), self._loader_size)
        if size and size == tensors[0].shape[0]:
            self._input_shape = tuple(tensors[0].shape)
        if (key := (id(module), type(module))) not in self._reads_tokens:
            self._reads_tokens[key] = reads_tokens(module, is_a_stage)
        tokens = tokens_in(arguments, tensors) if self._reads_tokens[key] else None
        entry = Entry(id(module), size, self.backwards, self._updates, tokens, is_a_stage)
        for tally in self._counting(torch):
            tally.add(entry)

    def model_returned(self, module: Any) -> None:
        if "module" in self._tallies:
            self._tallies["module"].call(id(module), True, self.device)

    def batch_loaded(self, torch: Any, batch: Any, loader_size: int | None, depth: int) -> None:
        self._prefetch_depth = max(self._prefetch_depth, depth)
        self._loader_size = loader_size
        if loader_size:
            size = loaded_size(tensors_in(batch, torch.Tensor), loader_size)
            for tally in self._counting(torch):
                tally.load(size)

    def backward_ran(self) -> None:
        self.backwards += 1
        for tally in self._tallies.values():
            tally.backwards += 1
        self._work()

    def optimizer_called(self) -> None:
        self._closure_began = self.backwards

    def optimizer_returned(self, optimizer: int, device: Any) -> None:
        self.use(device)
        self._closure_began = None
        self._updates += 1
        worked, self._worked = self._worked, False
        if "optimizer" in self._tallies:
            self._tallies["optimizer"].call(optimizer, worked, self.device)

    def marked(self, samples: int | None, device: Any) -> None:
        if self.device is None:
            self.device = device
        if "marker" in self._tallies:
            self._tallies["marker"].end(self.device, samples)

    def flush(self) -> None:
        """End a first step at exit, when it need wait no longer for the second."""
        for tally in reversed(list(self._tallies.values())):
            tally.flush()

    def _ended(self, step: StepEnd) -> None:
        if step.source in self._tallies:
            for worse in SOURCES[: SOURCES.index(step.source)]:
                self._tallies.pop(worse, None)
            more: dict[str, Any] = {"prefetch_depth": self._prefetch_depth}
            if step.source != "module":
                more.update(self._idle, idle_calls=self._idle_calls)
                self._idle_calls = 0
            self._emit(step._replace(input_shape=self._input_shape, **more))

    def _counting(self, torch: Any) -> list[_Tally]:
        """Return the tallies that count a call. Without gradients, a training only validates."""
        if torch.is_grad_enabled():
            return list(self._tallies.values())
        trains = {"optimizer": True, "module": False, "marker": self.backwards > 0}
        return [tally for source, tally in list(self._tallies.items()) if not trains[source]]

    def use(self, device: Any) -> None:
        # With offloading, some parameters are on the CPU while the GPU does the work.
        if device is not None and (self.device is None or self.device.type != "cuda"):
            self.device = device

    def _work(self) -> None:
        self._worked = True
        for tally in self._tallies.values():
            tally.begin(self.device)

    def _is_time_major(self, module: Any) -> bool:
        key = (id(module), type(module))
        if key not in self._time_major:
            flags = (vars(part).get("batch_first") for part in module.modules())
            # A recurrent cell is stepped through by the model, over either dimension.
            cells = any(type(part).__name__ in _RECURRENT_CELLS for part in module.modules())
            cells = cells or any(map(torchscript.may_be_time_major, module.modules()))
            self._time_major[key] = cells or any(flag is False for flag in flags)
        return self._time_major[key]
