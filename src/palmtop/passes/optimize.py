"""The passes that every backend wants, in order."""

from palmtop.graph import Graph, rewrite
from palmtop.graph.garbage import gc_paused
from palmtop.graph.graph import first_of
from palmtop.passes import attention, indexing, layout, recognise, simplify, windows
from palmtop.passes.absorb import absorb_into_layers
from palmtop.passes.fold import folding_rules
from palmtop.passes.siblings import merge_sibling_linears


@gc_paused()
def optimize(graph: Graph) -> Graph:
    """Fold and simplify, recognise the fused ops, keep images channels-last, and merge sibling Linears."""
    tidy = first_of(*folding_rules(), *simplify.RULES, *indexing.RULES)
    graph = rewrite(graph, tidy)  # first on its own, so that patterns meet each expression in one spelling
    graph = rewrite(graph, tidy, *recognise.RULES, *attention.RULES)
    # Sinking a Transpose could split a pattern, so it comes second. It also reveals some: a norm over channels.
    graph = rewrite(graph, tidy, *layout.RULES, *windows.RULES)
    graph = rewrite(graph, tidy, *recognise.RULES, layout.flatten_into_linear)
    graph = rewrite(absorb_into_layers(graph), tidy)
    return rewrite(merge_sibling_linears(graph), tidy)
