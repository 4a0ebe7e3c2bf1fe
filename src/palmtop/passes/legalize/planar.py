"""Turns a graph's images channels-first, as ONNX and Core ML have them, with padding that is a fixed number."""

from dataclasses import dataclass, replace
from typing import Any

from palmtop.graph import FLOAT32, Array, Dim, DType, Graph, Node, Op, Shape, Sizes, constant, dims, ops, rewrite
from palmtop.passes import layout, simplify
from palmtop.passes.fold import folding_rules
from palmtop.passes.matching import uniform

_FIRST, _LAST = ops.Transpose((0, 3, 1, 2)), ops.Transpose((0, 2, 3, 1))


@dataclass(frozen=True)
class Planar(Op):
    """`inner` on [batch, channels, height, width], with a weight of [out, in / groups, taps down, taps across].

    Its result has as many places as fit in the padded image. A pool that adds gives the mean, padding included.
    """

    inner: ops.Conv | ops.Pool
    after: tuple[int, ...]  # the padding below and to the right

    @property
    def kind(self) -> str:
        return self.inner.kind

    @property
    def before(self) -> tuple[int, ...]:
        return tuple(dims.fixed(slide.pad_before) for slide in self.inner.window)

    @property
    def averages(self) -> bool:
        return isinstance(self.inner, ops.Pool) and self.inner.combine == ops.add

    def infer(self, *inputs: Node) -> tuple[DType, Shape]:
        return _FIRST.infer(self.inner(*(_LAST(x) if x.rank == 4 else x for x in inputs)))

    def evaluate(self, sizes: Sizes, *inputs: Array) -> Any:
        result = self.inner.evaluate(sizes, *(x.transpose(_LAST.order) if x.ndim == 4 else x for x in inputs))
        return (result / self.inner.window.kernel_size if self.averages else result).transpose(_FIRST.order)


def channels_first(graph: Graph) -> Graph:
    """Layers must have no epilogue. A pool that these engines lack is decomposed."""
    rules = (_planar_window, _linear_as_convolution, _undo_scaling, *layout.RULES)
    return rewrite(graph, *folding_rules(), *simplify.RULES, *rules)


def _planar_window(node: Node) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool):
        return None
    x, *others = node.inputs
    is_pool = isinstance(op, ops.Pool)
    if is_pool and (x.dtype != FLOAT32 or any(slide.dilation > 1 for slide in op.window)):
        return op.decompose(x)
    outside = op.padding(x.dtype) if isinstance(op, ops.Pool) else op.padding
    slides, afters = [], []
    for axis, slide in enumerate(op.window, 1):
        after = fixed_padding(slide, x.shape[axis])
        # Engines pad a convolution with zeros only, and no place of a pool may lie wholly in the padding.
        if after is None or (
            max(dims.fixed(slide.pad_before), after) >= slide.kernel_size if is_pool else outside != 0
        ):
            padded = ops.pad(x, axis, slide.pad_before, slide.pad_after(x.shape[axis]), constant(outside, x.dtype))
            x, slide, after = (
                ops.Slice(axis, 0, slide.input_span(slide.output_size))(padded),
                slide._replace(pad_before=0),
                0,
            )
        slides.append(slide)
        afters.append(after)
    planar = Planar(replace(op, window=ops.Window(*slides)), tuple(afters))
    result = planar(*(_FIRST(y) if y.rank == 4 else y for y in (x, *others)), name=node.name)
    return _LAST(ops.mul(result, op.window.kernel_size) if planar.averages else result)


def fixed_padding(slide: ops.WindowAxis, length: Dim) -> int | None:
    """The padding after the image that gives the slide its places at every size. Equal sides are tried first."""
    if not isinstance(slide.pad_before, int) or slide.pad_before < 0:
        return None
    for after in (slide.pad_before, *range(slide.input_span(2) + slide.kernel_size)):
        if (length + slide.pad_before + after - slide.input_span(1)) // slide.stride + 1 == slide.output_size:
            return after
    return None


def _linear_as_convolution(node: Node) -> Node | None:
    """A Linear over the channels of a planar image, which may be strided, is a 1x1 convolution."""
    if not isinstance(node.op, ops.Linear) or node.inputs[0].op != _LAST:
        return None
    (x,), (weight, bias) = node.inputs[0].inputs, node.inputs[1:]
    strides = {2: 1, 3: 1}
    while isinstance(op := x.op, ops.Slice) and strides.get(op.axis) == 1 and op.start == 0 and op.step > 1:
        if op.length != (x.inputs[0].shape[op.axis] - 1) // op.step + 1:
            break
        strides[op.axis], x = op.step, x.inputs[0]
    window = ops.Window(*(ops.WindowAxis(node.shape[axis - 1], stride=stride) for axis, stride in strides.items()))
    filters = ops.Reshape((*weight.shape, 1, 1))(weight)
    return _LAST(Planar(ops.Conv(window=window), (0, 0))(x, filters, bias, name=node.name))


def _undo_scaling(node: Node) -> Node | None:
    """An average pool arrives as a sum that is divided by its taps."""
    if node.op != ops.div or node.inputs[0].op != ops.mul:
        return None
    mean, taps = node.inputs[0].inputs
    is_average = isinstance(mean.op, Planar) and mean.op.averages and mean.shape == node.shape
    return mean if is_average and uniform(taps) and uniform(taps) == uniform(node.inputs[1]) else None
