"""What outside scripts depend on may grow, but nothing in public_surface.yaml may go.

To record additions before a release: python -m tests.release.test_public_surface
"""

import inspect
import tempfile
from enum import EnumType
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer.main
import yaml
from pydantic import BaseModel

import rankscope
from rankscope._analysis.advice.rulebook import rulebook
from rankscope._analysis.tables.registry import TABLES
from rankscope._cli.main import app
from rankscope._pipeline.campaign.sites import Site
from rankscope._pipeline.campaign.spec import CampaignSpec
from tests.centre import dumps

RECORD = Path(__file__).with_name("public_surface.yaml")
STORE = Path(__file__).parents[1] / "fixtures" / "stores" / "0.1.0.h5"
HEADING = "# Released, so never removed or renamed. See test_public_surface.py.\n"


def commands():
    """Hidden flags count too: the scripts of queued jobs hold them."""
    group = typer.main.get_command(app)
    return {"rankscope": words(group)} | {name: words(one) for name, one in group.commands.items()}


def words(command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    found = [f"argument {at}" + "..." * (p.nargs < 0) for at, p in enumerate(arguments, start=1)]
    hints = get_type_hints(inspect.unwrap(command.callback))
    for option in (p for p in command.params if p.param_type_name == "option"):
        values = list(choices(hints.get(option.name))) or ["" if option.is_flag else "=VALUE"]
        found += [flag + value for flag in option.opts for value in values]
    return found


def choices(hint):
    for kind in (hint, *get_args(hint)):
        if isinstance(kind, EnumType):
            yield from (f"={member.value}" for member in kind)


def tables():
    profile = rankscope.open(STORE, workers=1)
    return {name: list(profile.table(name)) for name in TABLES}


def allocation():
    with tempfile.TemporaryDirectory() as folder:
        dump = dumps.write(Path(folder), [dumps.job(1)])
        kinds = ("account", "user", "job")
        return {f"--by={by}": list(dumps.table("--sacct", dump, "--by", by)[0]) for by in kinds}


def files():
    return {"campaign": list(keys(CampaignSpec)), "site": list(keys(Site))}


def keys(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            key = field.alias or name
            yield from (key, *(f"{key}.{inner}" for inner in keys(field.annotation)))
    else:
        for argument in get_args(annotation):
            yield from keys(argument)


def findings():
    return {"causes": sorted({rule.cause for rule in rulebook({}).values()})}


def api():
    return {
        "rankscope": sorted(rankscope.__all__),
        "rankscope.open": parameters(rankscope.open),
        "rankscope.Profile.table": parameters(rankscope.Profile.table),
    }


def parameters(function):
    """With their defaults, and the places of those that can be given by position."""
    return [
        ("keyword " if p.kind is p.KEYWORD_ONLY else f"{at} ") + str(p.replace(annotation=p.empty))
        for at, p in enumerate(inspect.signature(function).parameters.values(), start=1)
    ]


SECTIONS = {one.__name__: one for one in (commands, tables, allocation, files, findings, api)}


def recorded():
    return yaml.safe_load(RECORD.read_text())


def gone(before, now):
    return [
        f"{name}: {item}"
        for name, items in before.items()
        for item in items or ["itself"] * (name not in now)
        if item not in now.get(name, ())
    ]


@pytest.mark.parametrize("section", SECTIONS)
def test_nothing_that_was_released_is_gone(section):
    assert gone(recorded()[section], SECTIONS[section]()) == []


def test_a_removal_is_seen_and_an_addition_is_not():
    before = {"run": ["--out", "--site"], "doctor": []}
    assert gone(before, {"run": ["--out", "--site", "--new"], "doctor": [], "new": []}) == []
    assert gone(before, {"run": ["--out"]}) == ["run: --site", "doctor: itself"]


if __name__ == "__main__":
    surface = {section: find() for section, find in SECTIONS.items()}
    if lost := [item for name, old in recorded().items() for item in gone(old, surface[name])]:
        raise SystemExit("\n".join(["Not recorded, because these are gone:", *lost]))
    text = yaml.safe_dump(surface, default_flow_style=None, sort_keys=False, width=88)
    RECORD.write_text(HEADING + text)
