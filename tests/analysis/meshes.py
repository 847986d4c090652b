"""Traces of a job on a mesh of GPUs, whose steps can be added up by hand. Times are microseconds.

Nothing overlaps: each kernel, or collective, starts when the one before it has ended everywhere.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from tests.traces import Trace

LAYERS, LAYER_US, STEPS = 4, 2_000, 3
ACTIVATIONS, WEIGHTS = 2_000_000, 4_000_000
"""The bytes of a layer's."""
GEMM = "ampere_bf16_s16816gemm_bf16_128x64_nn"


@dataclass(frozen=True)
class Mesh:
    degrees: dict
    """By role, from the outermost dimension to the innermost."""
    names: dict = field(default_factory=dict)
    per_node: int = 2
    inside_us: float = 100
    across_us: float = 1_000
    """The time of a collective of a layer's activations. That of its weights is twice as long."""
    gathers_twice: bool = True
    peak_bytes: int | None = None
    """Of a GPU's 1,000 MB."""

    @property
    def size(self):
        return math.prod(self.degrees.values())

    def groups(self, role):
        ranks = np.arange(self.size).reshape(list(self.degrees.values()))
        axis = list(self.degrees).index(role)
        return np.moveaxis(ranks, axis, -1).reshape(-1, self.degrees[role]).tolist()

    def traces(self):
        return _Job(self).run().traces

    @property
    def step_us(self):
        return max(_Job(self).run().now) / STEPS


class _Job:
    def __init__(self, mesh):
        self.mesh, self.now = mesh, [0] * mesh.size
        self.traces = [Trace(r, mesh.size, f"n{r // mesh.per_node}") for r in range(mesh.size)]
        self.chains = mesh.groups("pipeline") if "pipeline" in mesh.degrees else None

    def run(self):
        stages = list(zip(*self.chains, strict=True)) if self.chains else [range(self.mesh.size)]
        for step in range(STEPS):
            began = list(self.now)
            for backward in (False, True):
                order = stages[::-1] if backward else stages
                for ranks, following in zip(order, [*order[1:], ()], strict=True):
                    for _ in range(LAYERS):
                        self.layer(ranks, backward)
                    for sender, receiver in zip(ranks, following, strict=False):
                        self.send(sender, receiver)
            for rank, trace in enumerate(self.traces):
                self.wait(rank, self.now[rank] + 1, self.now[rank] + 10)
                trace.step(step, began[rank], self.now[rank])
                self.note_memory(trace, began[rank])
        return self

    def layer(self, ranks, backward):
        began = list(self.now)
        if self.mesh.gathers_twice or not backward:
            self.collective("shard", "_allgather_base", ranks, WEIGHTS)
        for rank in ranks:
            start = self.now[rank]
            self.traces[rank].operator("aten::mm", start, start + 2)
            self.traces[rank].kernel(GEMM, start + 2, start + LAYER_US, launch=start + 1)
            self.wait(rank, start + 2, start + LAYER_US)
        self.collective("tensor", "allreduce", ranks, ACTIVATIONS)
        if backward:
            self.collective("shard", "_reduce_scatter_base", ranks, WEIGHTS)
            self.collective("data", "allreduce", ranks, WEIGHTS)
            for rank in ranks:
                node = "autograd::engine::evaluate_function: MmBackward0"
                self.traces[rank].operator(node, began[rank], self.now[rank])

    def wait(self, rank, start, end):
        self.traces[rank].add("cuda_runtime", "cudaDeviceSynchronize", start, end)
        self.now[rank] = end

    def collective(self, role, op, ranks, size):
        for members in self.mesh.groups(role) if role in self.mesh.degrees else []:
            if members[0] in ranks:
                floats = size // 4 // (len(members) if "gather" in op else 1)
                self.meet(role, members, dict.fromkeys(members, (op, {})), floats, size)

    def send(self, sender, receiver):
        chain = next(chain for chain in self.chains if sender in chain)
        ops = {sender: ("send", {"Dst Rank": receiver}), receiver: ("recv", {"Src Rank": sender})}
        self.meet("pipeline", chain, ops, ACTIVATIONS // 4, ACTIVATIONS)

    def meet(self, role, members, ops, floats, size):
        mesh = self.mesh
        is_inside = len({rank // mesh.per_node for rank in ops}) == 1
        length = (mesh.inside_us if is_inside else mesh.across_us) * size / ACTIVATIONS
        end = max(self.now[rank] for rank in ops) + 2 + length
        name = str(1 + list(mesh.degrees).index(role) * mesh.size + members[0])
        described = {"Process Group Description": mesh.names.get(role, "undefined")}
        for rank, (op, more) in ops.items():
            start = self.now[rank]
            self.traces[rank].nccl(
                op, start + 2, end, floats, name, members, start + 1, **described, **more
            )
            self.wait(rank, start + 2, end)

    def note_memory(self, trace, at):
        if peak := self.mesh.peak_bytes:
            trace.header["deviceProperties"] = [{"id": 0, "totalGlobalMem": 10**9}]
            sizes = {"Bytes": 512, "Total Allocated": peak, "Total Reserved": peak}
            trace.add("cpu_instant_event", "[memory]", at + 1, at + 1, Addr=at + 1, **sizes)
            trace.events[-1]["ph"] = "i"
            trace.events[-1]["args"] |= {"Device Type": 1, "Device Id": 0}
