"""The planted faults, each at two severities. A case is a faulty job and its mended twin."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    arguments: str
    """Of train.py."""
    nodes: int | None = None
    """On the Slurm sandbox, with one rank on each. Otherwise two ranks on this machine."""
    rate: str = "off"
    slow_rate: str | None = None
    """Of the link of `SLOW_NODE`."""


@dataclass(frozen=True)
class Case:
    fault: str
    cause: str
    rank: int | None
    faulty: Job
    mended: Job


SLOW_NODE = 3
_WORKER = "cnn --workers=1"

# The fault, its cause, its rank, the mended job, and what is added to that: mild, then severe.
_ADDED = [
    ("slow storage", "input_pipeline", None, "mlp", "--read-ms=20", "--read-ms=100"),
    ("slow decoding", "input_pipeline", None, "cnn", "--decode=25000", "--decode=100000"),
    ("too few workers", "input_pipeline", None, _WORKER, "--read-ms=90", "--read-ms=200"),
    ("one slow loader", "input_pipeline", 1, "cnn", "--read-ms=25", "--read-ms=100"),
    ("workers restart", "input_pipeline", None, _WORKER, "--epoch-steps=3", "--epoch-steps=1"),
    ("extra compute", "straggler", 1, "mlp", "--extra-products=16", "--extra-products=60"),
    ("one rank stalls", "straggler", 0, "transformer", "--stall-ms=20", "--stall-ms=80"),
    ("tiny all-reduces", "communication", None, "mlp", "--by-hand=60", "--by-hand=300"),
    ("collecting", "garbage_collection", None, "cnn", "--collect=4", "--collect=1"),
    ("one rank collects", "garbage_collection", 1, "mlp", "--collect=4", "--collect=1"),
    ("checkpoints", "checkpoint_io", None, "mlp", "--save-mb=20", "--save-mb=80"),
    ("rare saves", "checkpoint_io", 0, "cnn --save-every=7", "--save-mb=100", "--save-mb=300"),
    ("too many threads", "cpu_placement", None, "transformer", "--threads=4", "--threads=32"),
    ("Python in the loop", "host_overhead", None, "cnn", "--log-lines=80000", "--log-lines=400000"),
    ("needless copies", "memory_copy", None, "mlp", "--clones=8", "--clones=32"),
    ("unfused chain", "fusion", None, "mlp", "--chain=4", "--chain=16"),
]
_MICRO = "mlp --micro-batches=3 --table-mb="
_RING = "sleeper --table-mb=2"

CASES = [
    *(
        Case(fault, cause, rank, Job(f"{base} {more}{only}"), Job(base))
        for fault, cause, rank, base, *severities in _ADDED
        for only in ["" if rank is None else f" --only-rank={rank}"]
        for more in severities
    ),
    *(
        Case("large gradients", "communication", None, Job(base), Job(f"{base} --no-reduce"))
        for base in ("cnn --table-mb=20", "cnn --table-mb=80")
    ),
    *(
        Case(
            "no no_sync",
            "redundant_allreduce",
            None,
            Job(f"{job} --sync-always", 2, "1gbit"),
            Job(job, 2, "1gbit"),
        )
        for job in (f"{_MICRO}3", f"{_MICRO}12")
    ),
    *(
        Case("thin network", "communication", None, Job(_RING, 2, rate), Job(_RING, 2))
        for rate in ("400mbit", "100mbit")
    ),
    *(
        Case(
            "one slow link",
            "slow_link",
            SLOW_NODE - 1,
            Job(_RING, 4, "4gbit", rate),
            Job(_RING, 4, "4gbit"),
        )
        for rate in ("400mbit", "100mbit")
    ),
]

HEALTHY = [
    *map(Job, ("mlp", "cnn", "transformer", "cnn --workers=1", "mlp --micro-batches=3")),
    *map(Job, ("cnn --workers=2 --read-ms=40 --persistent", "transformer --adam", "sleeper")),
    Job(_RING, 2),
    Job(_RING, 4, "4gbit"),
]
