"""Merging and reporting 1,024 ranks of 40,000 events, against 102 ranks and the release.

The ranks are copies of the corpus's four ResNet ranks, in one process group, each with a clock of
its own that is up to 5 s off. The page is then opened in Chromium. Give a folder to keep it in.
"""

import shutil
import sys
from pathlib import Path

from harness import (
    RESNET,
    Cost,
    rankscope,
    scratch,
    tables_of,
    unpack_release,
    verdict,
    write_copies,
)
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
        offsets = write_copies(folder / "job", RESNET, ranks)
        cost = rankscope("report", folder / "job", "--out", folder, cache=folder / "cache")
        tables = tables_of(folder)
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


def release_on(ranks: int) -> Cost:
    with scratch() as folder:
        write_copies(folder / "job", RESNET, ranks)
        report = ("report", folder / "job", "--out", folder / "report")
        cost = rankscope(*report, cache=folder / "cache", source=unpack_release(folder))
    print(f"{ranks} ranks, the release: {cost}")
    return cost


def main() -> bool:
    release = release_on(MANY)
    (few, _, few_ms), (many, page_mb, many_ms) = report_on(FEW), report_on(MANY)
    ratio, faster = many.wall_s / few.wall_s, release.wall_s / many.wall_s
    slower = many_ms["all charts drawn"] / few_ms["all charts drawn"]
    return all(
        [
            verdict(f"at least twice as fast as the release ({faster:.1f})", faster >= 2),
            verdict(f"at most 11 times the time ({ratio:.1f})", ratio <= 11),
            verdict("no process above 2 GiB", many.peak_mib <= 2048),
            verdict("a page under 10 MB", page_mb < 10),
            verdict(f"drawn in at most 1.5 times the time ({slower:.1f})", slower <= 1.5),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
