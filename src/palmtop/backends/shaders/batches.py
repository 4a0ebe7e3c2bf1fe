"""Proves that the rows of a batch are independent, so that a batch too large for a buffer can run in slices.

Each tensor that depends on the batch must have it along one axis, of length `outer * batch * inner`. A reshape can
interleave rows, so the proof tracks `inner`: how many neighbours along that axis belong to the same row.
"""

from collections.abc import Sequence
from functools import cache, partial

from palmtop.graph import Dim, Graph, Input, Node, dims, ops

_OTHER_SIZE = dims.symbol("<another>")


class _RowsInteract(Exception):
    pass


def independent_batch(graph: Graph) -> dims.Symbol | None:
    """Return the symbol of such a batch, or None. An input or output that has it holds its rows one after another."""
    for batch in dict.fromkeys(x.shape[0] for x in graph.inputs if x.rank):
        symbol = dims.as_symbol(batch)
        if symbol and symbol.min <= 1 and _Proof(batch).holds(graph):
            return symbol
    return None


def row_bytes(node: Node, batch: dims.Symbol | None) -> Dim:
    """Return the bytes that an input or output has for one row of the batch, or zero if all rows share it."""
    one_row = dims.substitute(node.size, {batch.name: 1}) if batch else node.size
    return 0 if one_row == node.size else one_row * node.dtype.itemsize


class _Proof:
    def __init__(self, batch: Dim) -> None:
        self._batch = batch
        self._varies = cache(partial(_depends_on, str(batch)))
        self._inner: dict[Node, Dim] = {}  # for each node that depends on the batch

    def holds(self, graph: Graph) -> bool:
        try:
            for node in (*graph.inputs, *graph.nodes):
                self._follow(node)
        except _RowsInteract:
            return False
        ports = (x for x in (*graph.inputs, *graph.output_nodes) if x in self._inner)
        in_order = all(x.shape[0] == self._batch * self._inner[x] for x in ports)
        return in_order and not any(
            name == str(self._batch) or self._varies(dim) for name, dim in graph.requirements.items()
        )

    def _follow(self, node: Node) -> None:
        """Work out a node's `inner` from its operands', or raise `_RowsInteract`."""
        sources = [x for x in node.inputs if x in self._inner]
        axes = self._batch_axes(node)
        _require(not any(map(self._varies, (*_mixed_dims(node), *node.op.attribute_dims))))
        if not sources and not axes:
            return
        _require(len(axes) == 1 and node.size != 0)
        length = node.shape[axes[0]]
        if not sources:
            _require(isinstance(node.op, Input | ops.Broadcast))
            inner = length // self._batch
        elif isinstance(node.op, ops.Reshape):
            row_stride = self._inner[sources[0]] * self._batch_stride(sources[0])
            inner = row_stride // self._batch_stride(node)
            _require(inner * self._batch_stride(node) == row_stride)
        else:
            inner = self._inner[sources[0]]
            _require(all((self._inner[x], x.shape[self._batch_axes(x)[0]]) == (inner, length) for x in sources))
        _require(inner != 0 and not self._varies(inner))
        outer = length // (self._batch * inner)
        _require(not self._varies(outer) and outer * self._batch * inner == length)
        self._inner[node] = inner

    def _batch_axes(self, node: Node) -> list[int]:
        return [axis for axis, dim in enumerate(node.shape) if self._varies(dim)]

    def _batch_stride(self, node: Node) -> Dim:
        return dims.product(node.shape[self._batch_axes(node)[0] + 1 :])


def _mixed_dims(node: Node) -> Sequence[Dim]:
    """Return the lengths of the axes along which an op combines or picks elements. None may depend on the batch."""
    match node.op:
        case ops.Concat(axis) | ops.CumSum(axis) | ops.Softmax(axis):
            return [node.shape[axis]]
        case ops.Gather(axis) | ops.Slice(axis):
            return [node.inputs[0].shape[axis]]
        case ops.Reduce(_, axes):
            return [node.inputs[0].shape[axis] for axis in axes]
        case ops.ReduceFormula(reduce) as op:
            return [op.unreduced_shape(node.inputs)[axis] for axis in reduce.axes]
        case ops.Linear() | ops.LayerNorm() | ops.MatMul():
            return node.inputs[0].shape[-1:]
        case ops.Attention():
            return *node.inputs[1].shape[2:], node.shape[3]
        case ops.Conv() | ops.Pool():
            return *node.inputs[0].shape[1:], *node.shape[1:]
    _require(not node.inputs or isinstance(node.op, (ops.Pointwise, *ops.VIEWS)))
    return []


def _depends_on(name: str, dim: Dim) -> bool:
    return dims.substitute(dim, {name: _OTHER_SIZE}) != dims.substitute(dim, {})


def _require(condition: bool) -> None:
    if not condition:
        raise _RowsInteract
