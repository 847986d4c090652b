"""The files that `allocation` writes: who can read them, and what they hold."""

import csv
import os
import re
import stat

import pytest

from rankscope._analysis.report import formats
from rankscope.errors import RankscopeError
from tests.browser import MARKUP
from tests.centre.dumps import job, report, run, shared, size, write

NAMES = ["=HYPERLINK(1)", "a|b", "two\nlines", MARKUP, "@x", "W" * 400]


def everything_in(path):
    return "\n".join(file.read_text() for file in sorted(path.rglob("*")) if file.is_file())


@pytest.fixture
def two_accounts(tmp_path):
    rows = [job(1001, gpus=2, User="ada", JobName="/home/ada/quarks.sh")]
    rows += [job(2002, Account="biology", User="barbara", JobName="maize", Partition="fields")]
    rows += [job(2003, Account="biology", User="rosalind", JobName="maize", Timelimit="helix")]
    shared(tmp_path / "in" / "ada.json", size(1001, [("input_pipeline", "slow_input", 0.5)]))
    shared(
        tmp_path / "in" / "b.json", size(2002, [("checkpoint_io", None, 0.5)]), hardware="MI300X"
    )
    return [
        "allocation",
        tmp_path / "in",
        "--sacct",
        write(tmp_path, rows),
        "--out",
        tmp_path / "out",
    ]


def test_one_accounts_report_holds_nothing_of_anothers(two_accounts, tmp_path):
    theirs = ["biology", "barbara", "maize", "fields", '"2002"', "checkpoint_io", "MI300X"]
    assert "helix" in run(*two_accounts).stderr
    physics, biology = (everything_in(tmp_path / "out" / name) for name in ("physics", "biology"))
    assert [word for word in theirs if word in biology] == theirs
    assert [word for word in [*theirs, "helix", str(tmp_path)] if word in physics] == []


def test_one_account_alone_leaves_the_others_out_of_the_index_too(two_accounts, tmp_path):
    done = run(*two_accounts, "--account=physics")
    assert not re.search("biology|checkpoint_io", done.stdout + everything_in(tmp_path / "out"))


def test_anonymous_reports_keep_their_figures(two_accounts, tmp_path):
    done = run(*two_accounts, "--anonymize", "--by=job")
    told = done.stdout.replace(str(tmp_path), "") + everything_in(tmp_path / "out")
    assert not re.search(r"\bada\b|barbara|rosalind|maize|quarks|/home", told)
    jobs = report(tmp_path / "out" / "biology")["tables"]["jobs"]
    assert [(row["user"], row["name"], row["cpu_hours"]) for row in jobs] == [
        ("user-1", "job-1", 4),
        ("user-2", "job-1", 4),
    ]


def test_output_is_private_unless_asked_otherwise(two_accounts, tmp_path):
    def modes(*options):
        run(*two_accounts, *options)
        paths = [tmp_path / "out", *(tmp_path / "out").rglob("*")]
        return {stat.S_IMODE(path.stat().st_mode) for path in paths}

    before = os.umask(0)
    try:
        assert modes() == {0o700, 0o600}
        assert modes("--readable-by=group") == {0o750, 0o640}
        assert modes() == {0o700, 0o600}
    finally:
        os.umask(before)


def test_reports_left_from_an_earlier_run_are_pointed_out(two_accounts):
    run(*two_accounts)
    assert "earlier reports, on biology" in run(*two_accounts, "--account=physics").stderr


def test_another_page_in_the_folder_is_not_replaced(two_accounts, tmp_path):
    run("guidelines", tmp_path / "in", "--out", tmp_path / "out")
    before = everything_in(tmp_path / "out")
    with pytest.raises(RankscopeError, match=r"out: holds the index\.html of something else"):
        run(*two_accounts)
    assert everything_in(tmp_path / "out") == before


def test_no_account_name_leaves_its_folder_or_takes_anothers(tmp_path):
    names = ["../up", "index.html", "a/b", "a_b", "A b", "."]
    dump = write(tmp_path, [job(id, Account=name) for id, name in enumerate(names)])
    run("allocation", "--sacct", dump, "--out", tmp_path / "out")
    found = [report(path.parent)["account"] for path in tmp_path.glob("out/*/report.json")]
    assert sorted(found) == sorted(names)


def test_names_stay_text_in_csv_and_whole_in_json(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_ROWS_AT_ONCE", 4)
    dump = write(tmp_path, [job(id, JobName=name) for id, name in enumerate(NAMES)])
    run("allocation", "--sacct", dump, "--out", tmp_path)
    assert [row["name"] for row in report(tmp_path / "physics")["tables"]["jobs"]] == NAMES
    with (tmp_path / "physics" / "jobs.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=HYPERLINK(1)", *NAMES[1:4], "'@x", NAMES[5]]
    assert {row["cpu_hours"] for row in rows} == {"4.0"}


def test_names_stay_text_in_a_page_that_fits_on_paper(browser, tmp_path):
    rows = [
        job(id, 30 * id, 20, gpus=8000, JobName=name, User=MARKUP, Account=MARKUP, State="FAILED")
        for id, name in enumerate(NAMES)
    ]
    run("allocation", "--sacct", write(tmp_path, rows), "--out", tmp_path / "out")
    # An A4 page, less its margins.
    page = browser.new_context(offline=True, viewport={"width": 688, "height": 900}).new_page()
    page.emulate_media(media="print")
    page.goto((tmp_path / "out" / "index.html").as_uri())
    page.get_by_role("link", name=MARKUP).first.click()
    assert page.inner_text("h1") == MARKUP
    assert page.locator("section script, img, b").count() == 0
    names = page.locator("table").last.locator("td:nth-child(2)").all_inner_texts()
    assert names[:4] == ["=HYPERLINK(1)", "a|b", "two lines", MARKUP]
    assert page.locator("polyline").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 688
