"""Deployed as `sitecustomize.py`, which Python imports before any script.

Every Python that the job starts reads this file, so its syntax is also that of old ones.
"""

import os
import sys

if __name__ == "sitecustomize" and sys.version_info[0] > 2:
    from importlib import import_module, machinery, util

    for _name, _part in (("RANKSCOPE_PROTECTION", "protected"), ("RANKSCOPE_CAPTURE", "process")):
        if sys.hexversion >= 0x03090000 and os.environ.get(_name):
            try:
                import_module("_rankscope_capture." + _part).start()
            except Exception as error:
                sys.stderr.write("rankscope: capture did not start: " + repr(error) + "\n")

    # This file hides the environment's own sitecustomize, which must still run.
    _here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    _path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    _later = _path[_path.index(_here) :] if _here in _path else []
    _spec = machinery.PathFinder.find_spec(__name__, [entry for entry in _later if entry != _here])
    if _spec and _spec.loader:
        sys.modules[__name__] = util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[__name__])
