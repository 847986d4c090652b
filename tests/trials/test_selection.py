"""From findings to trials that fit a budget, and from results to the ones that are kept."""

import json
import sys

import pytest

from rankscope._analysis.advice.finding import Finding
from rankscope._analysis.advice.findings import all_findings
from rankscope._analysis.advice.rulebook import built_in
from rankscope._analysis.tables.trials import worth_keeping
from rankscope._app.sources import open_campaign
from rankscope._app.suggestions import invitation, subjects, suggestion_of
from rankscope._base.engine import LocalEngine
from rankscope._pipeline.campaign import documents, driver, planner
from rankscope._pipeline.campaign.folder import ranks_folder, read_runs, trials_file, write_run
from rankscope._pipeline.merge.sources import read_trials
from rankscope._pipeline.store.context import Context, Ddp
from rankscope._pipeline.store.schema import TrialResult
from rankscope._pipeline.trials import budget, verification
from rankscope._pipeline.trials.agenda import Agenda, Subject
from rankscope._pipeline.trials.catalogue import TRIED, UNTESTED, trials_for
from rankscope._pipeline.trials.clues import Clues, clues_of
from rankscope._pipeline.trials.launcher import BASELINE, OutOfTimeError, TrialLauncher
from rankscope._pipeline.trials.ledger import Ledger
from rankscope._pipeline.trials.selection import Wishes
from rankscope._pipeline.trials.trial import together
from tests.advice.counted import counted, loader

SMALL, LARGE = "r1-torch-0", "r2-torch-0"


def finding(rule, env=(), **facts):
    texts = dict.fromkeys(("title", "evidence", "advice", "source"), "")
    return Finding(
        run=LARGE,
        rule=rule,
        cause=f"cause_of_{rule}",
        ranks=[0, 1],
        hosts=[],
        saving_share=0.6,
        saving_high=0.75,
        basis="replay",
        change="the finding's own line",
        facts=facts,
        env=dict(env),
        **texts,
    )


SLOW_INPUT = finding("slow_input", workers=2, current_workers=0, iterable=False)
GC = finding("garbage_collection")
IN_LINE = {"queued": 50, "cpu": 25, "process_cpu": 200}


def answers(found, **setup):
    """For DDP with its defaults, on GPUs, and two ranks on the same cores."""
    usual = {"ddp": Ddp(25 << 20, False, False), "device_name": "a GPU"}
    clues = Clues(Context(**usual | setup), ranks_per_node=2, shares_cores=True)
    return {trial.name: trial for trial in trials_for(suggestion_of(found), clues)}


def test_every_built_in_rule_is_tried_or_untested_or_has_its_variables():
    rules = [name for name, rule in built_in()["rules"].items() if "env" not in rule]
    assert sorted([*TRIED, *UNTESTED]) == sorted(rules)


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({"input": 25} | loader(), ["workers_2", "workers_4"]),
        ({"gc": 30}, ["gc"]),
        (IN_LINE | {"cpu_affinity": [0, 1], "torch_threads": 4}, ["threads_1"]),
        (IN_LINE | {"cpu_affinity": [0], "cpu_affinity_at_start": [0, 1]}, ["bind"]),
    ],
)
def test_the_facts_of_the_real_checks_make_trials(tmp_path, context, expected):
    folder, engine = counted(tmp_path, context, context), LocalEngine()
    (found,) = all_findings(open_campaign([folder], engine))
    trials = trials_for(suggestion_of(found), clues_of(folder, *read_runs(folder)))
    assert [trial.name for trial in trials if not trial.obstacle] == expected


def test_the_findings_of_a_real_gpu_job_make_trials(corpus):
    engine = LocalEngine()
    campaign = open_campaign([corpus / "torch" / "resnet50_v100_2021_format"], engine)
    made = {name for found in all_findings(campaign) for name in answers(found)}
    assert made == {"autocast", "compile", "pin_memory"}


def test_only_the_advised_change_carries_the_prediction():
    found = answers(finding("slow_input", workers=4, current_workers=1, iterable=False))
    assert {name: trial.predicted_speedup for name, trial in found.items()} == {
        "workers_4": pytest.approx(2.5),
        "workers_8": None,
        "prefetch": None,
    }
    assert found["workers_4"].lines == ["DataLoader(..., num_workers=4, persistent_workers=True)"]
    assert found["workers_4"].basis == "replay"
    part = answers(finding("pageable_copies"))["pin_memory"]
    assert (part.basis, part.predicted_speedup) == ("bound", 4)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (finding("slow_input", workers=4, current_workers=2, iterable=True), {"prefetch": False}),
        (finding("loader_restarts"), {"persistent_workers": False}),
        (finding("sync_every_micro_step", micro_batches=4), {"no_sync": False}),
        (finding("slow_handover"), {"pin_memory": False}),
        (finding("small_messages", bucket_mb=100), {"bucket_100mb": False}),
        (
            finding("exposed_communication", framework="ddp"),
            {"compress": True, "bucket_5mb": False, "bucket_100mb": False, "static_graph": False},
        ),
        (
            finding("exposed_communication", framework="horovod"),
            {"compress": True, "fusion_8mb": False, "cycle_5ms": False},
        ),
        (finding("poor_overlap", bucket_mb=3), {"bucket_3mb": False, "static_graph": False}),
        (finding("no_mixed_precision", half="bfloat16"), {"autocast": True}),
        (finding("too_many_threads", threads=3), {"threads_3": False}),
        (finding("shared_cores"), {"bind": False}),
        (finding("no_tensor_cores", half="bfloat16"), {"autocast": True, "tf32": True}),
        (finding("no_tensor_cores", half="float16"), {"autocast": True}),
        (finding("unfused_chains"), {"compile": True}),
        (finding("unfused_optimizer"), {"fused_optimizer": True}),
    ],
    ids=lambda value: getattr(value, "rule", ""),
)
def test_each_rule_has_its_trials_and_their_labels(found, expected):
    tried = {name: t.changes_numerics for name, t in answers(found).items() if not t.obstacle}
    assert tried == expected


def test_variables_are_set_unset_and_not_tried_at_the_value_that_they_have():
    (leftovers,) = answers(finding("nccl_leftovers", variables=["NCCL_P2P_DISABLE"])).values()
    assert (leftovers.variables, leftovers.lines) == (
        {"NCCL_P2P_DISABLE": None},
        ["unset NCCL_P2P_DISABLE"],
    )
    (own,) = answers(finding("our_rule", env={"NCCL_NET": "AWS Libfabric"})).values()
    assert (own.name, own.lines) == ("our_rule", ["export NCCL_NET='AWS Libfabric'"])
    exposed = finding("exposed_communication", framework="horovod")
    horovod = answers(exposed, environment={"HOROVOD_CYCLE_TIME": "5"})
    assert horovod["cycle_1ms"].variables == {"HOROVOD_CYCLE_TIME": "1"}
    assert "cycle_5ms" not in horovod


def test_ddp_is_tried_only_with_what_the_script_does_not_have():
    found = answers(finding("exposed_communication", framework="ddp"), ddp=Ddp(5 << 20, True, True))
    assert list(found) == ["bucket_25mb", "bucket_100mb", "all_parameters_used", "static_graph"]


@pytest.mark.parametrize(
    ("found", "setup", "why"),
    [
        (finding("slow_rank"), {}, "edit of the script"),
        (finding("loader_lacks_cores"), {}, "other resources"),
        (finding("a_sites_own_rule"), {}, "no `env`"),
        (finding("small_messages", bucket_mb=25), {}, "edit of the script"),
        (finding("exposed_communication", framework="other"), {"ddp": None}, "edit of the script"),
        (finding("slow_handover"), {"device_name": None}, "needs a GPU"),
        (finding("slow_input", workers=2, current_workers=0, iterable=True), {}, "iterable"),
    ],
)
def test_what_cannot_be_tried_is_listed_with_the_findings_own_change(found, setup, why):
    (result,) = (trial.result() for trial in answers(found, **setup).values())
    assert (result.verdict, result.change) == ("untested", "the finding's own line")
    assert (result.cause, result.predicted_speedup) == (found.cause, pytest.approx(2.5))
    assert why in result.note


def test_winners_are_combined_with_the_best_for_each_knob():
    trials = answers(SLOW_INPUT) | answers(finding("pageable_copies")) | answers(GC)
    assert together([trials["workers_4"], trials["workers_2"]]) is None
    both = together(trials[name] for name in ("workers_4", "gc", "workers_2", "pin_memory"))
    assert both.changes == {
        "loader": {"num_workers": 4, "persistent_workers": True, "pin_memory": True},
        "gc": 100_000,
    }
    assert (both.name, len(both.lines)) == ("gc + pin_memory + workers_4", 3)
    assert both.predicted_speedup is None


@pytest.fixture
def campaign(tmp_path):
    """Runs on 1 and 2 nodes, which took 10 s to start and then 11 steps of 100 ms."""

    def make(**settings):
        values = {
            "command": [sys.executable],
            "matrix": {"nodes": [1, 2]},
            "site": "slurm",
        } | settings
        draft = planner.draft(documents.Document("test", values), tmp_path, tmp_path / "o", False)
        driver.create(draft.folder, draft.plan)
        steps = [{"step": at, "phase": "timed", "duration_ns": 10**8} for at in range(11)]
        record = {"rankscope_rank_record": 1, "rank": 0, "host": "", "pid": 1, "outcome": "stopped"}
        for run in read_runs(draft.folder):
            write_run(draft.folder, run.but(state="completed", wall_s=11.0, elapsed_s=1200.0))
            (ranks := ranks_folder(draft.folder, run.name)).mkdir()
            (ranks / "rank0.record.json").write_text(json.dumps(record | {"steps": steps}))
        return draft.folder, draft.plan

    return make


def chosen(made, *findings, **wishes):
    folder, plan = made
    (subject,) = subjects(folder, plan, read_runs(folder), findings, Wishes(**wishes))
    return subject


def names(subject):
    return [trial.name for trial in subject.tried]


def test_numerics_are_opt_in_and_only_selects_by_trial_rule_or_cause(campaign):
    made, found = (
        campaign(),
        [SLOW_INPUT, finding("unfused_chains"), finding("small_operators"), GC],
    )
    assert names(chosen(made, *found)) == ["workers_2", "workers_4", "gc"]
    assert names(chosen(made, *found, numerics=True)) == ["workers_2", "workers_4", "compile", "gc"]
    only = ["workers_4", "cause_of_garbage_collection", "unfused_chains"]
    assert names(chosen(made, *found, only=only)) == ["workers_4", "gc"]


def test_run_invites_to_verify_only_if_something_can_be_tried(campaign):
    folder, plan = campaign()
    compiling, by_hand = finding("unfused_chains"), finding("slow_rank")
    assert invitation(folder, plan, [by_hand]) == invitation(folder, plan, []) == []
    assert invitation(folder, plan, [by_hand, compiling, GC])[0].endswith(f"verify {folder}")
    assert invitation(folder, plan, [by_hand, compiling])[0].endswith(f"{folder} --numerics")


def test_a_prediction_is_not_carried_over_to_another_run(campaign):
    subject = chosen(campaign(), GC, run=SMALL)
    assert (subject.run.name, subject.tried[0].predicted_speedup) == (SMALL, None)


def test_timed_steps_span_whole_bursts_of_the_workers(campaign):
    subject = chosen(campaign(), SLOW_INPUT)
    assert (subject.warmup_steps, subject.timed_steps) == (None, 32)
    assert subject.run_s == pytest.approx(10 + (20 + 32) * 0.1)


@pytest.mark.parametrize(
    ("writable", "expected"),
    [(["checkpoints"], (4, 6, ["workers_2"])), ([], (None, 32, ["workers_2", "workers_4"]))],
)
def test_only_writable_paths_keep_trials_within_a_fixed_window(campaign, writable, expected):
    made = campaign(window={"warmup": 4, "timed": 3, "profiled": 2}, writable=writable)
    subject = chosen(made, SLOW_INPUT)
    assert (subject.warmup_steps, subject.timed_steps, names(subject)) == expected


@pytest.mark.parametrize(
    ("node_hours", "tried", "minutes"),
    [
        # Of 1.2 node-hours, (1 + 2) x 1200 s are used: 6 minutes of 2 nodes are left.
        (None, ["workers_2", "workers_4"], 6),
        # 4 rounds of 4 + 2 runs at 15.2 s need 395 s with the report; twice the runs are 13 min.
        (10, ["workers_2", "workers_4", "gc"], 13),
        (0.11, ["workers_2"], 3),
    ],
)
def test_the_last_trials_give_way_to_the_budget(campaign, node_hours, tried, minutes):
    made = campaign(budget={"node_hours": 1.2001})
    agenda = Agenda(subjects=[chosen(made, SLOW_INPUT, GC)], repeats=4)
    fitted = budget.fitted(agenda, *made, "batch", node_hours)
    assert (names(fitted.subjects[0]), fitted.limit_s) == (tried, 60 * minutes)
    assert len(fitted.subjects[0].trials) == 3
    assert f"at most {2 * minutes / 60:.3g} node-hours" in budget.statement(
        fitted, made[1], "batch"
    )


def test_a_run_that_cannot_end_in_time_is_not_started(campaign, monkeypatch):
    folder, plan = campaign(site="local")
    subject = Subject(run=read_runs(folder)[0], trials=[*answers(GC).values()], run_s=100)
    monkeypatch.setattr(verification.processes, "start", lambda *_: "1")
    agenda = Agenda(subjects=[subject], repeats=2, limit_s=90)
    started = verification.start(folder, plan, agenda, "local")
    with pytest.raises(OutOfTimeError):
        TrialLauncher(started).run(subject, BASELINE, 0)
    assert read_runs(started.folder) == []


def result(name, verdict="confirmed", speedup=None, repeats=4, parts=1):
    figures = {"measured_speedup": speedup, "repeats": repeats, "parts": parts}
    return TrialResult(trial=name, change="", verdict=verdict, **figures)


def test_later_results_replace_earlier_ones_unless_they_say_less(campaign):
    folder, _ = campaign()
    Ledger(folder, SMALL, 4).enter(result(name, speedup=2) for name in "abcd")
    later = [result("a", "worse"), result("b", "untested", repeats=0), result("c", repeats=3)]
    Ledger(folder, SMALL, 4).enter(later)
    kept, _ = read_trials(trials_file(folder, SMALL))
    assert [(each.trial, each.measured_speedup) for each in kept] == [
        ("a", None),
        *((name, 2) for name in "bcd"),
    ]


def test_more_lines_are_kept_only_for_a_clear_gain():
    alone = [result("a", speedup=2), result("b", "inconclusive", 3)]
    assert worth_keeping([*alone, result("a + c", speedup=2.03, parts=2)]).trial == "a"
    assert worth_keeping([*alone, result("a + c", speedup=2.05, parts=2)]).trial == "a + c"
    assert worth_keeping(alone[1:]) is None
