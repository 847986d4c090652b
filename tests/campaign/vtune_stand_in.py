"""Stands in for `vtune`, and refuses what Intel's User Guide (2023 to 2025) does not document.

Its one "function" is the CPU time that the target used while collection was on. It is no evidence
of what the real tool samples.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ANY = None
SHORT = {"r": "result-dir", "c": "collect", "R": "report", "k": "knob", "q": "quiet"}
GLOBAL = {"result-dir": ANY, "quiet": ()}
ACTIONS = {
    "collect": {
        "collect": ("hotspots", "threading", "hpc-performance"),
        "knob": ("sampling-mode=sw", "sampling-mode=hw", "enable-stack-collection=true"),
        "data-limit": ANY,
        "finalization-mode": ("full", "fast", "deferred", "none"),
        "start-paused": (),
        "trace-mpi": (),
    },
    "command": {"command": ("mark", "pause", "resume", "status", "stop")},
    "report": {
        "report": ("summary", "hotspots", "top-down"),
        "format": ("text", "csv"),
        "csv-delimiter": ("comma", "tab", "semicolon", "colon"),
        "report-output": ANY,
    },
}
REPORTS = {
    "hotspots": "Function,CPU Time,Module\nwhile_collecting,{s},target\n",
    "top-down": "Function Stack,CPU Time:Self,Module\nTotal,0.0,\n while_collecting,{s},target\n",
    "summary": "Hierarchy Level,Metric Name,Metric Value\n0,Elapsed Time,{s}\n1,CPU Time,{s}\n",
}


def parse(words):
    known = GLOBAL | {name: values for own in ACTIONS.values() for name, values in own.items()}
    options = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        name, equals, value = word.lstrip("-").partition("=")
        name = SHORT.get(name, name)
        if name not in known or (name in options and name != "knob"):
            sys.exit(f"vtune: Error: Unknown or repeated option: {word}")
        if known[name] != ():
            value = value if equals else words.pop(0)
            if known[name] is not ANY and value not in known[name]:
                sys.exit(f"vtune: Error: Invalid value of {name}: {value}")
        options[name] = value
    actions = [action for action in ACTIONS if action in options]
    if len(actions) != 1 or set(options) - set(ACTIONS[actions[0]]) - set(GLOBAL):
        sys.exit(f"vtune: Error: These options make no single action: {sorted(options)}")
    if bool(words) != (actions == ["collect"]):
        sys.exit("vtune: Error: Only collect takes a target, and it needs one.")
    return actions[0], options


def cpu_s(pid):
    """Like VTune, this follows a shell to the program that it starts."""
    name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
    is_shell = name.endswith("sh")
    ticks = map(int, rest.split()[11 : 15 if is_shell else 13])
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split() if is_shell else []
    return sum(ticks) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_s, children))


def switch(folder, on):
    state = json.loads((folder / "state").read_text())
    now = cpu_s(state["pid"])
    if state["since"] is not None:
        state["s"] += now - state["since"]
    (folder / "state").write_text(json.dumps(state | {"since": now if on else None}))


def collect(folder, options, target):
    # Under MPI the result is that of the node.
    if "trace-mpi" in options or {"PMI_RANK", "PMI_ID"} & set(os.environ):
        folder = folder.with_name(f"{folder.name}.{socket.gethostname()}")
    folder.mkdir()
    process = subprocess.Popen(target, close_fds=False)
    since = None if "start-paused" in options else 0
    state = {"pid": process.pid, "since": since, "s": 0, "options": options}
    (folder / "state").write_text(json.dumps(state))
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    switch(folder, on=False)
    if options.get("finalization-mode", "fast") in ("full", "fast"):
        (folder / "finalized").touch()
    return process.wait()


def main(words):
    if words == ["--version"]:
        return print("Stand-in for Intel(R) VTune(TM) Profiler")
    action, options = parse(words)
    folder = Path(options["result-dir"])
    if action == "collect":
        return collect(folder, options, words)
    if not folder.is_dir():
        return f"vtune: Error: Cannot find the result {folder}"
    if action == "command":
        if options["command"] == os.environ.get("VTUNE_REFUSES"):
            return "vtune: Error: No collection answers."
        return switch(folder, on=options["command"] == "resume")
    if not (folder / "finalized").exists() or options.get("format") != "csv":
        return "vtune: Error: Only CSV reports of a finalized result are stood in for."
    if not os.environ.get("VTUNE_WRITES_NOTHING"):
        seconds = json.loads((folder / "state").read_text())["s"]
        Path(options["report-output"]).write_text(REPORTS[options["report"]].format(s=seconds))
    return None


sys.exit(main(sys.argv[1:]))
