"""Sites: what a machine needs in a job. One YAML file each."""

import glob
import math
import os
import re
import shutil
from datetime import timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt

from rankscope import slurm_templates
from rankscope._pipeline.campaign import documents
from rankscope._pipeline.campaign.advice import Advice, Share
from rankscope._pipeline.campaign.values import (
    Amount,
    Count,
    Duration,
    Line,
    Lines,
    SbatchOptions,
    SettingsModel,
    Variables,
    Words,
    with_home,
)
from rankscope._pipeline.readers.nccl_tests import sweeps_in
from rankscope._pipeline.readers.stream import Unreadable
from rankscope._pipeline.store.schema import Sweep
from rankscope.errors import RankscopeError

TEMPLATES = Path(slurm_templates.__file__).parent
DEFAULT_TIME = timedelta(minutes=30)
SBATCH_NAMES = {
    "account": "account",
    "partition": "partition",
    "qos": "qos",
    "constraint": "constraint",
    "memory": "mem",
}
"""Settings that can also be written under `sbatch`, and their names there."""
_MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}
"""sbatch takes only one of them."""


class Container(SettingsModel):
    kind: Literal["apptainer", "singularity", "shifter", "pyxis"]
    """The runtime. The image needs /bin/sh, and neither rankscope nor submitit."""
    image: Line
    """A file, or a name that the runtime understands."""
    mounts: Lines = []
    """`PATH` or `HOST:INSIDE`, besides the working folder and the campaign's."""
    options: Words = []
    """Further options of the runtime."""


class FollowUp(SettingsModel):
    """The small job that releases waiting runs and writes the report of a detached campaign."""

    time: Duration = timedelta(minutes=30)
    """Its time limit."""
    cpus: Count | None = None
    """For the merge. By default as many as one rank has."""
    sbatch: SbatchOptions | None = None
    """Its partition and the like. By default it goes where the runs go."""


class SitePeaks(SettingsModel):
    """The limits of what one rank computes on. Rates are for dense matrices."""

    fp64_tflop_s: Amount | None = None
    """Double precision."""
    fp32_tflop_s: Amount | None = None
    """Single precision, without matrix units."""
    tf32_tflop_s: Amount | None = None
    """Single precision on matrix units."""
    fp16_tflop_s: Amount | None = None
    """Half precision."""
    bf16_tflop_s: Amount | None = None
    """bfloat16."""
    fp8_tflop_s: Amount | None = None
    """8-bit floats."""
    memory_gb_s: Amount | None = None
    """Memory bandwidth."""


class ResourceSettings(SettingsModel):
    """What a site sets, and a campaign may add to or override."""

    account: Line | None = None
    """The project that is charged."""
    partition: Line | None = None
    """Slurm's --partition."""
    qos: Line | None = None
    """Slurm's --qos."""
    constraint: Line | None = None
    """Slurm's --constraint."""
    time: Duration | None = None
    """The limit on one run."""
    gpus_per_node: NonNegativeInt | None = None
    """GPUs to ask for on every node."""
    cpus_per_task: Count | None = None
    """CPUs for one rank."""
    memory: Line | None = None
    """Memory per node, such as 64G."""
    sbatch: SbatchOptions = {}
    """Further options of sbatch."""
    srun: Words = []
    """Further options of srun."""
    cpu_bind: Line | None = None
    """srun's --cpu-bind, for runs with one task per rank."""
    mpi: Line | None = None
    """srun's --mpi. By default it is chosen to suit the program's MPI library."""
    modules: Lines = []
    """Loaded before the prologue."""
    prologue: Lines = []
    """Shell lines, run once before the ranks start. The only text that a shell interprets."""
    env: Variables = {}
    """Variables for every rank, taken as typed."""
    container: Container | None = None
    """The image in which the command runs."""
    max_queued: Count | None = None
    """The most jobs that the campaign has in the queue at once."""
    follow_up: FollowUp = FollowUp()
    """The job that carries on a detached campaign."""

    @property
    def gpus_by_option(self) -> int | None:
        """GPUs per node, where `sbatch` asks for them in the cluster's own words."""
        typed = f"{self.sbatch.get('gres', '')},gpu:{self.sbatch.get('gpus-per-node', '0')}"
        counts = [
            int(count or 1)
            for count in re.findall(r"(?:^|,)gpu(?::(?!\d+(?:,|$))[^:,]+)?(?::(\d+))?", typed)
        ]
        return sum(counts) or None

    @property
    def chosen_partition(self) -> str | None:
        return self.sbatch.get("partition") or self.partition

    @property
    def gpus(self) -> int:
        return self.gpus_by_option or self.gpus_per_node or 0

    @property
    def placement(self) -> dict[str, str]:
        """The options of sbatch that say where a job goes."""
        named = {name: getattr(self, name) for name in SBATCH_NAMES if name != "memory"}
        return {name: value for name, value in named.items() if value} | self.sbatch

    @property
    def node_options(self) -> dict[str, str]:
        """The options of sbatch for a node's GPUs and memory, besides those in `sbatch`."""
        wanted = {"gpus-per-node": None if self.gpus_by_option else self.gpus, "mem": self.memory}
        return {name: str(value) for name, value in wanted.items() if value}


class Site(ResourceSettings):
    name: Line = ""
    """Shown in reports. By default the file's name."""
    extends: Line | None = None
    """The site that this one adds to."""
    scheduler: Literal["slurm", "local"] = "slurm"
    """`local` starts processes on this machine."""
    source: Lines = []
    """Where the figures come from."""
    untested: bool = False
    """Written from a guide and never run there, which users are told."""
    needs_account: bool = False
    """Refuse a campaign that names no account."""
    cpus_per_node: Count | None = None
    """CPUs that jobs may use, as Slurm counts them. They are shared out among the ranks."""
    container_gpu_options: Words = ["--nv"]
    """What makes Apptainer show the GPUs."""
    staging_dir: Line | None = None
    """Node-local storage for traces, with $VARIABLES expanded on the node."""
    link_gb_s: Amount | None = None
    """What one node can send, in GB/s."""
    network_cards: Count | None = None
    """Those that make up that rate, each serving an equal share of the GPUs."""
    nccl_tests: Lines = []
    """Output of nccl-tests on this machine, for forecasts: files or patterns beside this file."""
    default_env: Variables = {}
    """Variables for every rank that are not set otherwise, with $VARIABLES expanded in the job."""
    peaks: SitePeaks = SitePeaks()
    """For the roofline. They take precedence over rankscope's own table of GPUs."""
    charge_per_node_hour: Amount | None = None
    """In `charge_unit`."""
    charge_unit: Line = "units"
    """What the centre bills in."""
    idle_below: Share | None = None
    """The use of its GPUs or cores up to which `allocation` calls a job idle. By default 50%."""
    advice: Advice = Advice()
    """Thresholds and wording of the findings, and the site's own rules."""

    def usable_link_gb_s(self, ranks_per_node: int) -> float | None:
        """Return what that many ranks can send from a node, through the cards of their GPUs."""
        if not (self.link_gb_s and self.network_cards and 0 < ranks_per_node < self.gpus):
            return self.link_gb_s
        in_use = math.ceil(self.network_cards * ranks_per_node / self.gpus)
        return self.link_gb_s * in_use / self.network_cards

    def sweeps(self) -> list[Sweep]:
        found = []
        for name in self.nccl_tests:
            try:
                found += sweeps_in(Path(name))
            except Unreadable as error:
                raise RankscopeError(f"{name}, in the site's `nccl_tests`: {error}.") from error
        if len(devices := sorted({sweep.device for sweep in found})) > 1:
            raise RankscopeError(
                f"the site's `nccl_tests` are from several kinds of GPU ({', '.join(devices)}). "
                "Give each kind of node a site file of its own."
            )
        return found


def overlay(site: Site, upper: ResourceSettings) -> Site:
    """Lay `upper` over a site: lists are joined, mappings merged, and other settings replaced."""
    replaced = {SBATCH_NAMES[name] for name in upper.model_fields_set & SBATCH_NAMES.keys()}
    changes: dict[str, Any] = {}
    if _MEMORY_OPTIONS & {*replaced, *upper.sbatch}:
        replaced, changes["memory"] = replaced | _MEMORY_OPTIONS, None
    if upper.gpus_by_option:
        replaced |= {"gpus-per-node", *["gres"] * ("gpu" in site.sbatch.get("gres", ""))}
    kept = {option: value for option, value in site.sbatch.items() if option not in replaced}
    site = site.model_copy(update={"sbatch": kept})
    for name in upper.model_fields_set & set(Site.model_fields) - {"name"}:
        old, new = getattr(site, name), getattr(upper, name)
        if isinstance(new, dict):
            new = old | new
        elif isinstance(new, Advice):
            new = old.under(new)
        elif isinstance(new, list) and name in ResourceSettings.model_fields:
            new = old + new
        changes[name] = new
    return site.model_copy(update=changes)


def _files() -> list[Path]:
    """List the shipped, the centre's and the user's site files. Later ones hide their namesakes."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    centre = [Path(entry) for entry in os.environ.get("RANKSCOPE_SITES", "").split(":") if entry]
    folders = [TEMPLATES, *reversed(centre), config / "rankscope" / "sites"]
    return [path for folder in folders for path in sorted(folder.glob("*.y*ml"))]


def known() -> dict[str, Path]:
    return {path.stem: path for path in _files()}


def _hidden_by(path: Path) -> Path | None:
    earlier = takewhile(lambda other: other != path, _files())
    return {other.stem: other for other in earlier}.get(path.stem)


def default_name() -> str:
    return os.environ.get("RANKSCOPE_SITE") or ("slurm" if shutil.which("sbatch") else "local")


def as_typed_here(name: str) -> str:
    """Return a site's name, or its file's path from the working folder, as a flag means it."""
    is_file = name not in known() and ("." in name or "/" in name or Path(name).is_file())
    return str(with_home(name).absolute()) if is_file else name


def find(name: str, beside: Path) -> Path:
    path = beside / with_home(name)
    sites = known()
    if name in sites:
        return sites[name]
    if path.is_file():
        return path
    if path.suffix or "/" in name:
        raise ValueError(f"there is no site file {path}. Check the path.")
    raise ValueError(f"`{name}` is not a known site. {documents.suggestion(name, sites)}")


def _matches(typed: str, path: Path, document: documents.Document) -> list[str]:
    folder = path.absolute().parent
    found = glob.glob(str(with_home(typed)), root_dir=folder)  # noqa: PTH207  (it may be absolute)
    if not found:
        raise document.mistake(("nccl_tests",), f"no file matches {folder / with_home(typed)}.")
    return [str(folder / name) for name in sorted(found)]


def load(path: Path, descendants: tuple[Path, ...] = ()) -> Site:
    document = documents.read(path)
    site = document.validate(Site)
    name = site.name or path.stem
    if site.nccl_tests:
        files = [file for typed in site.nccl_tests for file in _matches(typed, path, document)]
        site = site.model_copy(update={"nccl_tests": files})
    if site.extends:
        try:
            parent = find(site.extends, path.parent)
        except ValueError as error:
            raise document.mistake(("extends",), str(error)) from error
        if site.extends == path.stem:  # a user's perlmutter.yaml that extends ours
            parent = _hidden_by(path) or path
        if parent.resolve() in (*descendants, path.resolve()):
            raise RankscopeError(f"{path}: `extends` leads in a circle. Remove one of them.")
        site = overlay(load(parent, (*descendants, path.resolve())), site)
    return site.model_copy(update={"name": name})
