"""Makes a graph's images channels-first (NCHW), as ONNX and Core ML have them, with padding that is a fixed number."""

from dataclasses import dataclass, replace
from typing import Any

from palmtop.graph import FLOAT32, Array, Dim, DType, Graph, Node, Op, Shape, Sizes, constant, dims, ops, rewrite
from palmtop.passes import layout, simplify
from palmtop.passes.fold import folding_rules
from palmtop.passes.matching import uniform

_TO_NCHW = ops.Transpose((0, 3, 1, 2))
_TO_NHWC = ops.Transpose((0, 2, 3, 1))


@dataclass(frozen=True)
class ChannelsFirst(Op):
    """`inner` on [batch, channels, height, width], with a weight of [out, in / groups, kernel height, kernel width].

    Its output size is the number of windows that fit in the padded image. A pool that adds gives the mean of each
    window, padding included.
    """

    inner: ops.Conv | ops.Pool
    pad_after: tuple[int, ...]  # below and to the right

    @property
    def kind(self) -> str:
        return self.inner.kind

    @property
    def pad_before(self) -> tuple[int, ...]:
        return tuple(dims.fixed(window_axis.pad_before) for window_axis in self.inner.window)

    @property
    def is_average_pool(self) -> bool:
        return isinstance(self.inner, ops.Pool) and self.inner.combine == ops.add

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return _TO_NCHW.infer(self.inner(*(_TO_NHWC(x) if x.rank == 4 else x for x in inputs)))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        result = self.inner.evaluate(sizes, *(x.transpose(_TO_NHWC.order) if x.ndim == 4 else x for x in inputs))
        return (result / self.inner.window.kernel_size if self.is_average_pool else result).transpose(_TO_NCHW.order)


def to_channels_first(graph: Graph) -> Graph:
    """Replace each convolution and pool by a `ChannelsFirst` between two transposes, and cancel the transposes.

    Layers must have no epilogue. A pool that engines lack is decomposed.
    """
    rules = (_window_channels_first, _linear_as_convolution, _cancel_pool_scaling, *layout.RULES)
    return rewrite(graph, *folding_rules(), *simplify.RULES, *rules)


def fixed_padding(window_axis: ops.WindowAxis, length: Dim) -> int | None:
    """Return a padding after the image that gives the right output size at every `length`, if there is one.

    The same padding as before the image is tried first.
    """
    before = window_axis.pad_before
    if not isinstance(before, int) or before < 0:
        return None
    for after in (before, *range(window_axis.input_span(2) + window_axis.kernel_size)):
        if (length + before + after - window_axis.input_span(1)) // window_axis.stride + 1 == window_axis.output_size:
            return after
    return None


def _window_channels_first(node: Node) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool):
        return None
    x, *parameters = node.inputs
    if isinstance(op, ops.Pool) and (x.dtype != FLOAT32 or any(window_axis.dilation > 1 for window_axis in op.window)):
        return op.decompose(x)
    pad_value = op.padding(x.dtype) if isinstance(op, ops.Pool) else op.padding
    window_axes, pad_after = [], []
    for axis, window_axis in enumerate(op.window, 1):
        after = fixed_padding(window_axis, x.shape[axis])
        if after is None or not _engine_can_pad(op, window_axis, after):
            x = ops.pad(
                x, axis, window_axis.pad_before, window_axis.pad_after(x.shape[axis]), constant(pad_value, x.dtype)
            )
            x = ops.Slice(axis, 0, window_axis.input_span(window_axis.output_size))(x)
            window_axis = window_axis._replace(pad_before=0)
            after = 0
        window_axes.append(window_axis)
        pad_after.append(after)
    new_op = ChannelsFirst(replace(op, window=ops.Window(*window_axes)), tuple(pad_after))
    result = new_op(*(_TO_NCHW(y) if y.rank == 4 else y for y in (x, *parameters)), name=node.name)
    return _TO_NHWC(ops.mul(result, op.window.kernel_size) if new_op.is_average_pool else result)


def _engine_can_pad(op: ops.Conv | ops.Pool, window_axis: ops.WindowAxis, after: int) -> bool:
    """Engines pad a convolution with zeros only, and let no window of a pool lie wholly in the padding."""
    if isinstance(op, ops.Conv):
        return op.padding == 0
    return max(dims.fixed(window_axis.pad_before), after) < window_axis.kernel_size


def _linear_as_convolution(node: Node) -> Node | None:
    """A Linear over the channels of a channels-first image is a 1x1 convolution. Slices of the image become strides."""
    if not isinstance(node.op, ops.Linear) or node.inputs[0].op != _TO_NHWC:
        return None
    transposed, weight, bias = node.inputs
    (x,) = transposed.inputs
    strides = {2: 1, 3: 1}  # by axis
    while isinstance(x.op, ops.Slice) and strides.get(x.op.axis) == 1 and _only_subsamples(x.op, x.inputs[0]):
        strides[x.op.axis] = x.op.step
        (x,) = x.inputs
    window = ops.Window(*(ops.WindowAxis(node.shape[axis - 1], stride=stride) for axis, stride in strides.items()))
    filters = ops.Reshape((*weight.shape, 1, 1))(weight)
    return _TO_NHWC(ChannelsFirst(ops.Conv(window=window), (0, 0))(x, filters, bias, name=node.name))


def _only_subsamples(op: ops.Slice, x: Node) -> bool:
    return op.start == 0 and op.step > 1 and op.length == (x.shape[op.axis] - 1) // op.step + 1


def _cancel_pool_scaling(node: Node) -> Node | None:
    """An average pool arrives as a sum divided by the kernel size, and that sum has become a mean times the same."""
    if node.op != ops.div or node.inputs[0].op != ops.mul:
        return None
    total, divisor = node.inputs
    mean, factor = total.inputs
    is_average = isinstance(mean.op, ChannelsFirst) and mean.op.is_average_pool and mean.shape == node.shape
    return mean if is_average and uniform(factor) and uniform(factor) == uniform(divisor) else None
