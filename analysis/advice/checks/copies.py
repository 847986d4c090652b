"""Time in which tensors are only moved or rearranged."""

import re
from collections.abc import Iterator

from rankscope.analysis.advice.case import USE_TORCH, Answer, Case, Symptom, Unchecked
from rankscope.analysis.advice.kernel_time import computing, faster, too_little_work
from rankscope.wording import percent

CAUSES = ("memory_copy",)

_CONVERSION = re.compile("nchwToNhwc|nhwcToNchw|^batched_transpose|^transpose_[NC]{2}HW")
_COPYING = [
    f"aten::{name}"
    for name in ("clone", "contiguous", "copy_", "to", "cat", "stack", "reshape", "repeat", "flip")
]


def check(case: Case) -> Iterator[Answer]:
    if obstacle := too_little_work(case):
        yield Unchecked(CAUSES, obstacle, USE_TORCH)
    elif case.on_gpu:
        yield from _on_gpu(case)
    elif model := case.model:
        # Only outermost operators: the script asked for those, and can do without them.
        nodes = model.graph.nodes
        times = nodes[nodes["activity"] == "compute"].groupby("name", observed=True)["own_ns"].sum()
        if len(shares := (times / times.sum()).filter(_COPYING)):
            evidence = (
                f"Copying operators take {percent(shares.sum())} of the compute time, "
                f"most of all {shares.idxmax()}."
            )
            saving = faster(case, dict.fromkeys(_COPYING, 0.0)).as_bound()
            yield Symptom("tensor_copies", saving, evidence)


def _on_gpu(case: Case) -> Iterator[Answer]:
    kernels = computing(case)
    layout = kernels[kernels["family"] == "layout"]
    converts = layout["name"].map(lambda name: bool(_CONVERSION.search(name))).astype(bool)
    for rule, rows, what in (
        ("layout_conversions", layout[converts], "Conversions between layouts"),
        ("tensor_copies", layout[~converts], "Kernels that only copy or convert"),
    ):
        # Casts are links of those chains, and the same change removes them.
        if len(rows) and not (rule == "tensor_copies" and case.has_found("unfused_chains")):
            saving = faster(case, dict.fromkeys(rows["name"], 0.0)).as_bound()
            evidence = f"{what} take {percent(rows['share'].sum())} of the compute time."
            if rows["op"].notna().any():
                evidence += f" Most come from {rows.groupby('op')['share'].sum().idxmax()}."
            yield Symptom(rule, saving, evidence)
