"""Timed operations of Megatron jobs, in ByteDance's columns, and the traces of them."""

from dataclasses import dataclass, field

import pandas as pd

from tests.traces import Trace, write_all

GEMM = "ampere_bf16_s16816gemm_bf16_128x64_nn"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
_MESSAGES = {
    "forward-send": ("send", 1),
    "forward-recv": ("recv", -1),
    "backward-send": ("send", -1),
    "backward-recv": ("recv", 1),
}
_COLLECTIVES = {
    "params-all-gather": ("all_gather", "DATA_PARALLEL_GROUP"),
    "grads-reduce-scatter": ("reduce_scatter", "DATA_PARALLEL_GROUP"),
    "embedding-grads-all-reduce": ("all_reduce", "EMBEDDING_GROUP"),
    "optimizer-clip-main-grad": ("all_reduce", "MODEL_PARALLEL_GROUP"),
}
_PIPELINE = "PIPELINE_MODEL_PARALLEL_GROUP"


@dataclass(frozen=True)
class Job:
    """A job under Megatron's 1F1B, whose stages block in each exchange. Times are seconds.

    Running it again with another setting gives the true answer to "what if".
    """

    work: tuple = (1.2, 1.2, 1.2, 1.2)
    """Of each stage, in a step. A third of it is the forward pass."""
    micro_batches: int = 32
    replicas: int = 2
    steps: int = 3
    factors: dict = field(default_factory=dict)
    """By (step, replica, stage), where None is all."""
    transfer: float = 1e-4

    def operations(self):
        rows, depth = [], len(self.work)
        for step in range(self.steps):
            ends = [self._passes(step, replica, rows) for replica in range(self.replicas)]
            met = [max(times) + 0.01 for times in zip(*ends, strict=True)]
            for replica, own in enumerate(ends):
                for stage in range(depth):
                    place, done = (step, replica, stage), max(met) + 0.001
                    rows.append((*place, "grads-reduce-scatter", own[stage], met[stage]))
                    rows.append((*place, "optimizer-clip-main-grad", met[stage], done))
                    rows.append((*place, "optimizer", done, done + 0.005))
        table = pd.DataFrame(
            rows, columns=["step", "dp_rank", "stage", "optype", "start_ts", "end"]
        )
        rank = table["stage"] * self.replicas + table["dp_rank"]
        return table.assign(duration=table["end"] - table["start_ts"], rank=rank)

    def step_s(self):
        return self.operations().groupby("step")["end"].max().mean()

    def _passes(self, step, replica, rows):
        depth = len(self.work)
        now, left = [0.0] * depth, [list(self._schedule(stage)) for stage in range(depth)]
        factors = [1.0] * depth
        for key, factor in self.factors.items():
            for stage in range(depth):
                if all(k in (None, v) for k, v in zip(key, (step, replica, stage), strict=True)):
                    factors[stage] *= factor

        def run(stage, end):
            rows.extend((step, replica, stage, op, now[stage], end) for op in left[stage].pop(0))
            now[stage] = end

        def peer(stage):
            return stage + _MESSAGES.get(left[stage][0][0], (None, 0))[1] if left[stage] else None

        while any(left):
            for stage in range(depth):
                if (other := peer(stage)) == stage:
                    thirds = 1 + (left[stage][0] == ["backward-compute"])
                    each = self.work[stage] * factors[stage] / self.micro_batches / 3
                    run(stage, now[stage] + thirds * each)
                elif other is not None and peer(other) == stage:
                    end = max(now[stage], now[other]) + self.transfer
                    run(stage, end)
                    run(other, end)
        return now

    def _schedule(self, stage):
        ahead = min(len(self.work) - stage - 1, self.micro_batches)
        steady = self.micro_batches - ahead
        actions = ["forward-recv", "forward-compute", "forward-send"] * ahead
        actions += ["forward-recv"] * bool(steady)
        for at in range(steady):
            actions += ["forward-compute", "forward-send backward-recv", "backward-compute"]
            actions += ["backward-send forward-recv" if at < steady - 1 else "backward-send"]
        actions += ["backward-recv", "backward-compute", "backward-send"] * ahead
        for ops in map(str.split, actions):
            if 0 <= stage + _MESSAGES.get(ops[0], (None, 0))[1] < len(self.work):
                yield ops


def convert(table, folder, dialect="batched"):
    """Write the steps one after the other. The dialects differ in their messages:

    - `batched`: host records with the peers, and then one kernel without any, as Megatron's are;
    - `single`: a kernel for each message, with its peer;
    - `bare`: kernels without records, and no autograd nodes;
    - `gloo`: as on CPUs.
    """
    table = table.astype({"start_ts": float, "duration": float})
    table["start"] = 1e6 * (table["start_ts"] - table.groupby("step")["start_ts"].transform("min"))
    table["end"] = table["start"] + 1e6 * table["duration"]
    lengths = table.groupby("step")["end"].max() + 100
    edges = lengths.cumsum() - lengths
    table[["start", "end"]] = table[["start", "end"]].add(table["step"].map(edges) + 50, axis=0)
    grid = table.groupby(["dp_rank", "stage"])["rank"].first().unstack().astype(int)
    traces = []
    for (replica, stage), own in table.groupby(["dp_rank", "stage"]):
        writer = _Writer(grid, replica, stage, dialect)
        for number, (start, length) in enumerate(zip(edges, lengths, strict=True)):
            writer.trace.step(number, start, start + length)
        writer.write(own.sort_values(["start", "optype"]).itertuples())
        traces.append(writer.trace)
    return write_all(folder, traces)


class _Writer:
    def __init__(self, grid, replica, stage, dialect):
        self.chain, self.stage, self.dialect = grid.loc[replica].tolist(), int(stage), dialect
        # The ranks that share a listed one's tensors or sequence follow it, and are not listed.
        world = len(self.chain) * (self.chain[1] - self.chain[0])
        self.trace = Trace(self.chain[stage], world)
        self.groups = {
            "DATA_PARALLEL_GROUP": (f"1{stage:02}", grid[stage].tolist()),
            _PIPELINE: (f"2{replica:02}", self.chain),
            "EMBEDDING_GROUP": (f"3{replica:02}", [self.chain[0], self.chain[-1]]),
            "MODEL_PARALLEL_GROUP": (f"4{replica:02}", self.chain),
        }
        self.trace.header["distributedInfo"]["pg_config"] = [
            {"pg_name": name, "pg_desc": description, "pg_size": len(ranks), "ranks": ranks}
            | {"backend_config": "cpu:gloo" if dialect == "gloo" else "cuda:nccl"}
            for description, (name, ranks) in self.groups.items()
            if self.trace.rank in ranks
        ]

    def write(self, operations):
        batch = []
        for one in operations:
            if batch and not (one.optype in _MESSAGES and one.start == batch[0].start):
                self._messages(batch)
                batch = []
            if one.optype in _MESSAGES:
                batch.append(one)
            elif one.optype in _COLLECTIVES:
                self._collective(one, *_COLLECTIVES[one.optype])
            elif one.optype.endswith("compute") or one.optype == "optimizer":
                self._compute(one)

    def _compute(self, one):
        start, end = one.start + 4, one.end - 4
        until = end if self.dialect == "gloo" else start + 1
        if one.optype == "optimizer":
            self.trace.add("user_annotation", "Optimizer.step#FusedAdam.step", start - 3, until + 1)
        elif one.optype == "backward-compute" and self.dialect != "bare":
            self.trace.operator(
                "autograd::engine::evaluate_function: MmBackward0", start - 3, until + 1
            )
        self.trace.operator("aten::mm", start - 2, until)
        if self.dialect != "gloo":
            self.trace.kernel(GEMM, start, end, start - 1)

    def _facts(self, description):
        name, ranks = self.groups[description]
        return {"group": name, "members": ranks, "Process Group Description": description}

    def _collective(self, one, op, description):
        start, end, facts = one.start + 4, one.end, self._facts(description)
        if self.dialect == "gloo":
            worker = 100 + 2 * list(self.groups).index(description)
            self.trace.gloo(op.replace("_", ""), op, start - 2, start, end, 10**6, worker)
        else:
            self.trace.nccl(op, start, end, 10**6, **facts)

    def _messages(self, batch):
        start, end, facts = batch[0].start + 4, batch[0].end, self._facts(_PIPELINE)
        for at, one in enumerate(batch):
            op, way = _MESSAGES[one.optype]
            peer = {"Dst Rank" if op == "send" else "Src Rank": self.chain[self.stage + way]}
            asked = start - 4 + 1.2 * at
            if self.dialect == "single":
                self.trace.nccl(op, start, end, launch=asked + 0.2, **facts, **peer)
            elif self.dialect == "batched":
                record = {"Collective name": op, "Process Group Name": facts["group"]}
                record |= {"Process Group Ranks": str(self.chain), "Group size": len(self.chain)}
                self.trace.operator(f"c10d::{op}", asked, asked + 1)
                self.trace.operator(
                    "record_param_comms", asked + 0.2, asked + 0.8, **record, **peer
                )
            elif self.dialect == "gloo":
                values = {"Concrete Inputs": ["", "", str(self.stage + way), "0"]}
                self.trace.operator(f"c10d::{op}", asked, asked + 1, **values)
                self.trace.add("user_annotation", f"gloo:{op}", asked + 0.9, end)
        if self.dialect == "batched":
            self.trace.add("user_annotation", "nccl:coalesced", start - 1.5, start - 0.2)
        if self.dialect in ("batched", "bare"):
            self.trace.kernel(SEND_RECV, start, end, start - 1, stream=19)
