"""Compiles the library that a run preloads, once for each version of its source."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from rankscope._base import atomic
from rankscope.errors import RankscopeError

_SOURCE = Path(__file__).with_name("library")
# Without libc at the link no symbol gets a version, so the library loads in older containers too.
# The stack protector and fortified calls would need such symbols.
_OPTIONS = (
    "-std=gnu11 -O2 -shared -fPIC -fvisibility=hidden -nostdlib -fno-stack-protector "
    "-U_FORTIFY_SOURCE -fno-delete-null-pointer-checks -Wl,-Bsymbolic,--no-as-needed"
)
_LIBRARIES = "-l:libdl.so.2 -lgcc"
_REMEDY = (
    "Load a compiler (`module load gcc`), or name one in CC. To let the runs change your files "
    "for real instead, give --writable /."
)


def name() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCE.glob("*.[ch]")))
    digest = hashlib.sha256(sources + f"{_OPTIONS} {platform.machine()}".encode()).hexdigest()
    return f"librankscope-{digest[:12]}.so"


def cached() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home.absolute() / "rankscope" / name()


def library() -> bytes:
    with suppress(OSError):
        return cached().read_bytes()
    content = _compiled()
    with suppress(OSError):
        cached().parent.mkdir(parents=True, exist_ok=True)
        atomic.write_bytes(cached(), content)
    return content


def deploy(folder: Path) -> None:
    """Put the library where the nodes see it, since they may have no compiler."""
    if not (folder / name()).exists():
        atomic.write_bytes(folder / name(), library())


def _compilers() -> list[list[str]]:
    """List the compilers, the system's gcc first: a Cray's `cc` links MPI into everything."""
    named = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else []
    return [["/usr/bin/gcc"], *named, ["gcc"], ["clang"], ["cc"]]


def _compiled() -> bytes:
    problem = "there is no C compiler"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "library.so")
        sources = sorted(map(str, _SOURCE.glob("*.c")))
        words = [*_OPTIONS.split(), *sources, *_LIBRARIES.split(), "-o", str(out)]
        for compiler in (compiler for compiler in _compilers() if shutil.which(compiler[0])):
            done = subprocess.run([*compiler, *words], capture_output=True, text=True, check=False)
            if done.returncode == 0:
                return out.read_bytes()
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            problem = f"{compiler[0]} failed ({errors[0] if errors else done.returncode})"
    raise RankscopeError(
        f"The library that protects your files cannot be built: {problem}. {_REMEDY}"
    )
