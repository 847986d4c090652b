"""How the script has set up its loaders and its model, which advice must know to be exact."""

from __future__ import annotations

import os
import sys
from collections import Counter
from typing import Any

from .compilations import Compilations
from .exchanges import Exchanges
from .fingerprints import Fingerprints
from .stacks import StackSampler, place_in_script

_MOST_LOADERS = 16
_LIGHTNING = "/trainer/trainer.py"


def uncompiled(model: Any) -> Any:
    """Return the model inside torch.compile's. TorchScript's table of children is no dict."""
    return dict(model._modules.items()).get("_orig_mod", model)


class Choices:
    def __init__(self) -> None:
        self.exchanges = Exchanges()
        self.stacks = StackSampler()
        self.inputs, self.compilations = Fingerprints(), Compilations()
        self._places: dict[str, str | None] = {}
        self._facts: dict[str, Any] = {}
        self._loaders: dict[int, dict[str, Any]] = {}
        self._waited_ns: Counter[int] = Counter()
        if hasattr(os, "sched_getaffinity"):
            self._facts["cpu_affinity_at_start"] = sorted(os.sched_getaffinity(0))

    def loader_started(self, torch: Any, loader: Any) -> None:
        if len(self._loaders) < _MOST_LOADERS:
            self._loaders[id(loader.dataset)] = {
                "workers": int(loader.num_workers),
                "prefetch_factor": int(loader.prefetch_factor or 0),
                "pin_memory": bool(loader.pin_memory),
                "persistent": bool(loader.persistent_workers),
                "iterable": isinstance(loader.dataset, torch.utils.data.IterableDataset),
                "place": place_in_script(),
            }

    def waited_for(self, dataset: Any, time_ns: int) -> None:
        if id(dataset) in self._loaders:
            self._waited_ns[id(dataset)] += time_ns

    def model_found(self, torch: Any, model: Any) -> None:
        model = uncompiled(model)
        if isinstance(model, torch.nn.parallel.DistributedDataParallel):
            self._facts["ddp"] = {
                "bucket_bytes": int(getattr(model, "bucket_bytes_cap", 0)),
                "find_unused_parameters": bool(model.find_unused_parameters),
                "has_hook": bool(getattr(model, "_comm_hooks", None)),
            }

    def set_here(self, setting: str) -> None:
        self._places[setting] = place_in_script()

    def model_called(self, torch: Any) -> None:
        """Note anomaly detection, which a `with` block may switch on for some steps only."""
        self._facts["anomaly_detection"] = bool(torch.is_anomaly_enabled())

    def anomaly_detection_set(self, torch: Any) -> None:
        if torch.is_anomaly_enabled():
            frame: Any = sys._getframe(1)
            while frame and not frame.f_code.co_filename.endswith(_LIGHTNING):
                frame = frame.f_back
            # A script may also switch it on in a hook that Lightning calls.
            by_trainer = frame and getattr(frame.f_locals.get("self"), "_detect_anomaly", False)
            self.set_here("Trainer(detect_anomaly=True)" if by_trainer else "set_detect_anomaly")

    def saved_from(self, function: str) -> None:
        self._facts["checkpoint"] = {"function": function, "place": place_in_script()}

    def describe(self) -> dict[str, Any]:
        """Return the facts for the rank's context, with the loader that was waited for longest."""
        slowest = [self._loaders[key] for key, _ in self._waited_ns.copy().most_common(1)]
        loader = {"loader": slowest[0]} if slowest else {}
        seen = {"inputs": self.inputs.describe(), "compiled": self.compilations.describe()}
        seen |= self.exchanges.describe()
        return {**self._facts, **loader, **seen, "places": self._places.copy()}
