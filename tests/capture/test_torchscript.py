import pytest

pytestmark = pytest.mark.slow


def test_a_scripted_model_is_stopped_and_takes_no_trial_that_cannot_reach_it(capture):
    changes = {"autocast": "bfloat16", "compile": "default", "gc": 9999}
    job = capture("scripted.py", "trains", changes=changes)
    assert (job.codes, job.stdout, job.record()["outcome"]) == ([0], "", "stopped")
    assert (job.samples(), job.ranges()) == ([4] * 8, [6, 7])
    assert job.record()["context"]["changes_applied"] == ["gc"]
    assert "rankscope:" not in job.stderr


def test_a_model_with_a_scripted_child_is_exported_as_it_trains_although_compiled(capture):
    job = capture("scripted.py", "exports", changes={"compile": "default"}, stop=False)
    assert (job.codes, job.stdout) == ([0], "script finished\n")
    assert (job.samples(), job.ranges()) == ([4] * 8, [6, 7])
    assert job.record()["context"]["changes_applied"] == ["compile"]


def test_a_frozen_model_that_is_loaded_to_serve_is_traced(capture):
    job = capture("scripted.py", "serves", stop=False)
    assert (job.codes, job.record()["step_source"]) == ([0], "module")
    assert (job.samples(), job.ranges()) == ([4] * 8, [6, 7])


def test_the_sequence_of_a_scripted_recurrent_model_is_not_taken_for_its_batch(capture):
    assert capture("scripted.py", "recurs", profiler="none").samples() == [None] * 5
