"""Which nodes have a kernel, which are decomposed into ones that do, and why the rest cannot run."""

from functools import partial

from palmtop.backends.lowering.nodes import decompose_if_needed, is_depthwise
from palmtop.backends.shaders.arithmetic.pointwise import sigmoid
from palmtop.backends.shaders.arithmetic.types import FLOAT16, FLOAT64
from palmtop.backends.shaders.kernels.general import CHUNK
from palmtop.backends.shaders.kernels.weights import HEADER, PANEL
from palmtop.backends.shaders.target import MAX_BINDINGS, Target
from palmtop.graph import FLOAT32, Graph, Node, dims, ops, rewrite
from palmtop.passes.fold import folded
from palmtop.passes.matching import either_order, uniform


def refusal(node: Node) -> str | None:
    if node.dtype.kind not in "biu" and node.dtype not in (FLOAT16, FLOAT32, FLOAT64):
        return f"{node.dtype} tensors are not supported"
    unusual = next((x.dtype for x in (node, *node.inputs) if x.dtype in (FLOAT16, FLOAT64)), None)
    if unusual is not None and node.op.cost(node) != 0 and not isinstance(node.op, ops.Cast | ops.Where):
        return f"{unusual} is only stored and converted; compute in float32"
    return None


def decomposed(graph: Graph, target: Target) -> Graph:
    return rewrite(
        graph, decompose_if_needed, _as_sigmoid, _split_large_pool, partial(_split_wide_linear, target.largest_binding)
    )


def recipe(asked: str, product: Node) -> str:
    """A lower precision is one of weights, which attention lacks and a depthwise layer has few of."""
    has_weights = isinstance(product.op, ops.WeightedLayer) and product.inputs[0].dtype == FLOAT32
    return asked if has_weights and not is_depthwise(product) else "fp32"


def unfuse_if_crowded(node: Node) -> Node | None:
    """A rewrite rule, for a fused node that would bind more buffers than a shader may."""
    if isinstance(node.op, ops.Formula | ops.ReduceFormula) and 1 + len(node.inputs) > MAX_BINDINGS:
        return node.op.decompose(*node.inputs)
    if isinstance(node.op, ops.WeightedLayer) and len(node.inputs) > MAX_BINDINGS:  # the bias lies with the weights
        return node.op.split_epilogue(node)
    return None


def _as_sigmoid(node: Node) -> Node | None:
    """`x / (1 + exp(y))` is `x * sigmoid(-y)`."""
    if node.op != ops.div or node.dtype != FLOAT32:
        return None
    dividend, divisor = node.inputs
    for growth, one in either_order(divisor, ops.add):
        if growth.op == ops.exp and uniform(one) == 1 and growth.shape == divisor.shape:
            (y,) = growth.inputs
            gate = sigmoid(y.inputs[0] if y.op == ops.neg else ops.neg(y), name=node.name)
            is_plain = uniform(dividend) == 1 and gate.shape == node.shape
            return gate if is_plain else ops.mul(dividend, gate, name=node.name)
    return None


def _split_large_pool(node: Node) -> Node | None:
    """Into one along the rows and one down the columns, so that no thread has a whole image to itself."""
    if not isinstance(node.op, ops.Pool) or node.op.window.kernel_size <= CHUNK:
        return None
    (x,), (down, across) = node.inputs, node.op.window
    if 1 in (down.kernel_size, across.kernel_size):
        return None
    rows = ops.Pool(node.op.combine, ops.Window(ops.WindowAxis(x.shape[1], 1), across))(x, name=node.name)
    return ops.Pool(node.op.combine, ops.Window(down, ops.WindowAxis(across.output_size, 1)))(rows, name=node.name)


def _split_wide_linear(largest_binding: int, node: Node) -> Node | None:
    """Into layers of fewer columns, whose weights each fit a binding."""
    if not isinstance(node.op, ops.Linear) or node.op.epilogue.terms:
        return None
    x, weight, bias = node.inputs
    columns, depth = map(dims.fixed, weight.shape)
    step = largest_binding // (16 * PANEL * (HEADER + depth + -depth % 4)) * 4 * PANEL
    if not 0 < step < columns:
        return None
    parts = [ops.Slice(0, first, min(step, columns - first)) for first in range(0, columns, step)]
    layers = [node.op(x, folded(part(weight)), folded(part(bias)), name=node.name) for part in parts]
    return ops.Concat(node.rank - 1)(*layers)
