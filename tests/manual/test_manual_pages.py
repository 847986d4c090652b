"""The manual agrees with the code, as far as that shows without running a command."""

import re
import shlex
from typing import get_args

import pytest
import typer
import yaml
from pydantic import BaseModel

import rankscope
from rankscope._analysis.advice.rulebook import Rule, built_in
from rankscope._analysis.core.listings import listing
from rankscope._analysis.tables.registry import TABLES
from rankscope._app.sites import load_site
from rankscope._cli.main import app
from rankscope._pipeline.accounting.grants import read_grants
from rankscope._pipeline.campaign import documents
from rankscope._pipeline.campaign.sites import ResourceSettings, Site
from rankscope._pipeline.campaign.spec import CampaignSpec
from tests.manual.pages import DOCS, PAGES, ROOT, anchors, blocks, links, name_of, prose, quoted
from tests.release.test_public_surface import recorded

REFERENCE = DOCS / "reference"
BLOCKS = [block for page in PAGES for block in blocks(page)]
COMMANDS = typer.main.get_command(app).commands
CALLS = [
    pytest.param(found[1], id=f"{block} {found[1].split()[0]}")
    for block in BLOCKS
    if block.language not in ("python", "pycon", "yaml")
    for line in block.commands
    if (found := re.search(r"(?:^|\s)rankscope (.+)", line))
]
EXPLAINED_ONCE = {"run", "config", "rank"}

every_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def test_the_pages_have_been_taken_apart():
    """A pattern that matched nothing would leave the other tests with nothing to fail on."""
    assert len(CALLS) > 20
    assert {"sh", "yaml", "python"} <= {block.language for block in BLOCKS}
    assert [name_of(page) for page in PAGES if "```" in prose(page)] == []


@pytest.mark.parametrize("call", CALLS)
def test_a_command_line_parses(call):
    name, *arguments = shlex.split(re.sub(r"\$\(.*?\)", "word", call), comments=True)
    given = COMMANDS[name].make_context(name, arguments).params
    if name == "table":
        assert given["name"] in (None, *TABLES)


@every_page
def test_commands_and_flags_in_the_prose_exist(page):
    for span in quoted(prose(page)):
        if found := re.match(r"rankscope ([a-z]+)(.*?)(?: -- .*)?$", span):
            flags = {flag for option in COMMANDS[found[1]].params for flag in option.opts}
            assert set(re.findall(r"(?<= )--[\w-]+", found[2])) <= flags | {"--help"}, span


def test_every_command_is_in_the_manual():
    text = " ".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if f"rankscope {name}" not in text] == []


@every_page
def test_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    named = {span.split()[1] for span in quoted(prose(page)) if span.startswith("make ")}
    assert named <= set(targets)


@every_page
def test_named_files_of_the_repository_exist(page):
    folders = "analysis|benchmarks|pipeline|slurm_templates|tools|workflows"
    paths = [span for span in quoted(prose(page)) if re.fullmatch(rf"({folders})/[\w/.-]*", span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("block", [each for each in BLOCKS if each.language == "yaml"], ids=str)
def test_a_yaml_example_loads(block, tmp_path):
    path = tmp_path / "example.yaml"
    path.write_text(block.text)
    if block.file_name == "grants.yaml":
        assert read_grants(path)
    elif block.file_name == "analysis/advice/rules.yaml":
        rules = yaml.safe_load((ROOT / block.file_name).read_text() + block.text)["rules"]
        (name,) = rules.keys() - built_in()["rules"].keys()
        Rule(name=name, least_saving=0, **rules[name])
    elif "command" in (document := documents.read(path)).values:
        document.validate(CampaignSpec)
    else:
        load_site(str(path))


@every_page
def test_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert set(map(name_of, pages)) - set(links(readme)) == set()


@pytest.fixture(scope="module")
def sample():
    return rankscope.open(ROOT / "tests" / "fixtures" / "samples" / "kineto", workers=1)


@pytest.mark.parametrize("name", recorded()["tables"])
def test_a_released_table_has_a_section_that_names_its_columns(name, sample):
    _, heading, rest = prose(REFERENCE / "tables.md").partition(f"### `{name}`\n")
    assert heading
    named = set(quoted(rest.partition("\n#")[0]))
    assert set(sample.table(name).columns) - named - EXPLAINED_ONCE == set()


def keys_of(model):
    """With those of its sections."""
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from keys_of(kind)


def keys_on(page):
    return {key for span in quoted(prose(REFERENCE / page)) for key in span.split(".")}


def test_every_site_key_is_in_the_reference():
    assert set(keys_of(Site)) - keys_on("sites.md") == set()


def test_every_campaign_key_is_in_the_reference():
    assert (
        set(keys_of(CampaignSpec)) - set(keys_of(ResourceSettings)) - keys_on("campaign.md")
        == set()
    )


def test_every_rule_is_in_the_reference():
    listed = listing("advice/rules.yaml")["rules"]
    assert set(listed) - set(quoted(prose(REFERENCE / "findings.md"))) == set()


@pytest.mark.parametrize("name", ["advice/rules.yaml", "report/centre/guidelines.yaml"])
def test_yaml_takes_no_remark_on_a_change_for_a_comment_of_its_own(name):
    text = (ROOT / "analysis" / name).read_text()
    assert re.findall(r"change: [^\"'&|>].* #.*", text) == []
