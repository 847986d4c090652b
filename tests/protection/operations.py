"""Seeded file operations: `operations.py plant|plant-linked|play SEED...`, a folder for each.

`plant` makes the user's files. `play` changes them at random, and prints every result as JSON.
"""
# pathlib would tidy the awkward paths.
# ruff: noqa: PTH101, PTH102, PTH103, PTH104, PTH106, PTH108, PTH109, PTH115, PTH116
# ruff: noqa: PTH100, PTH112, PTH123, PTH208, PTH211

import ctypes
import errno
import json
import os
import random
import shutil
import stat
import subprocess
import sys

NAMES = "abc"
libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = ctypes.c_void_p


def a_path(dice):
    parts = dice.choices(NAMES, k=dice.choice([1, 1, 1, 2, 2, 2, 3]))
    return "/".join(parts)


def a_likely_path(dice):
    """One that is there, or a name in a folder that is."""
    path = dice.choice(NAMES)
    while os.path.isdir(path) and len(path) < 8 and dice.random() < 0.7:
        path += "/" + dice.choice(NAMES)
    return path


def an_awkward_path(dice):
    path = a_likely_path(dice) if dice.random() < 0.8 else a_path(dice)
    form = dice.choice(["{}"] * 12 + ["{}/", "./{}", "{}/.", "{}/../a", "{root}/{}", "{}//b"])
    return form.format(path, root=os.getcwd())


def a_target(dice):
    return dice.choice([a_path(dice), dice.choice(NAMES), f"{os.getcwd()}/{a_path(dice)}"])


def plant(dice, files, folder=".", depth=0):
    """The user's files. If `files` is a list of those made so far, some get a second name."""
    for name in NAMES:
        path, kind = f"{folder}/{name}", dice.choice(["file", "file", "link", "none"] + ["dir"] * 3)
        if kind == "dir" and depth < 3:
            os.mkdir(path)
            plant(dice, files, path, depth + 1)
        elif kind == "link":
            os.symlink(a_target(dice), path)
        elif kind == "file" and files and dice.random() < 0.5:
            os.link(dice.choice(files), path)
        elif kind != "none":
            write(path, "w", f"was {path}")
            if files is not None:
                files.append(path)


def write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


def read(path):
    with open(path) as file:
        return file.read()


def write_in_c(path, mode, text):
    if not (file := libc.fopen(path.encode(), mode.encode())):
        raise OSError(ctypes.get_errno(), "fopen")
    libc.fputs(text.encode(), ctypes.c_void_p(file))
    libc.fclose(ctypes.c_void_p(file))


def read_while_writing(path, text):
    with open(path) as reader:
        write(path, "a", text)
        return reader.read()


def describe(status):
    is_folder = stat.S_ISDIR(status.st_mode)
    is_link = stat.S_ISLNK(status.st_mode)
    return [stat.filemode(status.st_mode), None if is_folder or is_link else status.st_size]


def dated(path):
    os.utime(path, (5, 7))
    return os.stat(path).st_mtime


def inside(path, action):
    home = os.getcwd()
    os.chdir(path)
    try:
        return os.getcwd(), action()
    finally:
        os.chdir(home)


def by_descriptor(path, action):
    fd = os.open(path, os.O_RDONLY)
    try:
        return action(fd)
    finally:
        os.close(fd)


def while_renamed(path, other, action):
    """`action` is given a way to rename the folder in which it works."""
    old, new = os.path.abspath(path), os.path.abspath(other)
    if os.path.lexists(new):
        return "taken"
    return action(lambda: os.rename(old, new))


def tree(folder="."):
    found = {}
    for entry in os.scandir(folder):
        status = entry.stat(follow_symlinks=False)
        assert entry.is_symlink() == stat.S_ISLNK(status.st_mode)
        if entry.is_symlink():
            content = os.readlink(entry)
            assert status.st_size == len(content)
        else:
            content = tree(entry.path) if entry.is_dir() else read(entry)
        found[entry.name] = [describe(status), content]
    return found


def program(*words):
    return subprocess.run(words, capture_output=True).returncode == 0


def operations(path, other, text, dice):
    mode = dice.choice(["w", "a", "x", "r+"])
    return {
        "write": lambda: write(path, mode, text),
        "fopen": lambda: write_in_c(path, mode.replace("x", "wx"), text),
        "read": lambda: read(path),
        "read while writing": lambda: read_while_writing(path, text),
        "truncate": lambda: os.truncate(path, len(text) % 4),
        "stat": lambda: describe(os.stat(path)),
        "lstat": lambda: describe(os.lstat(path)),
        "access": lambda: os.access(path, os.W_OK),
        "list": lambda: sorted(os.listdir(path)),
        "mkdir": lambda: os.mkdir(path, 0o750),
        "makedirs": lambda: os.makedirs(path, exist_ok=True),
        "unlink": lambda: os.unlink(path),
        "rmdir": lambda: os.rmdir(path),
        "rmtree": lambda: shutil.rmtree(path),
        "rename": lambda: os.rename(path, other),
        "rename at the top": lambda: os.rename(path[:1].strip("/.") or "a", dice.choice(NAMES)),
        "link": lambda: os.link(path, other),
        "symlink": lambda: os.symlink(a_target(dice), path),
        "readlink": lambda: os.readlink(path),
        "realpath": lambda: os.path.realpath(path, strict=True),
        "chmod": lambda: os.chmod(path, dice.choice([0o700, 0o755])),
        "fchmod": lambda: by_descriptor(path, lambda fd: os.fchmod(fd, 0o710)),
        "utime": lambda: dated(path),
        "copy": lambda: shutil.copy2(path, other),
        "chdir": lambda: inside(path, lambda: (write("c", "a", text), sorted(os.listdir()))),
        "rename from inside": lambda: while_renamed(
            path, other, lambda move: inside(path, lambda: (move(), os.getcwd(), tree()))
        ),
        "rename while open": lambda: while_renamed(
            path,
            other,
            lambda move: by_descriptor(path, lambda fd: (move(), sorted(os.listdir(fd)))),
        ),
        "unlinkat": lambda: by_descriptor(path, lambda fd: os.unlink("a", dir_fd=fd)),
        "mv": lambda: dice.random() < 0.2 and program("mv", "-T", path, other),
        "rm": lambda: dice.random() < 0.2 and program("rm", "-r", path),
        "sh": lambda: dice.random() < 0.2 and program("sh", "-c", 'echo x >>"$0"', path),
    }


def play(seed, count=60):
    dice, results = random.Random(f"play {seed}"), []
    for step in range(count):
        path, other = an_awkward_path(dice), an_awkward_path(dice)
        name, action = dice.choice([*operations(path, other, "t" * step, dice).items()])
        try:
            result = action()
        except OSError as error:
            result = errno.errorcode.get(error.errno, "error")
        results.append([name, path, other, result])
    return [*results, tree()]


if __name__ == "__main__":
    home, played = os.getcwd(), {}
    for seed in sys.argv[2:]:
        os.makedirs(f"{home}/{seed}/root", exist_ok=True)
        os.chdir(f"{home}/{seed}/root")
        if sys.argv[1] == "play":
            played[seed] = play(seed)
        else:
            plant(random.Random(seed), [] if sys.argv[1] == "plant-linked" else None)
    print(json.dumps(played).replace(home, ""))
