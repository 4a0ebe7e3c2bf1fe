"""From a graph to a plan: which kernel computes each node, and where its result lies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from palmtop.backends.cpu import packing, tiling
from palmtop.backends.cpu.isa import Dot, Isa
from palmtop.backends.cpu.kernels import general, product
from palmtop.backends.cpu.kernels.attention import Attention
from palmtop.backends.cpu.kernels.base import Kernel
from palmtop.backends.cpu.kernels.rows import Rows
from palmtop.backends.cpu.lang import BFLOAT16, FLOAT32, INT32
from palmtop.backends.cpu.layout import Layout, collapse
from palmtop.backends.cpu.plan import Buffer, Plan, Step, View
from palmtop.graph import Constant, Dim, DType, Graph, Input, Node, Shape, ops
from palmtop.graph.ops.movement import with_axis
from palmtop.hardware import Caches

_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast)
_UNUSED = View(Buffer("weights"), Layout(FLOAT32, (), ()))


def lower(graph: Graph, isa: Isa, caches: Caches) -> Plan:
    lowering = _Lowering(graph, isa, caches)
    for node in graph.nodes:
        if not isinstance(node.op, Input | Constant):
            lowering.views[node] = lowering.lower(node)
    for node, output in lowering.outputs:
        if lowering.view(node) != output:
            lowering.copy(lowering.view(node), output)
    return lowering.plan


class _Lowering:
    def __init__(self, graph: Graph, isa: Isa, caches: Caches) -> None:
        self.graph, self.isa, self.caches, self.plan = graph, isa, caches, Plan()
        self.views = {node: _whole(Buffer("input", place=i), node) for i, node in enumerate(graph.inputs)}
        self.outputs = [(x, _whole(Buffer("output", place=i), x)) for i, x in enumerate(graph.outputs.values())]
        self.prepared: dict[Node, tuple[View, View]] = {}  # linear layers whose rows a LayerNorm has encoded

    def lower(self, node: Node) -> View:
        match node.op:
            case ops.Reshape(shape):
                return self.reshaped(self.view(node.inputs[0]), shape)
            case ops.Transpose(order):
                x = self.view(node.inputs[0])
                return x.seen_as(x.layout.select(order))
            case ops.Broadcast(shape):
                return self.broadcast(node.inputs[0], shape)
            case ops.Slice(axis, start, length, step):
                return self.view(node.inputs[0]).sliced(axis, start, length, step)
            case ops.Size(dim):
                return self.run(general.Count(dim, 1), self.result(node))
            case ops.Iota(length):
                return self.run(general.Count(0, length), self.result(node))
            case ops.Pointwise() as op:
                return self.pointwise(node, op)
            case ops.Concat(axis):
                return self.concat(node, axis)
            case ops.Gather() as op:
                return self.gather(node, op)
            case ops.Reduce() as op:
                return self.reduce(node, op)
            case ops.CumSum(axis):
                return self.running_sum(node, axis)
            case ops.LayerNorm(epsilon):
                return self.layer_norm(node, epsilon)
            case ops.MatMul():
                return self.matmul(node)
            case ops.Linear() as op:
                return self.linear(node, op)
            case ops.Attention() as op:
                return self.attention(node, op)
        raise AssertionError(f"{node} should have been decomposed or refused")

    def pointwise(self, node: Node, op: ops.Pointwise) -> View:
        alone = ops.Formula((ops.Term(op, tuple(range(len(node.inputs))), node.dtype),))
        views = [self.result(node), *(self.broadcast(x, node.shape) for x in node.inputs)]
        kernel = general.Map(collapse([view.layout for view in views]), op if isinstance(op, ops.Formula) else alone)
        return self.run(kernel, *views, overwritable=[self.view(x) for x in node.inputs])

    def concat(self, node: Node, axis: int) -> View:
        result = self.result(node)
        start: Dim = 0
        for x in node.inputs:
            self.copy(self.view(x), result.sliced(axis, start, x.shape[axis]))
            start += x.shape[axis]
        return result

    def gather(self, node: Node, op: ops.Gather) -> View:
        result, table, indices = self.result(node), *map(self.view, node.inputs)
        strides, index_strides = table.layout.strides, indices.layout.strides
        layouts = [
            result.layout,
            Layout(table.layout.dtype, node.shape, with_axis(strides, op.axis, *[0] * len(index_strides))),
            Layout(indices.layout.dtype, node.shape, with_axis((0,) * len(strides), op.axis, *index_strides)),
        ]
        self.plan.lookups.append((_source_name(node.inputs[1]), node.inputs[0].name or node.name))
        rows, number = table.layout.shape[op.axis], len(self.plan.lookups)
        return self.run(
            general.Gather(collapse(layouts), rows, strides[op.axis], op.wraps, number), result, table, indices
        )

    def reduce(self, node: Node, op: ops.Reduce) -> View:
        result, x = self.result(node), self.view(node.inputs[0])
        layouts = collapse([result.layout, replace(x.layout, shape=node.shape)])
        return self.run(general.Reduce(layouts, op, *collapse([x.layout.select(sorted(op.axes))])), result, x)

    def running_sum(self, node: Node, axis: int) -> View:
        result, x = self.result(node), self.view(node.inputs[0])
        order = [*(other for other in range(node.rank) if other != axis), axis]
        return self.run(general.RunningSum((result.layout.select(order), x.layout.select(order))), result, x)

    def layer_norm(self, node: Node, epsilon: float) -> View:
        """Also encodes its rows for the first low-precision layer that reads them, while they are in cache."""
        x, gain, shift = (self.with_dense_rows(self.view(operand)) for operand in node.inputs)
        linears = (
            user for user in self.graph.users[node] if isinstance(user.op, ops.Linear) and user.inputs[0] is node
        )
        linear = next((user for user in linears if _precision(user) != "fp32"), None)
        kernel = Rows(x.layout, tiling.row_group(self.caches, _fixed(node.shape[-1])), epsilon)
        plain = encoded = weights = _UNUSED
        if linear is not None and all(vector.is_constant for vector in node.inputs[1:]):
            dot = self.isa.dots[_precision(linear)]
            encoded, weights = self.prepared[linear] = (
                self.encoded_rows(dot, node.shape),
                self.packed_weights(linear, node),
            )
            kernel = replace(kernel, dot=dot, encoded=encoded.layout)
        if linear not in self.prepared or self.graph.only_user(node) is not linear or node in linear.inputs[1:]:
            plain = self.result(node)
            kernel = replace(kernel, plain=plain.layout)
        return self.run(kernel, plain, encoded, x, gain, shift, weights, overwritable=[x])

    def linear(self, node: Node, op: ops.Linear) -> View:
        plan = self.linear_tiling(node)
        rows, weights = self.prepared.get(node) or self.prepare_linear(node, plan.tile.dot)
        rows = self.with_dense_rows(self.reshaped(rows, (rows.layout.rows, rows.layout.shape[-1])))
        panels = replace(weights, offset=packing.balance_bytes(plan.tile, _fixed(node.inputs[0].shape[-1])))
        result, extras = self.product_result(node, node.shape), [self.broadcast(x, node.shape) for x in node.inputs[3:]]
        kernel = product.Linear(plan, result.layout, rows.layout, op.epilogue, tuple(x.layout for x in extras))
        return self.run(kernel, result, rows, panels, *extras, overwritable=[self.view(x) for x in node.inputs[3:]])

    def prepare_linear(self, node: Node, dot: Dot) -> tuple[View, View]:
        x, weights = self.with_dense_rows(self.view(node.inputs[0])), self.packed_weights(node, None)
        steps = (x.layout.shape[-1], *x.layout.strides[:-1])
        if x.layout.dtype == dot.left and all(step % dot.depth == 0 for step in steps):
            return x, weights
        encoded = self.encoded_rows(dot, x.layout.shape)
        kernel = Rows(
            x.layout, tiling.row_group(self.caches, _fixed(x.layout.shape[-1])), dot=dot, encoded=encoded.layout
        )
        self.run(kernel, _UNUSED, encoded, x, _UNUSED, _UNUSED, weights)
        return encoded, weights

    def linear_tiling(self, node: Node) -> tiling.Tiling:
        dot, (columns, width) = self.isa.dots[_precision(node)], map(_fixed, node.inputs[1].shape)
        steps = packing.encoded_width(dot, width) // dot.depth
        return tiling.choose_tiling(self.isa, self.caches, _precision(node), columns, steps)

    def packed_weights(self, node: Node, norm: Node | None) -> View:
        tile, weight, bias = self.linear_tiling(node).tile, *node.inputs[1:3]
        size = packing.packed_bytes(tile, *map(_fixed, weight.shape))
        return replace(
            _UNUSED, buffer=self.plan.weights.add(size, partial(packing.pack_linear, tile, weight, bias, norm))
        )

    def encoded_rows(self, dot: Dot, shape: Shape) -> View:
        padded = (*shape[:-1], packing.encoded_width(dot, _fixed(shape[-1])))
        return _temporary(Layout.spaced(dot.left, padded, spare_bytes=4 if dot.total == INT32 else 0))

    def matmul(self, node: Node) -> View:
        left, right = (self.broadcast(x, (*node.shape[:-2], *x.shape[-2:])) for x in node.inputs)
        result, left = self.result(node), self.with_dense_rows(left)
        plan = tiling.choose_tiling(self.isa, self.caches, "fp32", node.shape[-1], left.layout.shape[-1])
        return self.run(product.MatMul(plan, result.layout, left.layout, right.layout), result, left, right)

    def attention(self, node: Node, op: ops.Attention) -> View:
        """The result lies token by token, so that merging the heads afterwards moves nothing."""
        batch, heads, queries, width = node.shape
        merged = self.product_result(node, (batch, queries, heads * width))
        split = self.reshaped(merged, (batch, queries, heads, width))
        result = split.seen_as(split.layout.select((0, 2, 1, 3)))
        views = [result, *(self.with_dense_rows(self.view(x)) for x in node.inputs[:3])]
        masks = [self.broadcast(x, (batch, heads, queries, node.inputs[1].shape[2])) for x in node.inputs[3:]]
        tile = tiling.attention_tile(self.isa, op.precision)
        kernel = Attention(op, tile, *(view.layout for view in views), mask=masks[0].layout if masks else None)
        return self.run(kernel, *views, *masks)

    def product_result(self, node: Node, shape: Shape) -> View:
        """A result that only other products read has spaced rows, and is bf16 if they would round it anyway."""
        readers = self.reading_products(node)
        if readers is None or not isinstance(shape[-1], int):
            return self.result(node) if isinstance(node.op, ops.Linear) else _temporary(Layout.dense(node.dtype, shape))
        narrow = "bf16" in self.isa.dots and all(_precision(reader) != "fp32" for reader in readers)
        return _temporary(Layout.spaced(BFLOAT16 if narrow else node.dtype, shape))

    def reading_products(self, node: Node) -> list[Node] | None:
        """The products that multiply this node's values, or None if anything else reads them."""
        readers, pending = [], [node]
        while pending:
            value = pending.pop()
            if value in self.graph.outputs.values():
                return None
            for user in self.graph.users[value]:
                if isinstance(user.op, _VIEWS):
                    pending.append(user)
                elif isinstance(user.op, ops.Linear | ops.Attention) and value not in user.inputs[3:]:
                    readers.append(user)
                else:
                    return None
        return readers

    def view(self, node: Node) -> View:
        if node not in self.views:  # a constant, stored as it is only once something reads it as it is
            size = _fixed(node.size) * node.dtype.itemsize
            self.views[node] = _whole(self.plan.weights.add(size, lambda: [node.load()]), node)
        return self.views[node]

    def result(self, node: Node) -> View:
        """Where a node's dense result goes: straight into the caller's array if it is an output."""
        output = next((view for output, view in self.outputs if output is node), None)
        return output or _temporary(Layout.dense(node.dtype, node.shape))

    def broadcast(self, node: Node, shape: Shape) -> View:
        return self.view(node).seen_as(self.view(node).layout.broadcast(shape))

    def reshaped(self, x: View, shape: Shape) -> View:
        if layout := x.layout.reshape(shape):
            return x.seen_as(layout)
        return self.copy(x).seen_as(Layout.dense(x.layout.dtype, shape))

    def with_dense_rows(self, x: View) -> View:
        return x if x.layout.has_dense_rows else self.copy(x)

    def copy(self, x: View, target: View | None = None) -> View:
        target = target or _temporary(Layout.dense(x.layout.dtype, x.layout.shape))
        return self.run(general.Map(collapse([target.layout, x.layout]), ops.Formula()), target, x)

    def run(self, kernel: Kernel, *operands: View, overwritable: Sequence[View] = ()) -> View:
        self.plan.steps.append(Step(kernel, operands, tuple(overwritable)))
        return operands[0]


def _whole(buffer: Buffer, node: Node) -> View:
    return View(buffer, Layout.dense(node.dtype, node.shape))


def _temporary(layout: Layout) -> View:
    """A new buffer for a layout made by `Layout.dense` or `Layout.spaced`."""
    elements = layout.shape[0] * layout.strides[0] if layout.shape else 1
    spare = 4 if len(layout.shape) == 1 else 0  # a lone int8 row has no stride to hold its scale
    return View(Buffer("arena", elements * layout.dtype.itemsize + spare), layout)


def _precision(product: Node) -> str:
    assert isinstance(product.op, ops.Linear | ops.Attention)
    return product.op.precision


def _fixed(dim: Dim) -> int:
    assert isinstance(dim, int)
    return dim


def _source_name(indices: Node) -> str:
    """The input that these indices are, if they are one, so that an error can name it."""
    while isinstance(indices.op, (*_VIEWS, ops.Cast)):
        indices = indices.inputs[0]
    return indices.op.name if isinstance(indices.op, Input) else ""
