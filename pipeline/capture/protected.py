"""Python's part in protecting the user's files. The rest is a library that the run preloads."""

from __future__ import annotations

import functools
import getpass
import glob
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import script
from .imports import after_import

SETTINGS_VARIABLE = "RANKSCOPE_PROTECTION"
SCRATCH_VARIABLE = "RANKSCOPE_SCRATCH"
"""A node-local folder in which writes are real. It is removed after the run."""
CACHE_NOTES = "caches"

# People also point these variables at folders that hold their checkpoints, such as /scratch/me.
_REPOSITORIES = ("models--*", "datasets--*", "kernels--*", "blobs")
_CACHES = {
    # A variable, its default, and patterns for the parts of that folder that are caches.
    "HF_HOME": ("{cache}/huggingface", "hub", "datasets", "modules"),
    "TORCH_HOME": ("{cache}/torch", "hub", "kernels"),
    "HF_HUB_CACHE": ("", *_REPOSITORIES),
    "HUGGINGFACE_HUB_CACHE": ("", *_REPOSITORIES),
    "TRANSFORMERS_CACHE": ("", *_REPOSITORIES),
    "HF_DATASETS_CACHE": ("", "downloads", "*/*/[0-9]*.[0-9]*.[0-9]*"),
    "TORCH_EXTENSIONS_DIR": ("{cache}/torch_extensions",),
    "TORCHINDUCTOR_CACHE_DIR": ("{tmp}/torchinductor_{user}",),
    "TRITON_CACHE_DIR": ("~/.triton/cache",),
    "CUDA_CACHE_PATH": ("~/.nv/ComputeCache",),
    "MIOPEN_CUSTOM_CACHE_DIR": ("~/.cache/miopen",),
    "MIOPEN_USER_DB_PATH": ("~/.config/miopen",),
}
_NAME_OF_A_CACHE = re.compile("cache|extensions|inductor|triton|miopen|compiled", re.I)
_READ_THEIR_VARIABLES = ("torch", "huggingface_hub", "datasets")


def start() -> None:
    settings = Path(os.environ[SETTINGS_VARIABLE])
    words = os.fsdecode(settings.read_bytes()).split("\0")
    library = words[words.index("library") + 1]
    if Path(library).name not in Path("/proc/self/maps").read_text(errors="replace"):
        _restart_with(library, settings.with_name("refused"))
    actions: dict[str, Any] = dict.fromkeys(_READ_THEIR_VARIABLES, lambda _: _note_caches(settings))
    actions["wandb"] = functools.partial(_divert_wandb, settings.parent)
    after_import({**actions, "safetensors": _divert_safetensors})
    _note_caches(settings)


def _restart_with(library: str, refusal: Path) -> None:
    """Restart Python with the library, which a site's task prolog may drop from LD_PRELOAD."""
    try:
        others = os.environ.get("LD_PRELOAD", "")
        if library not in others:
            os.environ["LD_PRELOAD"] = f"{others}:{library}".lstrip(":")
            os.execv(sys.executable, [sys.executable, *script.command_line()])
        refusal.write_text(f"{library} protects your files, but does not load in {sys.executable}.")
    finally:
        os._exit(1)


def _caches() -> Iterator[str]:
    known = {"cache": os.environ.get("XDG_CACHE_HOME") or "~/.cache", "user": ""}
    known["tmp"] = os.environ.get("TMPDIR") or "/tmp"
    with suppress(KeyError, OSError):  # A container may not know the user.
        known["user"] = getpass.getuser()
    for variable, (default, *parts) in _CACHES.items():
        # Inductor keeps its compiled headers at the default place in any case.
        for named in filter(None, (os.environ.get(variable), default.format(**known))):
            real = os.path.realpath(os.path.expanduser(named))  # noqa: PTH111
            folder = Path(glob.escape(real))
            yield from (str(folder / part) for part in parts)
            if not parts and _NAME_OF_A_CACHE.search(folder.name):
                yield str(folder)


def _note_caches(settings: Path) -> None:
    """Note the caches' folders. Only this process knows them, as scripts may set the variables."""
    text = os.fsencode("\0".join(_caches()))
    note = settings.with_name(CACHE_NOTES) / f"{zlib.crc32(text):x}"
    with suppress(OSError):
        note.parent.mkdir(exist_ok=True)
        with note.open("xb") as file:
            file.write(text)


def _divert_safetensors(safetensors: Any) -> None:
    """Divert safetensors' writes: it renames its file by a system call that bypasses libc."""
    serialize = safetensors.serialize_file

    @functools.wraps(serialize)
    def serialize_file(tensor_dict: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        import ctypes

        draft = Path(filename).with_name(f".tmp{os.urandom(4).hex()}")
        actual = ctypes.create_string_buffer(4096)
        if ctypes.CDLL(None).rankscope_path_to_write(os.fsencode(draft), actual):
            return serialize(tensor_dict, filename, *args, **kwargs)  # Fails, as it should.
        result = serialize(tensor_dict, os.fsdecode(actual.value), *args, **kwargs)
        draft.replace(filename)
        return result

    safetensors.serialize_file = serialize_file


def _divert_wandb(attempt: Path, wandb: Any) -> None:
    """Give wandb real folders of the run, since its service is in Go and sees only real files."""

    def diverted(function: Any, **fixed: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            import tempfile

            scratch = os.environ[SCRATCH_VARIABLE]
            Path(scratch).mkdir(0o700, exist_ok=True)
            os.environ["WANDB_CACHE_DIR"] = scratch
            usual, tempfile.tempdir = tempfile.tempdir, scratch  # For the file with its port.
            try:
                return function(*args, **kwargs | fixed)
            finally:
                tempfile.tempdir = usual

        return call

    if hasattr(wandb, "setup"):  # Otherwise it is the folder of logs, imported as a package.
        wandb.init = diverted(wandb.init, dir=str(attempt))
        wandb.setup, wandb.login = diverted(wandb.setup), diverted(wandb.login)
