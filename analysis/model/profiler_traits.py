"""What an analysis must know about each profiler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProfilerTraits:
    """A profiler's traits. The defaults are those of an outside tool that keeps no timeline."""

    has_timeline: bool = False
    starts_with_the_window: bool = False
    """Whether it is loaded only for its window, so that the earlier steps are free of it."""
    samples_python: bool = False
    """Whether its hotspots are Python's call graph during the profiled steps."""


TRAITS = {
    "none": ProfilerTraits(starts_with_the_window=True),
    "torch": ProfilerTraits(has_timeline=True, starts_with_the_window=True),
    "nsys": ProfilerTraits(has_timeline=True),
    "rocprofv3": ProfilerTraits(has_timeline=True),
    "perf": ProfilerTraits(starts_with_the_window=True),
    "cprofile": ProfilerTraits(starts_with_the_window=True, samples_python=True),
}
