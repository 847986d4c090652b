"""The plan: a campaign with everything decided, saved as `campaign.json`, and its runs."""

import hashlib
import itertools
import math
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from rankscope._pipeline.campaign import labels, launchers, placeholders, privacy
from rankscope._pipeline.campaign.folder import (
    FORMAT_VERSION,
    RunRecord,
    check_format,
    is_campaign,
    run_folder,
)
from rankscope._pipeline.campaign.programs import Program
from rankscope._pipeline.campaign.sites import Site
from rankscope._pipeline.campaign.spec import CampaignSpec
from rankscope._pipeline.campaign.values import SettingsModel
from rankscope._pipeline.campaign.wrapper import Wrapping, traced_ranks
from rankscope._pipeline.capture.profilers import PROFILERS
from rankscope.errors import RankscopeError


class JobScript(SettingsModel):
    """What a plan keeps of a batch script, besides the resources that the script asks for."""

    variables: dict[str, str]
    """Those of Slurm's that tell the script about its own job, such as SLURM_JOB_NAME."""
    task_per_rank: bool
    """The script expects one task for each rank. Otherwise it expects one for each node."""
    sets_rank: bool
    """The tasks of its srun are the ranks, and get RANK and its kin."""
    uses_mpi: bool
    """Its Python program joins MPI."""
    fixes_ranks_per_node: bool
    """It holds that number as digits, so this machine has to act as several nodes."""


class Plan(SettingsModel):
    format_version: int = FORMAT_VERSION
    campaign: CampaignSpec
    site: Site
    """With the campaign's own resources laid over it."""
    workdir: Path
    ranks_per_node: int
    """On a full node."""
    variables: dict[str, str]
    """Taken from the shell that started the campaign."""
    job_name: str
    """Shared by all the campaign's jobs, by which any later shell finds them."""
    verifies: bool = False
    """Its runs are the trials of `verify`, which lays them out one by one."""
    job_script: JobScript | None = None
    """Set where the command is a batch script."""

    @property
    def is_local(self) -> bool:
        return self.site.scheduler == "local"

    @property
    def templates(self) -> list[str]:
        """Every text that may hold placeholders."""
        return [*self.campaign.command, *self.site.env.values()]

    @property
    def shares_output(self) -> bool:
        """Whether all runs write to the same place, since the command has no {run_dir}."""
        return "run_dir" not in placeholders.used(self.templates)

    @property
    def one_at_a_time(self) -> bool:
        return self.shares_output if self.campaign.parallel is None else not self.campaign.parallel

    @property
    def cpus_per_rank(self) -> int | None:
        """The CPUs of one rank: the same in every run, or step times would not be comparable."""
        if self.site.cpus_per_task or not self.site.cpus_per_node:
            return self.site.cpus_per_task
        sharing = self.sizes[-1][0] if self.is_local else self.ranks_per_node
        return max(1, self.site.cpus_per_node // sharing)

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The ranks and nodes of each size, from the smallest."""
        matrix = self.campaign.matrix
        counts = matrix.ranks or [nodes * self.ranks_per_node for nodes in matrix.nodes or []]
        if self.is_local:
            return [(ranks, 1) for ranks in sorted(counts)]
        return [(ranks, math.ceil(ranks / self.ranks_per_node)) for ranks in sorted(counts)]

    @property
    def program(self) -> Program:
        """The program, with each parameter's first value, since one may name the executable."""
        campaign, path = self.campaign, self.variables.get("PATH")
        first = {name: values[0] for name, values in campaign.matrix.parameters.items()}
        horovod = self.horovodrun
        typed = horovod.program if horovod else campaign.command
        command = [placeholders.fill(word, first) for word in typed]
        style = "mpi" if horovod else campaign.launcher
        return Program(command, self.workdir, path, style, campaign.native)

    @property
    def horovodrun(self) -> launchers.Horovodrun | None:
        """The `horovodrun` whose ranks srun starts, since it reaches other nodes only by ssh."""
        if self.campaign.launcher or self.sizes[-1][1] == 1:
            return None
        return launchers.horovodrun(self.campaign.command)

    def wrapping(self, profiler: str, ranks: int) -> Wrapping:
        campaign = self.campaign
        chosen = traced_ranks(ranks, campaign.max_traced_ranks)
        if campaign.profiled_ranks:
            chosen = [rank for rank in campaign.profiled_ranks if rank < ranks]
        options = campaign.profiler_options.get(PROFILERS[profiler].parts[-1], [])
        return Wrapping(self.program, PROFILERS[profiler], options, chosen)


def job_name_for(folder: Path) -> str:
    return f"rankscope-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"


def save(folder: Path, plan: Plan) -> None:
    privacy.write(folder / "campaign.json", plan.model_dump_json(indent=2).encode())


def is_recording(folder: Path) -> bool:
    """Return whether the folder was made by `record`, which leaves runs and no plan."""
    with suppress(OSError):
        return is_campaign(folder) and b'"campaign"' not in (folder / "campaign.json").read_bytes()
    return False


def load(folder: Path) -> Plan:
    check_format(folder)
    path = folder / "campaign.json"
    try:
        return Plan.model_validate_json(path.read_bytes())
    except OSError as error:
        raise RankscopeError(
            f"{folder}: not a campaign folder ({path.name}: {error.strerror}). "
            "Give the folder that `rankscope run` printed."
        ) from error
    except ValidationError as error:
        raise RankscopeError(
            f"{path}: holds no plan that this version can run. "
            f"`rankscope report {folder}` still reads the results."
        ) from error


def output_folder(folder: Path, name: str) -> Path:
    return run_folder(folder, name) / "output"


def placeholder_values(folder: Path, run: RunRecord) -> dict[str, str]:
    values = {
        "run_dir": str(output_folder(folder, run.name)),
        "nodes": str(run.nodes),
        "ranks": str(run.ranks),
        "ranks_per_node": str(run.ranks // run.nodes),
    }
    if run.samples_per_step:
        values["batch_size"] = str(run.samples_per_step // run.ranks)
    return values | run.parameters


def with_command(folder: Path, plan: Plan, run: RunRecord) -> RunRecord:
    values = placeholder_values(folder, run)
    return run.but(command=[placeholders.fill(word, values) for word in plan.campaign.command])


def expand(folder: Path, plan: Plan) -> list[RunRecord]:
    if plan.verifies:
        return []
    campaign, runs = plan.campaign, []
    varied = campaign.matrix.parameters
    mode = campaign.scaling or ("weak" if campaign.batch_size else None)
    points = [dict(zip(varied, row, strict=True)) for row in itertools.product(*varied.values())]
    sweeps = plan.site.sweeps()
    labelled = zip(points, labels.shown(points), strict=True)
    for (parameters, shown), (ranks, nodes), profiler, repeat in itertools.product(
        labelled, plan.sizes, campaign.profilers, range(campaign.repeats)
    ):
        samples = campaign.batch_size and campaign.batch_size * (ranks if mode == "weak" else 1)
        run = RunRecord(
            name=f"{labels.stem(shown)}r{ranks}-{profiler}-{repeat}",
            config=labels.config(shown),
            parameters=parameters,
            command=[],
            ranks=ranks,
            nodes=nodes,
            profiler=profiler,
            repeat=repeat,
            mode=mode,
            samples_per_step=samples,
            site=plan.site.name,
            gpus=nodes * plan.site.gpus or None,
            link_gb_s=plan.site.usable_link_gb_s(ranks // nodes),
            sweeps=sweeps,
            charge_per_node_hour=plan.site.charge_per_node_hour,
            charge_unit=plan.site.charge_unit if plan.site.charge_per_node_hour else None,
            exclusive="exclusive" in plan.site.sbatch,
            peaks=plan.site.peaks.model_dump(exclude_none=True),
            advice=plan.site.advice.as_data(),
            latency_limit_ms=campaign.latency_limit_ms,
        )
        runs.append(with_command(folder, plan, run))
    return runs
