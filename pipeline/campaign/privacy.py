"""Files for their owner alone, whatever the umask: they hold a command, its variables or output."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from rankscope._base import atomic


def write(target: Path, content: bytes) -> None:
    with atomic.replacing(target) as draft:
        create(draft).write_bytes(content)


def create(file: Path) -> Path:
    """Create a private file, such as a log before the program or Slurm opens it."""
    os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
    return file


def make_folder(folder: Path) -> Path:
    """Make a private folder, which also guards what others write into it with the user's umask."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    close(folder)
    return folder


def close(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):  # It may be gone, or on a file system without modes.
            mode = path.lstat().st_mode
            if mode & 0o077 and not stat.S_ISLNK(mode):
                path.chmod(stat.S_IMODE(mode) & ~0o077)
