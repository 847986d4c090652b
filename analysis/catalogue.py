"""The tables that `rankscope table` and `Profile.table` offer: the advice, and what it rests on."""

from difflib import get_close_matches

from rankscope._analysis.advice.findings import checks, findings
from rankscope._analysis.tables import registry
from rankscope.errors import RankscopeError

TABLES: dict[str, registry.Analysis] = {"findings": findings, "checks": checks, **registry.TABLES}


def analysis_for(name: str) -> registry.Analysis:
    if name not in TABLES:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, TABLES, 1))
        raise RankscopeError(f"there is no table {name!r}.{hint} Tables: {', '.join(TABLES)}.")
    return TABLES[name]
