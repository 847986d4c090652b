"""Shows where the ranks of a running job are."""

import json
import textwrap

from rankscope._app.console import Console, tell_each
from rankscope._base.wording import capitalised, printable
from rankscope._pipeline.inspection import job, node
from rankscope._pipeline.store.stalls import wording

_MOST_STACKS = 12


def inspect_job(job_id: str, as_json: bool, console: Console) -> None:
    seen = job.inspect(job_id)
    tell_each(console.warn, seen.doubts)
    if as_json:
        console.answer(json.dumps(list(wording.rows(seen.stall))))
        return
    seconds = f"{(node.LOOKS - 1) * node.APART_S:g} s"
    if seen.is_advancing:
        lines = [f"Job {job_id} is advancing: its ranks moved on within {seconds}."]
    else:
        lines = [
            f"Job {job_id} was not seen to advance in {seconds}. {wording.in_brief(seen.stall)}"
        ]
    for party in seen.stall.parties[:_MOST_STACKS]:
        heading = f"{capitalised(wording.who(party.ranks, party.hosts))} {wording.state(party)}"
        stack = textwrap.indent(wording.stack_lines(party.stack), "    ")
        lines += ["", heading + (":" if stack else "."), *stack.splitlines()]
    if (more := len(seen.stall.parties) - _MOST_STACKS) > 0:
        lines += ["", f"--format json has {more:,} more."]
    console.answer("\n".join(map(printable, lines)))
