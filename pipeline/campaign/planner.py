"""Turns what the user typed into a plan, and refuses what would waste an allocation."""

import itertools
import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from rankscope._base.wording import counted
from rankscope._pipeline.campaign import (
    batch_script,
    inherited,
    job_shape,
    launch_lines,
    launchers,
    node_share,
    placeholders,
    profiler_checks,
    sites,
    submitters,
)
from rankscope._pipeline.campaign.batch_defaults import Defaults
from rankscope._pipeline.campaign.documents import Document, nearest
from rankscope._pipeline.campaign.plan import Plan, job_name_for
from rankscope._pipeline.campaign.programs import Program
from rankscope._pipeline.campaign.sites import DEFAULT_TIME, ResourceSettings, Site
from rankscope._pipeline.campaign.spec import Budget, CampaignSpec, SettingError
from rankscope._pipeline.campaign.values import VARIABLE_NAME, with_home
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope._pipeline.slurm import controller, environment
from rankscope.errors import RankscopeError

_ASSIGNMENT = re.compile(f"{VARIABLE_NAME.pattern}=")


@dataclass(frozen=True)
class DraftPlan:
    folder: Path
    plan: Plan
    notes: list[str]
    """What the user should know before anything runs."""


def draft(document: Document, home: Path, out: Path | None, in_allocation: bool) -> DraftPlan:
    """Plan the campaign that a document states. Its relative paths are read against `home`."""
    try:
        campaign = _lift_assignments(document.validate(CampaignSpec))
        _refuse_srun(campaign)
        site = whole = _named_site(campaign, home)
        on_slurm = site.scheduler == "slurm"
        allocation = environment.allocation() if in_allocation and on_slurm else None
        workdir = _real(home / with_home(campaign.workdir or "."))
        typed, typed_in, defaults = campaign, workdir, None
        if script := batch_script.find(campaign.command, workdir):
            defaults = Defaults(script, campaign, site, workdir, allocation)
            campaign, workdir = _with_defaults(campaign, defaults), defaults.workdir
            site = sites.overlay(site, defaults.resources)
        site = _completed(sites.overlay(site, campaign))
        bound, site = site.cpu_bind, node_share.fitted(site, whole, campaign, allocation)
        if on_slurm and not script:
            site = node_share.with_cpus_from_slurm(site)
        folder = _folder(out, campaign, site)
        notes: list[str] = []
        if bound and not site.cpu_bind:
            notes.append("the site's `cpu_bind` is for another share of a node, and is not used.")
        plan = Plan(
            campaign=campaign,
            site=site,
            workdir=workdir,
            ranks_per_node=_ranks_per_node(campaign, site),
            variables=_variables(campaign, site, notes),
            job_name=job_name_for(folder),
            job_script=defaults.job_script if defaults else None,
        )
        _check_encoding(folder, plan)
        _check_placeholders(plan)
        _refuse_submitters(plan, typed, typed_in, out)
        _check_sizes(plan)
        _check_command(plan)
        notes += defaults.notes(plan.ranks_per_node) if defaults else []
        notes += _check_script(plan, chose_launcher=bool(typed.launcher))
        notes += profiler_checks.check(plan, _brings_software(site))
        if site.needs_account and not (site.account or "account" in site.sbatch or in_allocation):
            raise SettingError((), f"{site.name} needs an account. Give one with --account.")
    except SettingError as error:
        raise document.mistake(error.key, str(error)) from error
    return DraftPlan(folder, plan, notes + _notes(plan, in_allocation))


class _Corrections(ResourceSettings):
    budget: Budget = Budget()


def corrected(plan: Plan, flags: Document) -> Plan:
    """Return a saved plan with what `resume` may change: where jobs go, and what they may cost."""
    changes = flags.validate(_Corrections)
    budget = plan.campaign.budget.model_copy(update=changes.budget.model_dump(exclude_none=True))
    campaign = plan.campaign.model_copy(update={"budget": budget})
    return plan.model_copy(update={"site": sites.overlay(plan.site, changes), "campaign": campaign})


def _lift_assignments(campaign: CampaignSpec) -> CampaignSpec:
    """Move a leading NAME=value to `env`, where a PYTHONPATH cannot displace capture's."""
    command, env = list(campaign.command), dict(campaign.env)
    if command[0] == "env" and _ASSIGNMENT.match("".join(command[1:2])):
        del command[0]
    while len(command) > 1 and _ASSIGNMENT.match(command[0]):
        name, _, value = command.pop(0).partition("=")
        env[name] = value
    return campaign.model_copy(update={"command": command, "env": env})


def _refuse_srun(campaign: CampaignSpec) -> None:
    if Path(campaign.command[0]).name == "srun":
        raise SettingError(
            ("command",),
            "rankscope calls srun itself, so give only the program, or else your batch script.",
        )


def _with_defaults(campaign: CampaignSpec, defaults: Defaults) -> CampaignSpec:
    compiled = Program(defaults.command, defaults.workdir, os.environ.get("PATH")).in_script()
    decided = {
        "command": defaults.command,
        "launcher": defaults.launcher,
        "ranks_per_node": defaults.ranks_per_node,
        "native": campaign.native or (None if compiled and campaign.native is None else False),
        # Jobs that share a node would meet at the script's own port.
        "parallel": bool(campaign.parallel),
    }
    return campaign.model_copy(update=decided)


def _named_site(campaign: CampaignSpec, home: Path) -> Site:
    try:
        path = sites.find(campaign.site or sites.default_name(), home)
    except ValueError as error:
        raise SettingError(("site",), str(error)) from error
    return sites.load(path)


def _completed(site: Site) -> Site:
    if site.scheduler == "slurm":
        return site.model_copy(update={"time": site.time or DEFAULT_TIME})
    if site.container and site.container.kind == "pyxis":
        raise SettingError(("container",), "Pyxis is part of srun. Use apptainer on this machine.")
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    count = site.cpus_per_node or (len(cpus) if cpus else os.cpu_count())
    return site.model_copy(update={"cpus_per_node": count})


def _folder(out: Path | None, campaign: CampaignSpec, site: Site) -> Path:
    name = re.sub(r"[^\w.-]+", "-", campaign.name or "run")
    folder = _real(out or Path(f"rankscope-{name}-{datetime.now():%Y%m%d-%H%M%S}"))
    # PYTHONPATH cannot hold a colon, and Slurm reads % and \ in the path of a log as patterns.
    if found := re.search(r"[:\n]" if site.scheduler == "local" else r"[:\n%\\]", str(folder)):
        raise RankscopeError(f"{folder}: jobs cannot use a path with {found[0]!r}. Change --out.")
    return folder


def _real(path: Path) -> Path:
    """Resolve a path, even through a circle of links, where `Path.resolve` raises before 3.13."""
    return Path(os.path.realpath(path))


def _ranks_per_node(campaign: CampaignSpec, site: Site) -> int:
    matrix = campaign.matrix
    if site.scheduler == "local":
        return campaign.ranks_per_node or site.gpus or 1
    if chosen := campaign.ranks_per_node or site.gpus:
        return chosen
    if not matrix.ranks:
        return 1
    cpus = site.cpus_per_node or controller.cpus_per_node(site.chosen_partition)
    fitting = max(1, cpus // (site.cpus_per_task or 1)) if cpus else max(matrix.ranks)
    return min(fitting, max(matrix.ranks))


def _variables(campaign: CampaignSpec, site: Site, notes: list[str]) -> dict[str, str]:
    variables, own = inherited.pinned(), inherited.own_programs()
    path = [entry for entry in variables.get("PATH", os.defpath).split(":") if entry]
    by_path = "/" in campaign.command[0] and launchers.script(campaign.command)
    if not (by_path or _brings_software(site)) and inherited.prefers_own_python():
        notes.append(f"`python` on PATH has no PyTorch, so programs in {own} come first.")
        path.insert(0, own)
    return variables | {"PATH": ":".join(dict.fromkeys([*path, own]))}


def _brings_software(site: Site) -> bool:
    return bool(site.modules or site.prologue or site.container or "PATH" in site.env)


def _check_encoding(folder: Path, plan: Plan) -> None:
    """Refuse a path, argument or variable that is not UTF-8, which Python holds as surrogates."""
    saved = json.dumps([folder, plan.model_dump()], default=str, ensure_ascii=False)
    if found := re.search(r'[^"]*[\ud800-\udfff][^"]*', saved):
        raise RankscopeError(f"{found[0]!r} is not UTF-8, so no campaign can hold it. Change it.")


def _check_placeholders(plan: Plan) -> None:
    campaign, used = plan.campaign, placeholders.used(plan.templates)
    varied = campaign.matrix.parameters
    built_in = {*placeholders.PER_RUN, *placeholders.ON_THE_NODE}
    if not campaign.batch_size:
        built_in.remove("batch_size")
        if "batch_size" in used - set(varied):
            raise SettingError(("command",), "uses {batch_size}. Set `batch_size` as well.")
    for name in sorted(used - built_in - set(varied)):
        match = nearest(name, built_in | set(varied), cutoff=0.75)
        if match and name not in ("rank", "node"):  # commonly a script's own templates
            raise SettingError(("command",), f"{{{name}}} is not known. Did you mean {{{match}}}?")
    for name in varied:
        if name in built_in:
            raise SettingError(("matrix", name), "rankscope sets this itself. Rename it.")
        if name not in used:
            setting = f" The setting `{name}` goes unindented." * (
                name in CampaignSpec.model_fields
            )
            raise SettingError(
                ("matrix", name),
                f"is never used, so its runs would not differ. Put {{{name}}} in the command or "
                f"in `env`.{setting}",
            )


def _check_sizes(plan: Plan) -> None:
    campaign = plan.campaign
    for ranks, nodes in plan.sizes:
        if ranks % nodes:
            raise SettingError(
                ("matrix", "ranks"),
                f"{ranks} ranks do not spread evenly over {nodes} nodes that hold "
                f"{plan.ranks_per_node} each. Change the size, or set `ranks_per_node`.",
            )
        if campaign.scaling == "strong" and (campaign.batch_size or 0) % ranks:
            raise SettingError(
                ("batch_size",),
                f"{campaign.batch_size} samples do not divide among {ranks} ranks, as strong "
                "scaling needs. Choose a multiple of every size.",
            )
        sizes = {"ranks": ranks, "nodes": nodes, "ranks_per_node": ranks // nodes}
        if conflict := launchers.conflict(campaign.command, sizes):
            raise SettingError(("command",), conflict)


def _script_lines(plan: Plan, ranks: int, nodes: int) -> list[launch_lines.Line]:
    """Return the commands of the user's shell script, as a run of that size would have them."""
    known = environment.outside_any_job() | plan.site.env | job_shape.variables(plan, ranks, nodes)
    known |= {"nvidia-smi": str(plan.site.gpus or "$"), "MASTER_ADDR": "$"}
    if plan.program.style in ("tasks", "mpi"):
        known["WORLD_SIZE"] = str(ranks)
    command = _filled(plan.campaign.command, plan.campaign, ranks, nodes)
    return launch_lines.read(command, plan.workdir, known)


def _filled(words: list[str], campaign: CampaignSpec, ranks: int, nodes: int) -> list[str]:
    """Fill the words' placeholders with these sizes and the first value of each parameter."""
    sizes = {"ranks": ranks, "nodes": nodes, "ranks_per_node": ranks // nodes}
    values = {name: values[0] for name, values in campaign.matrix.parameters.items()}
    values |= {name: str(size) for name, size in sizes.items()} | {"run_dir": "output"}
    if batch := campaign.batch_size:
        values["batch_size"] = str(batch // ranks if campaign.scaling == "strong" else batch)
    return [placeholders.fill(word, values) for word in words]


def _refuse_submitters(plan: Plan, typed: CampaignSpec, typed_in: Path, out: Path | None) -> None:
    lines = _script_lines(plan, *plan.sizes[0])
    ranks, nodes = plan.sizes[0]
    nodes = min(typed.matrix.nodes or [nodes])
    command = _filled(typed.command, typed, ranks, nodes)
    found = [submitters.how(command, plan.workdir)]
    found += [submitters.how(line.python, line.folder) for line in lines if line.python]
    before = itertools.takewhile(lambda line: not line.submits, lines)
    trains_itself = (plan.job_script and launch_lines.trainings(lines)) or any(
        line.python and submitters.trains(line.python, line.folder) for line in before
    )
    found += ["sbatch" for line in lines if line.submits and not trains_itself]
    if how := next(filter(None, found), None):
        values = map(shlex.quote, _filled([*typed.env.values()], typed, ranks, nodes))
        variables = [f"{name}={value}" for name, value in zip(typed.env, values, strict=True)]
        move = [] if typed_in == Path.cwd() else ["cd", shlex.quote(str(typed_in)), "&&"]
        folder = str(out.absolute() if move else out) if out else "profile"
        record = shlex.join(["rankscope", "record", "--out", folder, "--", *command])
        raise RankscopeError(
            f"The command submits jobs through {how}, which `run` can neither size nor stop. "
            "This line measures each of those jobs, which runs to its end as usual:\n  "
            + " ".join([*move, *variables, record])
        )


def _check_script(plan: Plan, chose_launcher: bool) -> list[str]:
    """Refuse sizes that are written into a shell script, unless one of its branches fits."""
    lines: list[launch_lines.Line] = []
    for ranks, nodes in plan.sizes:
        lines, job = _script_lines(plan, ranks, nodes), job_shape.shape(plan, ranks, nodes)
        trainings = launch_lines.trainings(lines)
        conflicts = [line.conflict(ranks, job.nodes, plan.is_local) for line in trainings]
        if conflicts and all(conflicts) and not chose_launcher:
            size = f"{counted(ranks, 'rank')} on {counted(job.nodes, 'node')}"
            raise SettingError(("command",), f"its script cannot run {size}: {conflicts[-1]}")
    skips = plan.job_script and any(line.submits for line in lines)
    return ["the script's own calls of sbatch are skipped in the runs."] if skips else []


def _check_command(plan: Plan) -> None:
    if not plan.workdir.is_dir():
        raise SettingError(("workdir",), f"there is no folder {plan.workdir}. Check the path.")
    if _brings_software(plan.site):
        return
    program, script = plan.campaign.command[0], launchers.script(plan.campaign.command)
    if "/" in program:
        program = str(plan.workdir / program)
    if not placeholders.used([program]) and not shutil.which(program, path=plan.variables["PATH"]):
        raise SettingError(
            ("command",),
            f"`{program}` is not a program that can be run here. "
            + _how_to_start(plan.campaign.command[0]),
        )
    if script and not placeholders.used([script]) and not (plan.workdir / script).exists():
        raise SettingError(
            ("command",), f"there is no {script} in {plan.workdir}. Check it, or set `workdir`."
        )


def _how_to_start(program: str) -> str:
    if " " in program and shutil.which(program.split(" ")[0]):
        return "Leave out the quotes around the command."
    if interpreter := {".py": "python", ".sh": "bash"}.get(Path(program).suffix):
        return f"Write `{interpreter} {program}`."
    return "Activate its environment, give its path, or load it with `modules` or `prologue`."


def _notes(plan: Plan, in_allocation: bool) -> list[str]:
    site, campaign, notes = plan.site, plan.campaign, []
    if site.untested:
        notes.append(f"the site {site.name} follows its guide, and has never been run there.")
    if plan.shares_output and (campaign.writable or not campaign.window.stop):
        how = "may change what is `writable`" if campaign.window.stop else "write for real"
        notes.append(
            f"the runs {how}, so they may overwrite the script's checkpoints. To give each run a "
            "folder of its own, pass the script {run_dir}."
        )
    if not (plan.is_local or in_allocation or site.gpus or site.gpus_per_node == 0):
        notes.append("the jobs ask for no GPUs. Give --gpus-per-node if they need any.")
    if campaign.gpus_per_node not in (None, site.gpus):
        other = "`sbatch` asks for" if site.gpus_by_option else "this allocation has"
        notes.append(f"{other} {site.gpus} GPUs a node, so `gpus_per_node` is not used.")
    can_probe = any(PROFILERS[name].is_only_in_window for name in campaign.profilers)
    if campaign.probe and not (campaign.window.stop and can_probe):
        notes.append(
            "the probe will not run: it needs the early stop, and `torch`, `perf` or `none`."
        )
    if plan.horovodrun:
        notes.append("srun starts the ranks of horovodrun, without its options for hosts and MPI.")
    if plan.is_local and max(campaign.matrix.nodes or [1]) > 1:
        notes.append("this machine is one node, so it takes the ranks of all the nodes.")
    names = {n for text in plan.templates for n in re.findall(r"\$\{?(\w+)", text)}
    unexpanded = [f"${name}" for name in sorted(names & set(os.environ))]
    unexpanded += [text for text in plan.templates if text.startswith("~/")]
    if unexpanded and "-c" not in campaign.command:
        notes.append(f"{unexpanded[0]} reaches the program as typed, since no shell expands it.")
    return notes
