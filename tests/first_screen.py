"""Takes each number on a report's first screen, and looks for it in the tables behind it."""

import json
import re

from rankscope._base.wording import percent

CHAPTERS = {
    "Where does the time go?": ["job", "step", "communication", "kernels", "drilldown"],
    "What should I change?": ["advice", "scaling", "drilldown"],
    "How many nodes should I ask for?": ["scaling"],
    "notices": ["trust", "scaling"],
}
"""Where a figure with a unit must stand. A count or a rank may stand in any table."""
_DIGITS = r"\d+(?:,\d{3})*(?:\.\d+)?"
_NUMBER = re.compile(
    rf"(?<![\w.:#<-])({_DIGITS})(?: to ({_DIGITS}))?(%| (?:µs|ms|s|min|h|[kMG]?B)(?![\w/]))?(?!\w)"
)
# The user's own limit, and counts of what the page lists.
_NO_FIGURES = re.compile(
    r"keeps \d+% efficiency|\d+ more findings?|\d+ of \d+ runs|\d+ (configurations|causes)"
)
_READ = """(html) => {
  const document = new DOMParser().parseFromString(html, "text/html");
  const all = (parts, within = document) => [...within.querySelectorAll(parts)];
  const texts = (within, parts) => all(parts, within).map((one) => one.textContent);
  all("#answers code").forEach((code) => code.remove());
  const boxes = all(".answers > div").map((box) => [texts(box, "h2"), texts(box, "p")]);
  return [
    { notices: texts(document, "#answers > p"), ...Object.fromEntries(boxes) },
    Object.fromEntries(all("section").map((chapter) => [chapter.id, texts(chapter, "td, th")])),
  ];
}"""


def _numbers(texts):
    for text in texts:
        for first, second, unit in _NUMBER.findall(text):
            yield from (number + unit for number in (first, second) if number)


def misquoted(browser, report):
    """Return the numbers that no table has. `findings` is drawn as cards, so its rows count too."""
    html = re.sub(r"(?s)<script.*?</script>", "", (report / "index.html").read_text())
    tabs = [page for context in browser.contexts for page in context.pages]
    boxes, cells = (tabs[0] if tabs else browser.new_page(offline=True)).evaluate(_READ, html)
    assert list(boxes) == ["notices", *list(CHAPTERS)[:3]]
    for row in json.loads((report / "report.json").read_text())["tables"]["findings"]:
        shares = (row[f"saving_{name}"] for name in ("share", "low", "high"))
        cells["advice"] += [percent(share) for share in shares if share is not None]
        cells["advice"] += [row["title"], row["advice"], row["where"] or ""]
    counts = {n for texts in cells.values() for n in _numbers(texts) if n[-1].isdigit()}
    missing = []
    for question, texts in boxes.items():
        known = {
            *counts,
            *_numbers(text for at in CHAPTERS[question] for text in cells.get(at, [])),
        }
        said = _numbers(_NO_FIGURES.sub("", text) for text in texts)
        missing += [f"{number} in {question}: {texts}" for number in said if number not in known]
    return missing
