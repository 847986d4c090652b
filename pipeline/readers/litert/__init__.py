"""The operator profiles of LiteRT, once TensorFlow Lite. Each benchmark is a run of its own."""

from collections.abc import Iterator
from pathlib import Path

from rankscope._pipeline.readers.litert import printed, proto
from rankscope._pipeline.readers.litert.attribution import model_profile
from rankscope._pipeline.readers.stream import Content, Unreadable, head_of
from rankscope._pipeline.store.handover import Header
from rankscope._pipeline.store.model_profile import LITERT
from rankscope._pipeline.store.schema import Note, RunInfo


def recognises(head: bytes) -> bool:
    return printed.recognises(head) or proto.recognises(head)


def read(path: Path) -> Iterator[Header]:
    content = Content(path)
    form = proto if proto.recognises(head_of(path)) else printed
    found = False
    for benchmark in form.benchmarks(content):
        notes: list[Note] = []
        if model := model_profile(benchmark, notes):
            found = True
            run = RunInfo(name="", config="", profiler=LITERT, ranks=1, model=model, notes=notes)
            yield Header(format=LITERT, is_trace=False, checksum=content.checksum, stated=run)
    if not found:
        raise Unreadable(
            "output of LiteRT's benchmark without its regular runs; give all of it, "
            "from `benchmark_model --enable_op_profiling=true`"
        )
