"""Merging and reporting 1,024 ranks of 40,000 events, against 102 ranks.

The ranks are copies of the corpus's four ResNet ranks, in one process group, each with a clock of
its own that is up to 5 s off. The page is then opened in Chromium. Give a folder to keep it in.
"""

import json
import random
import shutil
import sys
from pathlib import Path

from harness import CORPUS, Cost, load_trace, rankscope, scratch, verdict, write_rank
from isal import igzip
from playwright.sync_api import sync_playwright

FEW, MANY = 102, 1024
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
WATCH = """
window.busy = [];
new PerformanceObserver((list) => busy.push(...list.getEntries())).observe({type: "longtask"});
"""
TIME_A_CLICK = """async (button) => {
  const start = performance.now();
  button.click();
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return performance.now() - start;
}"""


def write_job(folder: Path, ranks: int) -> list[int]:
    """Returns each rank's offset in microseconds."""
    bodies = []
    for path in sorted((CORPUS / "resnet_ddp_rccl_4_ranks").iterdir()):
        events = load_trace(path)["traceEvents"]
        for event in events:
            if "Group size" in event.get("args", ()):
                members = f"[0, 1, ..., {ranks - 1}]"
                event["args"] |= {"Group size": ranks, "Process Group Ranks": members}
        bodies.append(igzip.compress(json.dumps(events).encode()))
    offsets = [0, *random.Random(0).sample(range(-5_000_000, 5_000_000), ranks - 1)]
    for rank, offset in enumerate(offsets):
        header = {
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": ranks},
            "baseTimeNanoseconds": 1_700_000_000_000_000_000 + 1000 * offset,
        }
        write_rank(folder / f"rank{rank}.json.gz", header, bodies[rank % 4])
    return offsets


def browse(path: Path) -> dict[str, float]:
    """In milliseconds."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_context(offline=True).new_page()
        page.add_init_script(WATCH)
        page.goto(path.as_uri())
        page.wait_for_function("!document.querySelector('.chart:not(details *):empty')", polling=50)
        times = {"all charts drawn": page.evaluate("performance.now()")}
        paint = "performance.getEntriesByName('first-contentful-paint')[0].startTime"
        times["answers shown"] = page.evaluate(paint)
        times["longest stall"] = page.evaluate("Math.max(...busy.map((task) => task.duration))")
        times["zoom"] = page.get_by_label("Zoom in").first.evaluate(TIME_A_CLICK)
        times["sort"] = page.locator("#kernels th button").first.evaluate(TIME_A_CLICK)
    return times


def report_on(ranks: int) -> tuple[Cost, float, dict[str, float]]:
    with scratch() as folder:
        offsets = write_job(folder / "job", ranks)
        cost = rankscope("report", folder / "job", "--out", folder, cache=folder / "cache")
        tables = json.loads((folder / "report.json").read_text())["tables"]
        page_mb = (folder / "index.html").stat().st_size / 1e6
        times_ms = browse(folder / "index.html")
        for keep in sys.argv[1:]:
            shutil.copy(folder / "index.html", Path(keep, f"{ranks}.html"))
    assert [row["ranks_found"] for row in tables["collectives"]] == [ranks] * 21
    found = [row["clock_offset_us"] for row in tables["ranks"]]
    worst = max(abs(a - b) for a, b in zip(found, offsets, strict=True))
    print(f"{ranks} ranks: {cost}; page {page_mb:.1f} MB; worst clock miss {worst:.1f} us")
    print("  " + "; ".join(f"{name} {ms:.0f} ms" for name, ms in times_ms.items()))
    return cost, page_mb, times_ms


def main() -> bool:
    (few, _, few_ms), (many, page_mb, many_ms) = report_on(FEW), report_on(MANY)
    ratio = many.wall_s / few.wall_s
    slower = many_ms["all charts drawn"] / few_ms["all charts drawn"]
    return all(
        [
            verdict(f"at most 11 times the time ({ratio:.1f})", ratio <= 11),
            verdict("no process above 2 GiB", many.peak_mib <= 2048),
            verdict("a page under 10 MB", page_mb < 10),
            verdict(f"drawn in at most 1.5 times the time ({slower:.1f})", slower <= 1.5),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
