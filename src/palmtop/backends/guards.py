"""What the host checks for an engine that does not: that indices are inside their tables, and numbers in range."""

from typing import NamedTuple

import numpy as np

from palmtop.graph import Dim, Input, Node, dims, ops


class Guard(NamedTuple):
    """The host holds every value to `least <= value < end`. With a `table`, they are indices into it."""

    least: Dim
    end: Dim
    name: str
    table: str | None = None


def guard_lookup(gather: Node) -> tuple[Node, Guard | None]:
    """Where a Gather's indices come from, and their guard. Constants that lie inside the table need none."""
    assert isinstance(gather.op, ops.Gather)
    table, source = gather.inputs
    rows = table.shape[gather.op.axis]
    while isinstance(source.op, ops.Reshape) or (
        isinstance(source.op, ops.Cast) and np.can_cast(source.inputs[0].dtype, source.dtype)
    ):
        source = source.inputs[0]
    values = source.load() if source.is_constant else None
    if values is not None and (values >= 0).all() and dims.at_most(int(values.max(initial=0)) + 1, rows):
        return source, None
    name = source.op.name if isinstance(source.op, Input) else ""
    return source, Guard(-rows if gather.op.wraps else 0, rows, name, table.name or gather.name)
