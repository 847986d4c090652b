"""Spares the Pythons that tests start from searching torch's own objects for garbage.

Those searches take a third of the time in which a short training starts and ends. The Makefile
puts this module into `.venv`, where `quick_imports.pth` loads it under pytest only.
"""

import gc
from importlib._bootstrap import _module_locks as being_imported

_LARGE = ("torch", "transformers", "lightning", "deepspeed")


def _freeze_while_importing(phase: str, _: object) -> None:
    if phase == "stop" and any(name.startswith(_LARGE) for name in list(being_imported)):
        gc.freeze()


gc.callbacks.append(_freeze_while_importing)
