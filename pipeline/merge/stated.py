"""Makes runs of the files that state whole runs, and hands nccl-tests' sweeps to the others."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rankscope._pipeline.store.plans import Placed, RunPlan
from rankscope._pipeline.store.schema import NCCL_TESTS, Note


def stated_runs(parts: Iterable[Placed]) -> Iterator[RunPlan]:
    """Yield each part's run. Runs of one name are repeats. One without a name takes its file's."""
    seen: Counter[str] = Counter()
    for placed in parts:
        if info := placed.part.header.stated:
            if not info.name:
                path = Path(placed.part.source.path)
                own = f"{path.name} ({seen[path.name] + 1})" if seen[path.name] else path.name
                seen[path.name] += 1
                notes = [replace(note, file=str(path)) for note in info.notes]
                yield RunPlan(replace(info, name=own, config=own, notes=notes), [])
                continue
            if repeat := seen[info.name]:
                yield RunPlan(replace(info, name=f"{info.name} ({repeat + 1})", repeat=repeat), [])
            else:
                yield RunPlan(info, [])
            seen[info.name] += 1


def with_sweeps(plans: Sequence[RunPlan]) -> Iterator[RunPlan]:
    """Give every training run the sweeps among the sources, in place of its site's."""
    tests = [plan.info for plan in plans if plan.info.profiler == NCCL_TESTS]
    sweeps = [sweep for info in tests for sweep in info.sweeps]
    devices = sorted({sweep.device for sweep in sweeps})
    for plan in plans:
        if not sweeps or plan.info.profiler == NCCL_TESTS:
            yield plan
        elif len(devices) == 1:
            yield RunPlan(replace(plan.info, sweeps=sweeps), plan.parts)
        else:
            message = (
                f"the output of nccl-tests is from several kinds of GPU ({', '.join(devices)}), "
                "and forecasts leave it out; give that of one kind"
            )
            notes = [*plan.info.notes, Note("mixed_sweeps", message)]
            yield RunPlan(replace(plan.info, notes=notes), plan.parts)
