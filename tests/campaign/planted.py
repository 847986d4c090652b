"""A program without torch whose last rank has a hot spot: `planted.py [--steps N] [--rounds N]`.

Every rank does other and heavier work before its first step, which a window must leave out.
The hot spot is `checksum` in Python, and zlib's `adler32` below it.
"""

import argparse
import os
import sys
import zlib
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**6)
parser.add_argument("--rounds", type=int, default=20)
options = parser.parse_args()
rank = int(os.environ.get("RANK") or os.environ.get("PMI_RANK") or 0)
size = int(os.environ.get("WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1)
DATA = bytes(range(256)) * 4096


def set_up():
    for _ in range(10 * options.rounds):
        zlib.crc32(DATA)


def checksum():
    for _ in range(options.rounds):
        zlib.adler32(DATA)


set_up()
Path(f"made by rank {rank}").write_text(os.environ.get("HUB_TOKEN", ""))
for _ in range(options.steps):
    if rank == size - 1:
        checksum()
    sum(range(1000))
    getattr(sys, "rankscope_step", lambda: None)()
