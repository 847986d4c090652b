"""`rankscope.open`, and what a notebook shows of it."""

import base64
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

import rankscope
from rankscope._analysis.tables.registry import TABLES
from tests.traces import write_campaign


def study(folder, step_ms=100, config="<b>&"):
    runs = {
        f"r{ranks}": {"steps_ms": [[step_ms] * 3] * ranks, "samples": 8, "config": config}
        for ranks in (1, 2, 4)
    }
    return rankscope.open(write_campaign(folder, runs), workers=1)


def words_in_pictures(html):
    drawings = map(base64.b64decode, re.findall(r'base64,([^"]+)"', html))
    return {text for svg in drawings for text in ElementTree.fromstring(svg).itertext()}


def test_a_notebook_shows_the_runs_as_text(tmp_path, capsys):
    shown = study(tmp_path)._repr_html_()
    assert "<td>100 ms</td>" in shown
    assert all(f"<td>{name}</td>" in shown for name in TABLES)
    assert capsys.readouterr() == ("", "")


def test_a_forecast_is_a_table_that_draws_itself(tmp_path):
    ahead = study(tmp_path).forecast(ranks=range(2, 5, 2), steps="72k", deadline="3h")
    # 72,000 steps of one rank take 2 hours, and each further rank adds its own samples.
    assert ahead["hours"].tolist() == pytest.approx([1, 0.5])
    assert "ends within 3 hours" in ahead.conclusions[0]
    assert repr(ahead).startswith(ahead.conclusions[0])
    assert type(ahead[["ranks"]]) is pd.DataFrame
    shown = ahead._repr_html_()
    assert {"speed-up", "measured"} <= words_in_pictures(shown)
    assert "<td>&lt;b&gt;&amp;</td>" in shown
    assert "<b>&<" not in shown


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ranks": 4, "nodes": 1}, "give ranks or nodes, not both"),
        ({"ranks": [0]}, "ranks: give up to"),
        ({"min_efficiency": 80}, "min_efficiency: `80` is no share"),
        ({"steps": 10, "deadline": 24}, "deadline: `24` needs a unit"),
    ],
)
def test_a_wrong_option_is_named_as_python_spells_it(tmp_path, options, said):
    with pytest.raises(rankscope.RankscopeError, match=said):
        study(tmp_path).forecast(**options)


def test_a_comparison_takes_a_profile_or_a_path(tmp_path):
    before, after = study(tmp_path / "before"), study(tmp_path / "after", step_ms=80)
    change = before.compare(after)
    assert change["change_us"].tolist() == [-20_000] * 3
    assert change.conclusions[0] == "r1: faster, from 100 ms to 80 ms a step (1.25 times as fast)."
    assert {"before", "100 ms", "after", "80 ms"} <= words_in_pictures(change._repr_html_())
    assert set(before.compare(tmp_path / "after", threshold=0.3)["verdict"]) == {"unchanged"}
