"""Traces of torch.profiler, and other Chrome-format traces as far as their events allow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rankscope._base.wording import spans
from rankscope._pipeline.readers import chrome
from rankscope._pipeline.readers.kineto_ranks import Processes, Ranks
from rankscope._pipeline.store.handover import Batch, GroupInfo, Header, Joined
from rankscope._pipeline.store.roles import role_named
from rankscope._pipeline.store.schema import MAX_RANKS, Note

_EPOCH_US = 1e15

recognises = chrome.looks_like_json


def read(path: Path) -> Iterator[Batch | Header | Joined]:
    processes = Processes()
    summary = yield from chrome.read_batches(path, processes.interpret)
    header = summary.array.header
    distributed = header("distributedInfo")
    distributed = distributed if isinstance(distributed, dict) else {}
    rank, world_size = (
        _whole(distributed.get(key, summary.array.header_number("distributedInfo", key)), MAX_RANKS)
        for key in ("rank", "world_size")
    )
    host = header("host_name")
    is_epoch = _EPOCH_US < summary.builder.earliest_us < float("inf")
    whole = Header(
        format="torch" if distributed or rank is not None or header("schemaVersion") else "chrome",
        rank=rank,
        world_size=world_size or None,
        host=_encodable(host) if isinstance(host, str) and host else None,
        pid=summary.builder.pid,
        base_ns=0 if is_epoch else _whole(header("baseTimeNanoseconds"), 2**62),
        checksum=summary.checksum,
        groups=list(process_groups(distributed.get("pg_config"), rank)),
        devices=[
            {_encodable(k): _encodable(v) if isinstance(v, str) else v for k, v in device.items()}
            for device in _objects(header("deviceProperties"))
        ],
        notes=summary.notes,
    )
    ranks = processes.ranks(summary.builder.processes, summary.builder.stated_ranks)
    yield _joined(whole, ranks, distributed.get("pg_config")) if ranks else whole


def _joined(whole: Header, ranks: Ranks, config: Any) -> Joined:
    """Describe each rank. If the file has a header, it is that of just one of them."""
    count, notes = len(ranks.pids), whole.notes
    if not ranks.are_named:
        message = f"{count:,} processes without a rank, numbered in the order of their pids"
        notes = [*notes, Note("assumed_ranks", message, count)]
    headers = {
        rank: replace(
            whole,
            rank=rank,
            world_size=whole.world_size if max(ranks.pids) < (whole.world_size or 0) else None,
            host=None,
            pid=_encodable(str(pid)),
            groups=list(process_groups(config, rank)),
            # A cut takes the end of the file, where the last rank is.
            notes=notes if rank == max(ranks.pids) else [],
        )
        for rank, pid in sorted(ranks.pids.items())
    }
    return Joined(headers, ranks.of_thread)


def process_groups(config: Any, rank: int | None) -> Iterator[GroupInfo]:
    """Yield the groups that this rank is in, in the order of their creation."""
    for group in _objects(config):
        ranks = group.get("ranks")
        ranks = [r for r in ranks if isinstance(r, int)] if isinstance(ranks, list) else []
        size = _whole(group.get("pg_size"), MAX_RANKS) or len(ranks)
        # Some versions leave the list empty for the group of all ranks.
        if size and (not ranks or rank in ranks):
            yield GroupInfo(
                name=_encodable(str(group.get("pg_name"))),
                size=size,
                members=",".join(spans(ranks or range(size))),
                uses_gloo="gloo" in str(group.get("backend_config")),
                role=role_named(str(group.get("pg_desc"))),
            )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _whole(value: Any, limit: int) -> int | None:
    text = str(value).removesuffix(".0")
    return int(text) if text.isascii() and text.isdigit() and int(text[:20]) <= limit else None


def _encodable(text: str) -> str:
    """Replace lone surrogates, which stand for bytes that were no UTF-8."""
    return text.encode(errors="replace").decode()
