"""Keeps int64 arithmetic from wrapping unnoticed in Core ML, which computes it in 32 bits."""

from collections.abc import Mapping

from palmtop.errors import UnsupportedError
from palmtop.graph import INT64, Dim, Graph, Node, Sizes, constant, dims, ops, substitute
from palmtop.graph.graph import with_operands
from palmtop.passes.indexing import as_ramp
from palmtop.passes.legalize.overflow import may_overflow_int32, overflows

_CHECK_NAME = "integer_overflow"
"""What the ops of a check are called in the package, and so in Core ML's message when one fails."""


def guard_integers(graph: Graph, max_sizes: Sizes) -> Graph:
    """Refuse a model that overflows by its sizes alone, and make a run fail if it overflows by its inputs' values.

    An exported package has no host to check it, and MIL has no assertion. But its `gather` fails on an index outside
    the table. So each result at risk has an element added to it from a table whose only element is zero, and the index
    of that element is 1 on overflow.
    """
    _check_sizes(graph, max_sizes)
    at_risk = set(may_overflow_int32(graph, max(max_sizes.values(), default=0)))
    only_zero = constant([0], INT64)

    def add_check(old: Node, new: Mapping[Node, Node]) -> Node | None:
        if old not in at_risk:
            return None
        node = with_operands(old, new)
        zero = ops.Gather()(only_zero, ops.Cast(INT64)(overflows(node)), name=_CHECK_NAME)
        return ops.add(node, zero)

    return substitute(graph, add_check) if at_risk else graph


def _check_sizes(graph: Graph, max_sizes: Sizes) -> None:
    """Refuse the values that follow from the sizes alone and are too large. A Resize, for one, multiplies two sizes."""
    for node in graph.nodes:
        if sum(abs(dims.evaluate(term, max_sizes)) for term in _terms_of_largest_value(node)) >= 2**31:
            sizes = ", ".join(f"{name}={size}" for name, size in max_sizes.items())
            raise UnsupportedError(
                f"At {sizes}, the model computes sizes or positions that do not fit Core ML's 32-bit integers. "
                "Give it smaller ranges of sizes, or export the model with fixed sizes."
            )


def _terms_of_largest_value(node: Node) -> list[Dim]:
    """Return sizes whose magnitudes add up to a bound on the node's values, or none if it depends on an input."""
    if isinstance(node.op, ops.Size):
        return [node.op.dim]
    ramp = as_ramp(node) if node.inputs else None
    if ramp is None:
        return []
    return [ramp.offset, *(stride * (length - 1) for stride, length in zip(ramp.strides, ramp.shape, strict=True))]
