import pytest

from tests.traces import note_codes, table, values, write_campaign


def scaling(tmp_path, **runs):
    return table("scaling", write_campaign(tmp_path / "campaign", runs))


def test_weak_scaling_follows_from_equal_batches_per_rank(tmp_path):
    rows = scaling(
        tmp_path,
        one={"steps_ms": [[100, 100]], "samples": 32},
        four={"steps_ms": [[120, 120], [125, 125], [120, 120], [120, 120]], "samples": 32},
    )
    columns = ("mode", "ranks", "step_us", "samples_per_s", "speedup", "efficiency")
    assert values(rows, *columns) == [
        ("weak", 1, 100_000, 320, 1, 1),
        ("weak", 4, 125_000, 1024, pytest.approx(3.2), pytest.approx(0.8)),
    ]


def test_measured_samples_overrule_the_declared_mode(tmp_path):
    rows = scaling(
        tmp_path,
        two={"steps_ms": [[100]] * 2, "samples": 32, "mode": "weak"},
        four={"steps_ms": [[80]] * 4, "samples": 16, "mode": "weak"},
    )
    assert values(rows, "mode", "speedup", "efficiency")[1] == ("strong", 1.25, 0.625)


@pytest.mark.parametrize(("mode", "speedup"), [("weak", 1.6), ("strong", 0.8), (None, None)])
def test_without_samples_only_a_declared_mode_gives_a_speedup(tmp_path, mode, speedup):
    rows = scaling(
        tmp_path,
        one={"steps_ms": [[100]], "mode": mode},
        two={"steps_ms": [[125]] * 2, "mode": mode},
    )
    assert values(rows, "samples_per_s", "speedup")[1] == (None, speedup)


def test_repeats_are_pooled_and_configurations_and_failures_kept_apart(tmp_path):
    rows = scaling(
        tmp_path,
        a={"steps_ms": [[100] * 4]},
        b={"steps_ms": [[110] * 8], "repeat": 1},
        crashed={"steps_ms": [[5]], "repeat": 2, "state": "failed"},
        wide={"steps_ms": [[300]], "config": "width=2"},
    )
    assert values(rows, "config", "step_us", "low_us", "high_us", "repeats") == [
        ("default", 105_000, 100_000, 110_000, 2),
        ("width=2", 300_000, None, None, 1),
    ]


def test_the_interval_is_students(tmp_path):
    # Mean 100, s = sqrt(10), n = 5, and t(0.975, 4) = 2.7764 from a printed table.
    rows = scaling(tmp_path, one={"steps_ms": [[96, 98, 100, 102, 104]]})
    margin = 2.7764 * (10 / 5) ** 0.5 * 1000
    assert values(rows, "low_us", "high_us") == [pytest.approx((1e5 - margin, 1e5 + margin), abs=1)]


def test_only_timed_steps_count_and_profiled_ones_give_the_overhead(tmp_path):
    phases = ["warmup", "timed", "timed", "transition", "profiled", "profiled"]
    run = {"steps_ms": [[900, 100, 100, 700, 125, 125]], "phases": phases}
    assert values(scaling(tmp_path, one=run), "step_us", "basis") == [(100_000, "unprofiled")]
    overhead = values(table("runs", tmp_path / "campaign"), "overhead_share")
    assert overhead == [pytest.approx(0.2)]


def test_a_script_that_ends_in_the_warmup_is_labelled(tmp_path):
    rows = scaling(tmp_path, one={"steps_ms": [[900, 110, 90]], "phases": ["warmup"] * 3})
    assert values(rows, "step_us", "basis") == [(100_000, "warmup")]
    assert values(table("runs", tmp_path / "campaign"), "overhead_share") == [None]


def test_declared_samples_that_differ_from_the_measured_are_pointed_out(tmp_path):
    rows = scaling(tmp_path, one={"steps_ms": [[100]], "samples": 32, "samples_per_step": 64})
    assert values(rows, "samples_per_s") == [640]
    assert "samples_differ" in note_codes(tmp_path / "campaign")


def test_campaigns_side_by_side_are_not_pooled(tmp_path):
    before = write_campaign(tmp_path / "before", {"one": {"steps_ms": [[100]]}})
    after = write_campaign(tmp_path / "after", {"one": {"steps_ms": [[50]]}})
    rows = values(table("scaling", before, after), "run", "config", "step_us")
    assert rows == [("before/one", "before/default", 1e5), ("after/one", "after/default", 5e4)]


@pytest.mark.parametrize(("width", "efficiency"), [(10, None), (20, 2), (17, 2)])
def test_a_first_dimension_is_not_the_batch_if_the_second_is_shared_out(
    tmp_path, width, efficiency
):
    rows = scaling(
        tmp_path,
        one={"steps_ms": [[100]], "samples": 35, "input_shape": [35, 20]},
        two={"steps_ms": [[50]] * 2, "samples": 35, "input_shape": [35, width]},
    )
    assert values(rows, "efficiency")[1] == efficiency
