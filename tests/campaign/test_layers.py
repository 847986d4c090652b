"""Shipped site, centre's site, user's site, campaign, flags: the later one counts."""

import pytest

from rankscope._pipeline.campaign import documents, overrides, plan, planner, scripts

BASE = "command: python solver.py\nmatrix: {nodes: 1}\n"


def options(project, planned):
    run = plan.expand(project.out, planned)[0]
    return scripts.run_request(project.out, planned, run).options


@pytest.mark.parametrize(
    ("setting", "option"), [("account", "account"), ("qos", "qos"), ("memory", "mem")]
)
def test_a_campaign_overrides_its_site_in_either_spelling(draft, project, setting, option):
    spellings = [f"{setting}: VALUE", f"sbatch: --{option}=VALUE"]
    for lower, upper in (spellings, spellings[::-1]):
        (project.folder / "a.yaml").write_text(lower.replace("VALUE", "1"))
        drafted = draft(f"{BASE}site: a.yaml\n{upper.replace('VALUE', '2')}")
        assert options(project, drafted.plan)[option] == "2"


@pytest.mark.parametrize(
    ("in_file", "flags"),
    [
        ("sbatch: -A old --exclusive", {("account",): "new"}),
        ("sbatch: {account: old, exclusive: true}", {("account",): "new"}),
        ("account: old\nsbatch: --exclusive", {("sbatch",): ["-A new"]}),
    ],
)
def test_a_flag_overrides_the_file_and_the_saved_plan(draft, project, in_file, flags):
    saved = draft(f"{BASE}site: slurm\n{in_file}").plan
    resumed = planner.corrected(saved, overrides.with_flags(documents.Document("", {}), flags))
    document = overrides.with_flags(documents.read(project.folder / "campaign.yaml"), flags)
    for planned in (resumed, planner.draft(document, project.folder, project.out, False).plan):
        assert options(project, planned).items() >= {("account", "new"), ("exclusive", "")}


def test_a_number_of_gpus_that_has_no_effect_is_pointed_out(draft, project):
    (project.folder / "a.yaml").write_text("sbatch: --gres=gpu:a100:4")
    for asked, told in ((2, True), (4, False)):
        notes = draft(f"{BASE}site: a.yaml\ngpus_per_node: {asked}").notes
        assert any("asks for 4 GPUs" in note for note in notes) == told


@pytest.mark.parametrize("name", ["lumi", "ours"])
def test_a_site_that_extends_its_own_name_gets_the_one_that_it_hides(
    draft, project, monkeypatch, name
):
    own, centre = project.folder / "config" / "rankscope" / "sites", project.folder / "centre"
    for folder, text in ((own, f"extends: {name}\naccount: mine"), (centre, "qos: theirs")):
        folder.mkdir(parents=True)
        (folder / f"{name}.yaml").write_text(text)
    monkeypatch.setenv("RANKSCOPE_SITES", str(centre))
    site = draft(f"{BASE}site: {name}").plan.site
    assert (site.account, site.qos) == ("mine", "theirs")
