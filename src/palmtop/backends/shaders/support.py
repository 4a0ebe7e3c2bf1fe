"""What the shader backends take: their kernel table, and the rewrites that fit a graph to a GPU's limits."""

from functools import partial

from palmtop.backends.lowering.nodes import decompose_if_needed, is_depthwise
from palmtop.backends.shaders.arithmetic.pointwise import POINTWISE_OPS, sigmoid
from palmtop.backends.shaders.arithmetic.types import FLOAT16, FLOAT64
from palmtop.backends.shaders.kernels.general import CHUNK
from palmtop.backends.shaders.kernels.weights import HEADER, PANEL
from palmtop.backends.shaders.lowering import LOWERINGS
from palmtop.backends.shaders.target import MAX_BINDINGS, Target
from palmtop.graph import FLOAT32, Node, dims, ops
from palmtop.passes.fold import folded
from palmtop.passes.legalize import KernelTable, check_each
from palmtop.passes.matching import either_order, uniform


def kernel_table(target: Target) -> KernelTable:
    split_wide_linear = partial(_split_wide_linear, target.max_binding_bytes)
    return KernelTable(
        kernels={*LOWERINGS, *POINTWISE_OPS},
        check=check_each(_why_unsupported),
        rules=(decompose_if_needed, _as_sigmoid, _split_large_pool, split_wide_linear),
    )


def recipe(asked: str, product: Node) -> str:
    """Return the precision that a product runs in when the whole model is asked for in one.

    On a GPU a lower precision only shrinks the weights. Attention has none, and a depthwise layer too few to matter.
    """
    has_weights = isinstance(product.op, ops.WeightedLayer) and product.inputs[0].dtype == FLOAT32
    return asked if has_weights and not is_depthwise(product) else "fp32"


def unfuse_if_crowded(node: Node) -> Node | None:
    """A rewrite rule that takes apart a fused node which would bind more buffers than a shader may."""
    if isinstance(node.op, ops.Formula | ops.ReduceFormula) and 1 + len(node.inputs) > MAX_BINDINGS:
        return node.op.decompose(*node.inputs)
    # A layer's bias is stored with its weights, which leaves a binding for the result.
    if isinstance(node.op, ops.WeightedLayer) and len(node.inputs) > MAX_BINDINGS:
        return node.op.split_epilogue(node)
    return None


def _why_unsupported(node: Node) -> str | None:
    if node.dtype.kind not in "biu" and node.dtype not in (FLOAT16, FLOAT32, FLOAT64):
        return f"{node.dtype} tensors are not supported"
    storage_types = [x.dtype for x in (node, *node.inputs) if x.dtype in (FLOAT16, FLOAT64)]
    if storage_types and node.op.cost(node) != 0 and not isinstance(node.op, ops.Cast | ops.Where):
        return f"{storage_types[0]} is only stored and converted; compute in float32"
    return None


def _as_sigmoid(node: Node) -> Node | None:
    """Rewrite `x / (1 + exp(y))` as `x * sigmoid(-y)`, which does not overflow."""
    if node.op != ops.div or node.dtype != FLOAT32:
        return None
    dividend, divisor = node.inputs
    for exponential, one in either_order(divisor, ops.add):
        if exponential.op == ops.exp and uniform(one) == 1 and exponential.shape == divisor.shape:
            (y,) = exponential.inputs
            gate = sigmoid(y.inputs[0] if y.op == ops.neg else ops.neg(y), name=node.name)
            is_plain = uniform(dividend) == 1 and gate.shape == node.shape
            return gate if is_plain else ops.mul(dividend, gate, name=node.name)
    return None


def _split_large_pool(node: Node) -> Node | None:
    """Split a large pool into a horizontal and a vertical one, so that no thread has a whole image to read."""
    if not isinstance(node.op, ops.Pool) or node.op.window.kernel_size <= CHUNK:
        return None
    (x,) = node.inputs
    vertical, horizontal = node.op.window
    if 1 in (vertical.kernel_size, horizontal.kernel_size):
        return None
    along_rows = ops.Pool(node.op.combine, ops.Window(ops.WindowAxis(x.shape[1], 1), horizontal))
    down_columns = ops.Pool(node.op.combine, ops.Window(vertical, ops.WindowAxis(horizontal.output_size, 1)))
    return down_columns(along_rows(x, name=node.name), name=node.name)


def _split_wide_linear(max_binding_bytes: int, node: Node) -> Node | None:
    """Split a Linear whose weights exceed one binding into layers of fewer columns."""
    if not isinstance(node.op, ops.Linear) or node.op.epilogue.terms:
        return None
    x, weight, bias = node.inputs
    columns, depth = map(dims.fixed, weight.shape)
    panel_bytes = 16 * PANEL * (HEADER + depth + -depth % 4)  # a panel has `PANEL` vectors of four float32 columns
    max_columns = max_binding_bytes // panel_bytes * 4 * PANEL
    if not 0 < max_columns < columns:
        return None
    parts = [ops.Slice(0, first, min(max_columns, columns - first)) for first in range(0, columns, max_columns)]
    layers = [node.op(x, folded(part(weight)), folded(part(bias)), name=node.name) for part in parts]
    return ops.Concat(node.rank - 1)(*layers)
