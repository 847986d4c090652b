"""Stands in for `rocprofv3`, with those of its options that ROCm 6.2 has: `LIBRARY ARGUMENTS`."""

import argparse
import os
import sys
from pathlib import Path

library, *words = sys.argv[1:]
split = words.index("--") if "--" in words else len(words)
parser = argparse.ArgumentParser(prog="rocprofv3", allow_abbrev=False)
for trace in ("kernel", "memory-copy", "hip-runtime", "marker", "scratch-memory"):
    parser.add_argument(f"--{trace}-trace", action="store_true")
parser.add_argument("-d", "--output-directory", type=Path)
parser.add_argument("-o", "--output-file", choices=["%pid%"])
parser.add_argument("--output-format", nargs="+", choices=["json"], required=True)
options = parser.parse_args(words[:split])
assert options.marker_trace
options.output_directory.mkdir(exist_ok=True)
os.environ["ROCPROF_OUTPUT_PATH"] = str(options.output_directory)
os.environ["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')}:{library}".strip(":")
os.execvp(words[split + 1], words[split + 1 :])
