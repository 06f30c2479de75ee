"""The blocks of a simulated kernel, from the description that its translation carries."""

import json

from opparity.coverage.graph import Block, able_to_return
from opparity.coverage.sources import Sources
from opparity.coverage.trace import Site


def kernel_blocks(description: bytes, base: Site, sources: Sources) -> dict[Site, Block]:
    """Reads what `simulator/translator/coverage.py` wrote. Its sites are numbered from `base`."""
    kernel = json.loads(description)
    lines = [sources.find(path, number) for path, number in kernel["lines"]]
    blocks = {block["site"]: block for block in kernel["blocks"]}
    live = able_to_return(
        {site: block["successors"] for site, block in blocks.items()},
        [site for site, block in blocks.items() if block["returns"]],
    )
    return {
        base + site: Block(
            lines=frozenset(filter(None, (lines[each] for each in block["lines"]))),
            successors=tuple(base + each for each in block["successors"] if each in live),
            callees=tuple(base + kernel["entries"][name] for name in block["callees"]),
            comparisons=tuple(base + each for each in block["comparisons"]),
            condition=None if block["condition"] is None else lines[block["condition"]],
            checks=not live.issuperset(block["successors"]),
            on_device=True,
        )
        for site, block in blocks.items()
        if site in live
    }
