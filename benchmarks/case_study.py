"""Runs the case study, and prints what the examples of its page give. `--write` puts that there."""

import contextlib
import doctest
import io
import os
import re
import sys
from pathlib import Path

from harness import measure, scratch, verdict

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "guides" / "case-study.md"
LEAST_SPEEDUP = 1.5


def refreshed(text: str, names: dict) -> str:
    """The page with the output that each `>>>` example gives now."""
    lines = text.splitlines(keepends=True)
    # A blank line ends an example's output, and the fence that closes it must too.
    examples = doctest.DocTestParser().get_examples(text.replace("```\n", "\n"))
    outputs = []
    for example in examples:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(example.source, PAGE.name, "single"), names)
        outputs.append(output.getvalue())
        print(f">>> {example.source}{outputs[-1]}", end="")
    for example, new in reversed(list(zip(examples, outputs, strict=True))):
        first = example.lineno + example.source.count("\n")
        lines[first : first + example.want.count("\n")] = [new]
    return "".join(lines)


def main() -> bool:
    tools = [Path(sys.executable).parent, ROOT / ".tools" / "nsys" / "bin", os.environ["PATH"]]
    os.environ["PATH"] = os.pathsep.join(map(str, tools))
    names: dict = {}
    with scratch() as folder, contextlib.chdir(folder):
        os.environ["RANKSCOPE_CACHE"] = str(folder / "cache")
        campaign = ROOT / "workflows" / "case_study.yaml"
        run = ("run", campaign, "--site=local", "--out=case")
        print(f"The campaign: {measure(sys.executable, '-m', 'rankscope', *run)}")
        page = refreshed(PAGE.read_text(), names)
    if "--write" in sys.argv[1:]:
        cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        machine = f"{cores} CPU cores under a load average of {load:.0f}"
        PAGE.write_text(re.sub(r"\d+ CPU cores under a load average of \d+", machine, page))
    return verdict(f"the fix gains {LEAST_SPEEDUP} times", names["speedup"] >= LEAST_SPEEDUP)


if __name__ == "__main__":
    sys.exit(not main())
