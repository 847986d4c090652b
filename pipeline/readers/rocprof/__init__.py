"""Recordings of AMD's rocprofv3: JSON, CSV and rocpd databases."""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from rankscope._pipeline.readers.rocprof import csv_files, json_file, rocpd
from rankscope._pipeline.readers.rocprof.events import part_of
from rankscope._pipeline.readers.stream import Unreadable, head_of
from rankscope._pipeline.store.handover import Batch, Header

_NO_EVENTS = (
    "a recording of rocprofv3 without a kernel, copy, HIP call or range; "
    "record with --kernel-trace or --runtime-trace"
)


def recognises(head: bytes) -> bool:
    return _form(head) is not None


def read(path: Path) -> Iterator[Batch | Header]:
    form = _form(head_of(path))
    assert form
    found = False
    for recording in form.recordings(path):
        if len(recording):
            found = True
            yield from part_of(recording)
        elif recording.notes:
            raise Unreadable("a recording of rocprofv3 that is cut off before its first event")
    if not found:
        raise Unreadable(_NO_EVENTS)


def _form(head: bytes) -> ModuleType | None:
    return next((form for form in (json_file, rocpd, csv_files) if form.recognises(head)), None)
