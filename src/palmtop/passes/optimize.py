"""The passes that every backend wants, in order."""

from palmtop.graph import Graph, rewrite
from palmtop.graph.garbage import gc_paused
from palmtop.graph.graph import first_of
from palmtop.passes import attention, indexing, layout, recognise, simplify, windows
from palmtop.passes.absorb import absorb_into_layers
from palmtop.passes.fold import folding_rules
from palmtop.passes.siblings import merge_sibling_linears
from palmtop.passes.signed_zeros import protect_added_zeros


@gc_paused()
def optimize(graph: Graph) -> Graph:
    """Fold and simplify, recognise the fused ops, keep images channels-last, and merge sibling Linears."""
    # Zeros that are added may come to light only once constants are folded, so they stay until that is done.
    exact_rules = [rule for rule in simplify.RULES if rule is not simplify.drop_added_zero]
    tidy_exactly = first_of(*folding_rules(), *exact_rules, *indexing.RULES)
    graph = protect_added_zeros(rewrite(graph, tidy_exactly))

    tidy = first_of(tidy_exactly, simplify.drop_added_zero)
    graph = rewrite(graph, tidy)  # On its own first, so that the patterns meet each expression in one form.
    graph = rewrite(graph, tidy, *recognise.RULES, *attention.RULES)
    # Moving a Transpose could break up a pattern, so the layout rules come after the first round of recognition.
    # They also reveal new patterns, such as a norm over channels, which a second round finds.
    graph = rewrite(graph, tidy, *layout.RULES, *windows.RULES)
    graph = rewrite(graph, tidy, *recognise.RULES, layout.flatten_into_linear)
    graph = rewrite(absorb_into_layers(graph), tidy)
    return rewrite(merge_sibling_linears(graph), tidy)
