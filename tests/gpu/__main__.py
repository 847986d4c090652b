"""Tests rankscope on one GPU, in under ten minutes and without a network."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kit
from bench import Bench, Failed, Skipped
from parts import ALONE, SIDE_BY_SIDE

LAST_PARTS_S = 210
CORES_PER_PART = 3
MOST_SAVED_BYTES = 15 << 20
SAVED = (
    *("*/commands.log", "*/kernels/*", "*/*/report/report.json", "*/*/runs/*/trials.json"),
    *("*/*/runs/*/ranks/rank0.*", "*/*/runs/*/ranks/raw/*", "*/**/attempts/*/logs/*.log"),
)
DESCRIBE = """
import sys, torch
if sys.argv[1] == "cuda" and not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no GPU")
print(torch.cuda.get_device_name() if sys.argv[1] == "cuda" else "CPU", end=", ")
print(f"torch {torch.__version__}, Python {sys.version.split()[0]}")
"""


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    parser.add_argument("--only", nargs="+", choices=[*SIDE_BY_SIDE, *ALONE])
    parser.add_argument("--rounds", type=int, default=3, help="of verify")
    parser.add_argument("--limit", type=float, default=560, help="in seconds")
    parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or "rankscope-gpu-test")
    return parser.parse_args()


def conduct(name, part, bench):
    """Run a part and print its lines. Return them, and whether it passed."""
    began = time.monotonic()
    bench.folder.mkdir()
    try:
        part(bench)
    except Skipped as reason:
        bench.lines.append(("skipped", str(reason)))
    except Exception as error:  # The other parts' results are still wanted.
        bench.check(False, str(error) if isinstance(error, Failed) else traceback.format_exc())
    lines = [f"  {status:8}{text.strip()}" for status, text in bench.lines]
    text = "\n".join([f"{name} ({time.monotonic() - began:.0f} s)", *lines])
    print(text, flush=True)
    return text, all(status != "FAILED" for status, _ in bench.lines)


def save(work, archive):
    """Pack the traces, tables and logs, the smallest first, for as long as they fit."""
    files = {path for pattern in SAVED for path in work.glob(pattern) if path.is_file()}
    with archive.open("wb") as packed, tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for path in sorted(files, key=lambda path: path.stat().st_size):
            if packed.tell() + path.stat().st_size < MOST_SAVED_BYTES:
                tar.add(path, path.relative_to(work))


def main():
    options, began = parse(), time.monotonic()
    asked = [sys.executable, "-c", DESCRIBE, options.device]
    machine = subprocess.run(asked, capture_output=True, text=True)
    if machine.returncode:
        print("Skipped:", machine.stderr.strip().rpartition("\n")[2])
        return 0
    print(machine.stdout, end="", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-test-", ignore_cleanup_errors=True) as temporary:
        python = kit.install(Path(temporary, "python"))
        if subprocess.run(
            [python, "-P", "-m", "rankscope", "table"], stdout=subprocess.DEVNULL
        ).returncode:
            return "rankscope lacks a package here. Bring the folder that `make gpu-kit` fetches."
        (work := Path(temporary, "parts")).mkdir()
        (lock := Path(temporary, "lock")).touch()
        variables = {"DEVICE_LOCK": str(lock), "RANKSCOPE_CACHE": f"{temporary}/cache"}
        at_once = max(1, len(os.sched_getaffinity(0)) // CORES_PER_PART)
        results = {}
        for parts, limit_s in (
            (SIDE_BY_SIDE, options.limit - LAST_PARTS_S),
            (ALONE, options.limit),
        ):
            settings = (python, options.device, options.rounds, began + limit_s, variables)
            with ThreadPoolExecutor(1 if parts is ALONE else at_once) as pool:
                for name in (name for name in parts if name in (options.only or parts)):
                    bench = Bench(work / name, *settings)
                    results[name] = pool.submit(conduct, name, parts[name], bench)
        save(work, options.out / "traces.tar.gz")
    failed = [name for name, result in results.items() if not result.result()[1]]
    verdict = f"Failed: {', '.join(failed)}." if failed else "No part failed."
    verdict += (
        f" It took {time.monotonic() - began:.0f} s. Results and traces are in {options.out}."
    )
    texts = [result.result()[0] for result in results.values()]
    (options.out / "results.txt").write_text("\n".join([machine.stdout, *texts, verdict, ""]))
    print(verdict)
    return int(bool(failed))


sys.exit(main())
