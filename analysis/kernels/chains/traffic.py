"""The memory traffic of a chain, as it runs now and once it is fused."""

from typing import NamedTuple

from rankscope._base.aten.chain import OperatorChain, Source


class Traffic(NamedTuple):
    """Bytes read and written by one call. An anchor's own stay the same, and are left out."""

    now: int
    fused: int
    least: int
    """The bytes once it is fused, if all inputs that look alike are one tensor."""


def traffic_of(chain: OperatorChain) -> Traffic:
    links = chain.links[chain.is_epilogue :]
    reads = [source for link in links for source in set(link.sources) if source]
    writes = [chain.tensor(Source(True, at)).bytes for at in range(len(chain.links))]
    # Statistics over a batch fit no cache, so they take a pass of their own either way.
    again = sum(
        link.result.bytes
        for link in links
        if link.result and link.reduces and "batch_norm" in link.name
    )
    now = sum(chain.tensor(source).bytes for source in reads) + sum(writes[chain.is_epilogue :])
    written = sum(writes[at] for at in chain.outputs) - (writes[0] if chain.is_epilogue else 0)
    outside = [chain.tensor(source) for source in sorted(set(reads)) if not source.is_result]
    fused, least = (sum(t.bytes for t in read) for read in (outside, set(outside)))
    return Traffic(now + again, *(size + max(0, written) + again for size in (fused, least)))
