"""The file that `share` writes. It has no field for a command, a path, a host or a person.

Summaries come from other people, so every value is checked when one is read.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

FORMAT_NAME = "rankscope-summary"
FORMAT_VERSION = 1
MAX_BYTES = 16 << 20
BEGINNING = rf'\{{\s*"format":\s*"{FORMAT_NAME}",'
"""The pattern of a file as `encoded` gives it."""

WORD = r"[\w.+-]{1,64}"
Word = Annotated[str, Meta(pattern=rf"\A{WORD}\Z")]
Count = Annotated[int, Meta(ge=1, le=1 << 24)]
Amount = Annotated[float, Meta(gt=0, le=1e15)]
Share = Annotated[float, Meta(ge=0, le=1)]
Verdict = Literal["confirmed", "no_effect", "worse", "inconclusive", "failed", "untested"]


class SharedRun(Struct, frozen=True, kw_only=True):
    id: Word
    """A digest of its timings, by which a run that was shared twice counts once."""
    cluster: Word | None = None
    job_id: Word | None = None
    wall_s: Amount | None = None
    outside_steps_s: Amount | None = None
    """The part of `wall_s` that went into start-up and profiling, where every step was timed."""
    is_guest: bool = False
    """The run took place inside an allocation that was made for something else."""


class SharedFinding(Struct, frozen=True, kw_only=True):
    cause: Word
    rule: Word | None = None
    saving_share: Share | None = None
    basis: Word | None = None


class Ratio(Struct, frozen=True):
    value: Amount
    low: Amount | None = None
    high: Amount | None = None


class SharedTrial(Struct, frozen=True, kw_only=True):
    cause: Word
    rule: Word | None = None
    trial: Word
    verdict: Verdict
    predicted_speedup: Amount | None = None
    speedup: Ratio | None = None
    changes_numerics: bool | None = None


class SharedSize(Struct, frozen=True, kw_only=True):
    ranks: Count
    nodes: Count | None = None
    gpus: Count | None = None
    runs: list[SharedRun]
    step_us: Amount | None = None
    efficiency: Amount | None = None
    against_ddp: Ratio | None = None
    """How many times as fast this size is with Horovod as with DDP."""
    findings: list[SharedFinding] | None = None
    """None if no run of this size was examined, and empty if it is healthy."""
    trials: list[SharedTrial] = []


class Study(Struct, frozen=True, kw_only=True):
    """One configuration of a campaign."""

    workload: Word = "other"
    framework: Word | None = None
    hardware: Annotated[str, Meta(max_length=80)] = "unknown"
    mode: Word | None = None
    reduced_bytes: Amount | None = None
    """The bytes reduced in one step, to two digits."""
    sizes: list[SharedSize]


class _Envelope(Struct):
    format_version: int


class _Summary(_Envelope):
    studies: list[Study]


def encoded(studies: list[Study]) -> bytes:
    """Return a summary as JSON, indented so that its owner can read what they hand over."""
    fields = {"format": FORMAT_NAME, "format_version": FORMAT_VERSION, "studies": studies}
    return msgspec.json.format(msgspec.json.encode(fields), indent=2) + b"\n"


def format_version(content: bytes) -> int:
    return msgspec.json.decode(content, type=_Envelope).format_version


def decoded(content: bytes) -> list[Study]:
    return msgspec.json.decode(content, type=_Summary).studies
