"""Range checks that a runtime makes on behalf of an API that makes none, such as NNAPI or WebNN."""

from typing import NamedTuple

from palmtop.backends.lookups import Preserves, index_source, lookup_names
from palmtop.graph import Dim, Node, dims, ops


class Guard(NamedTuple):
    """The runtime requires `min <= value < end` of every value of a tensor."""

    min: Dim
    end: Dim
    name: str  # of the input or layer, for the error message
    table: str | None = None  # the table that the values index, if they are indices


def guard_lookup(gather: Node) -> tuple[Node, Guard | None]:
    """The earliest node that holds a Gather's indices in their order, and the guard for its values.

    The guard is None if the indices are constants that lie inside the table.
    """
    assert isinstance(gather.op, ops.Gather)
    rows = gather.inputs[0].shape[gather.op.axis]
    source = index_source(gather, Preserves.ORDER)
    if source.is_constant:
        values = source.load()
        if (values >= 0).all() and dims.at_most(int(values.max(initial=0)) + 1, rows):
            return source, None
    return source, Guard(-rows if gather.op.wraps else 0, rows, *lookup_names(gather))
