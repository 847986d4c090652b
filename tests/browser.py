"""Fixtures that open pages in a real browser. Any console error or request fails the test."""

import shutil

import pytest

from rankscope._app.report import publish

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_WITHOUT_GPU = "--disable-gpu"  # Emulating one is slower than doing without.
DRAWN = "!document.querySelector('.chart:not(:has(svg)), .timeline:empty, .outline:empty')"
A4_WIDTH = 688  # pixels between the margins
MARKUP = '</script><img src=x onerror="alert(1)"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, _WITHOUT_GPU])


@pytest.fixture(scope="module")
def tab(browser):
    """One for a file's tests, since a new window costs more than most pages."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(240_000)  # Drawing is slow on a busy machine.
    return page


@pytest.fixture
def visit(tab):
    """Opens a page offline, with every panel unfolded and every chart drawn.

    It takes the place of the page that was opened before.
    """
    page, addresses, trouble = tab, [], []
    listeners = {
        "console": lambda message: message.type == "error" and trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "request": lambda request: request.url != addresses[-1] and trouble.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def opened(path, width=1280):
        addresses.append(address := path.as_uri())
        page.emulate_media(media="null")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(panel => panel.open = true)")
        page.wait_for_function(DRAWN, polling=100)
        return page

    yield opened
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert trouble == []


@pytest.fixture
def show(visit, tmp_path):
    """Opens the report on a source."""

    def opened(source):
        publish([source], tmp_path / "report")
        return visit(tmp_path / "report" / "index.html")

    return opened


def draw_instead(page, path):
    """Draws another report's figures with the scripts that the page has loaded."""
    script = """(html) => {
      const main = document.querySelector("main");
      main.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
      main.innerHTML = html;
      main.querySelectorAll("details").forEach((panel) => panel.open = true);
      while (drawNext());
    }"""
    page.evaluate(script, path.read_text().partition("<main>")[2].partition("</main>")[0])
    page.wait_for_function(DRAWN, polling=100)


def cut_off_on_paper(page):
    """Lays the page out for A4 as printing does, with no script run in between."""
    page.evaluate("addEventListener('resize', (event) => event.stopImmediatePropagation(), true)")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    script = """(parts, width) => parts
        .filter((part) => part.getBoundingClientRect().right > width + 1
            || part.matches("td:not(.path)") && part.scrollWidth > part.clientWidth + 1)
        .map((part) => part.textContent)"""
    return page.locator("th, td, pre, svg, .chart .point").evaluate_all(script, A4_WIDTH)
