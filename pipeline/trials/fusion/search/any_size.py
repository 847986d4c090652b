"""Frees a rebuilt epilogue from the recorded sizes, so that it serves another batch too."""

from typing import Any

import torch

from rankscope._base.aten.chain import OperatorChain
from rankscope._pipeline.trials.fusion.graph import Limits, Rebuilt, rebuild


def rebuild_for_any_size(chain: OperatorChain, limits: Limits, *, widened: bool = False) -> Rebuilt:
    """Reshape only where an operand needs it. A product's rows do not tell batch from sequence."""
    rebuilt = rebuild(chain, limits, widened=widened, takes_numbers=True)
    graph, anchor = rebuilt.function.graph, chain.links[0]
    assert anchor.result
    nodes: list[Any] = list(graph.nodes)
    own = {source.number for source in anchor.sources if source}
    operands = {t.shape: nodes[at] for at, t in enumerate(rebuilt.inputs) if at not in own}
    reshapes = [node for node in nodes if node.target == "reshape"]
    # Operands are broadcast from the last dimension, but for those of these two.
    rank = max(map(len, operands), default=0)
    are_idle = not any(node.target in ("expand", torch.batch_norm) for node in nodes) and all(
        node.args[1][::-1][:rank] == anchor.result.shape[::-1][:rank] for node in reshapes
    )
    for node in reshapes:
        source, shape = node.args
        if are_idle:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
        elif shape in operands:
            node.target, node.args = "reshape_as", (source, operands[shape])
        else:
            node.args = (source, (-1, *shape[1:]))
    rebuilt.function.recompile()
    return rebuilt
