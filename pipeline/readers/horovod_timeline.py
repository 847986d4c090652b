"""Horovod's own timeline: the phases of each tensor's collective, as rank 0 saw them."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rankscope._pipeline.readers import chrome
from rankscope._pipeline.readers.chrome_columns import EventSite, SiteMeaning
from rankscope._pipeline.store.handover import Batch, Header
from rankscope._pipeline.store.schema import Kind

_SIGNS = re.compile(rb'"start_time_since_epoch_in_micros"|"name":\s*"NEGOTIATE_[A-Z]+"')


def recognises(head: bytes) -> bool:
    return head.lstrip().startswith(b"[") and _SIGNS.search(head) is not None


def read(path: Path) -> Iterator[Batch | Header]:
    summary = yield from chrome.read_batches(path, _interpret)
    epoch_us = summary.builder.epoch_us
    yield Header(
        format="horovod_timeline",
        is_trace=False,
        rank=0,
        base_ns=epoch_us * 1000 if epoch_us and 0 < epoch_us < 2**52 else None,
        checksum=summary.checksum,
        # Horovod often leaves the list, and the phases that were under way, unclosed.
        notes=[
            msgspec.structs.replace(note, level="info")
            if note.code in ("repaired", "unpaired_events")
            else note
            for note in summary.notes
        ],
    )


def _interpret(site: EventSite) -> SiteMeaning:
    # Each tensor is a process. An event named by a number is that rank reporting it ready.
    name = f"RANK_{site.name}_READY" if site.name.isdigit() else site.name
    return SiteMeaning(Kind.HOROVOD_PHASE, name, site.process or str(site.pid))
