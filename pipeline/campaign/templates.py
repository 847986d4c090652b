"""Fills in the shell scripts of `slurm_templates/`."""

import shlex
from collections.abc import Mapping

import jinja2

from rankscope._pipeline.campaign.sites import TEMPLATES


def render(name: str, facts: Mapping[str, object]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quote"] = lambda value: shlex.quote(str(value))
    return templates.get_template(f"{name}.j2").render(facts)
