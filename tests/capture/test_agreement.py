"""Ranks agree through files. The solver here marks its steps and needs no torch."""

from concurrent.futures import ThreadPoolExecutor

from rankscope._pipeline.capture.agreement import Agreement
from rankscope._pipeline.capture.board import Board
from rankscope._pipeline.capture.clock import Mark
from rankscope._pipeline.capture.identity import RankPlace
from rankscope._pipeline.capture.pace import StepPlan
from rankscope._pipeline.capture.rank import CapturedRank
from rankscope._pipeline.capture.rivals import Rival
from rankscope._pipeline.capture.settings import Settings
from rankscope._pipeline.capture.spans import Spans
from rankscope._pipeline.capture.steps import StepEnd
from rankscope._pipeline.capture.trials import Trials

PLAN = StepPlan(5, 20, True)


def pair(folder, timeout_s=200):
    return [Agreement(Board(folder, RankPlace(rank, 2)), rank == 0, timeout_s) for rank in range(2)]


def test_the_window_opens_where_no_rank_has_passed_however_late_the_news(tmp_path):
    leader, follower = pair(tmp_path)
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(leader.opening, 20, PLAN)
        assert follower.opening(500, None) is None
        while follower.plan is None:
            follower.poll()
        assert opening.result() == 501
    assert follower.opening(501, None) == 501
    assert follower.plan == PLAN


def test_a_silent_rank_holds_up_nobody_and_learns_the_same_window(tmp_path):
    leader, follower = pair(tmp_path, timeout_s=0)
    assert leader.opening(20, PLAN) == 20
    follower.opening(30, None)
    follower.poll()
    assert follower.opening(31, None) == 20


def test_a_rank_that_comes_late_learns_that_it_was_given_up(tmp_path):
    first, second = pair(tmp_path, timeout_s=0)
    assert first.absent_at_stop() == second.absent_at_stop() == [1]


def test_no_rank_stops_if_one_has_to_train_on(tmp_path):
    first, second = pair(tmp_path)
    first.leave(ended=False)
    assert second.absent_at_stop() is None


def test_a_restart_forgets_the_earlier_attempt(tmp_path):
    board = Board(tmp_path, RankPlace(0, 1))
    board.post("open", 90)
    board.decide("open", 90)
    board.clear()
    assert Agreement(Board(tmp_path, RankPlace(0, 1)), True, 0).opening(20, PLAN) == 20


def test_ranks_at_different_speeds_stop_after_the_same_step(capture):
    job = capture("marked.py", 10**5, "0.01,0.002", ranks=2, warmup_steps=None, timed_steps=None)
    assert job.codes == [0, 0]
    assert len(job.samples(0)) == len(job.samples(1))
    assert job.steps("timed", 0) == job.steps("timed", 1) != []
    assert set(job.samples()) == {7}
    assert job.record()["step_source"] == "marker"
    assert "unwound" not in job.stdout


def test_a_rank_that_ends_early_is_not_waited_for(capture):
    job = capture("marked.py", "100,4", ranks=2, peer_timeout_s=10_000)
    assert [job.record(rank)["outcome"] for rank in range(2)] == ["stopped", "finished"]
    assert job.steps("timed", 1) == [2, 3]
    assert job.record(1)["reason"] == "Capture ended after 4 steps, before the profiled window."


def test_the_job_ends_although_a_rank_never_comes_to_the_stop(capture):
    job = capture(
        "marked.py", 20, launcher=["env", "RANK=0", "WORLD_SIZE=2", "python"], peer_timeout_s=0.1
    )
    assert (job.codes, job.stdout.splitlines()[-1]) == ([1], "rank 0 step 7")
    said = "Rank 1 did not reach the end of the window with the others."
    assert (job.record()["outcome"], job.record()["reason"]) == ("stopped", said)
    assert (job.folder / ".rank0.failed").read_text() == f"hang\n{said}\n"


def test_without_a_profiler_the_job_stops_after_the_timed_steps(capture):
    job = capture("marked.py", 20, profiler="none")
    assert job.stdout.splitlines()[-1] == "rank 0 step 4"


def test_progress_is_shown_only_when_steps_advanced(tmp_path, monkeypatch):
    monkeypatch.setattr("rankscope._pipeline.capture.report.REPORT_EVERY_S", 0)
    rank = CapturedRank(
        Settings(str(tmp_path), profiler="none"), RankPlace(0, 1), Spans(), Trials({})
    )
    progress = tmp_path / ".rank0.progress"
    for _ in range(2):
        rank.tend()
        assert not progress.exists()
        rank.end_step(StepEnd("marker", Mark(0), Mark(1), None), None, True, Rival(False, False))
        rank.tend()
        progress.unlink()
