"""The trials that a user asks for with --try and --env."""

import re

from rankscope._pipeline.campaign import placeholders
from rankscope._pipeline.campaign.documents import suggestion
from rankscope._pipeline.campaign.plan import Plan
from rankscope._pipeline.campaign.redaction import masked
from rankscope._pipeline.campaign.values import VARIABLE_NAME
from rankscope._pipeline.trials.catalogue import with_variables
from rankscope._pipeline.trials.trial import Trial
from rankscope.errors import RankscopeError

_OF_THE_LAUNCH = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")


def of_parameter(typed: str, plan: Plan) -> Trial:
    name, value = _assignment("--try", typed, "batch=64")
    known = set(plan.campaign.matrix.parameters)
    known |= {"batch_size"} & placeholders.used(plan.templates)
    if name not in known:
        remedy = (
            suggestion(name, known)
            if known
            else f"It has none: put {{{name}}} in the command, and {name} under `matrix`."
        )
        raise RankscopeError(f"--try: `{name}` is no parameter of this campaign. {remedy}")
    is_declared = name == "batch_size" and plan.campaign.batch_size
    if is_declared and not re.fullmatch("[1-9][0-9]{0,8}", value):
        raise RankscopeError("--try: give batch_size as a whole number of one rank's samples.")
    shown = masked(name, value)
    return Trial(
        name=f"{name}={shown}",
        lines=[f"{{{name}}} = {shown}"],
        parameters={name: value},
        changes_numerics=None,
    )


def of_variable(typed: str) -> Trial:
    name, value = _assignment("--env", typed, "NCCL_ALGO=Tree")
    if not VARIABLE_NAME.fullmatch(name):
        raise RankscopeError(f"--env: `{name}` cannot name a variable. Write NCCL_ALGO=Tree.")
    if name in _OF_THE_LAUNCH or name.startswith("RANKSCOPE_"):
        raise RankscopeError(f"--env: rankscope sets {name} itself. Leave it out.")
    return with_variables(f"{name}={masked(name, value)}", {name: value})


def _assignment(flag: str, typed: str, example: str) -> tuple[str, str]:
    name, equals, value = typed.partition("=")
    if not equals or not typed.isprintable():
        raise RankscopeError(f"{flag}: {typed!r} is not NAME=VALUE on one line, such as {example}.")
    return name.strip(), value
