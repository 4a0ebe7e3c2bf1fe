"""The layers that image families share. Between them, an image is [batch, height, width, channels]."""

import numpy as np

from palmtop.graph import FLOAT32, Array, Constant, Dim, Input, Node, constant, dims, ops, symbol
from palmtop.importers.weights import ModuleWeights

BATCH_NORM_EPSILON = 1e-5  # torch's default, which checkpoints do not record

channels_last = ops.Transpose((0, 2, 3, 1))
channels_first = ops.Transpose((0, 3, 1, 2))


def pixel_values(channels: int, size: tuple[Dim, ...] = (symbol("height"), symbol("width"))) -> Node:
    """The image input, channels first. Its height and width are symbolic unless `size` is given.

    A network that uses only `same_padded_window` accepts any size from one pixel up.
    """
    return Input("pixel_values", FLOAT32, (symbol("batch", min=0), channels, *size))(name="pixel_values")


def same_padded_window(x: Node, kernel_size: int, stride: int) -> ops.Window:
    """A square window over `x`, with an odd kernel size and `kernel_size // 2` of padding on each side."""

    def along(size: Dim) -> ops.WindowAxis:
        return ops.WindowAxis((size - 1) // stride + 1, kernel_size, stride, pad_before=kernel_size // 2)

    return ops.Window(along(x.shape[1]), along(x.shape[2]))


def conv_weight(module: ModuleWeights, *shape: Dim | None) -> Node:
    """A convolution's weight, with its input channels moved last. `shape` is the stored shape, in torch's order."""
    stored = module.tensor("weight", *shape)
    moved = dims.concrete(channels_last(stored).shape, {})
    return Constant(lambda: np.ascontiguousarray(stored.load().transpose(0, 2, 3, 1)), FLOAT32, moved)(name=stored.name)


def conv(
    module: ModuleWeights,
    x: Node,
    out_channels: Dim | None = None,
    *,
    kernel_size: int = 1,
    stride: int = 1,
    groups: int = 1,
    bias: bool = False,
) -> Node:
    """A convolution with "same" padding. If `out_channels` is not given, the stored weight's shape decides it."""
    weight = conv_weight(module, out_channels, x.shape[3] // groups, kernel_size, kernel_size)
    count = dims.concrete(weight.shape[:1], {})
    offsets = module.tensor("bias", *count) if bias else constant(np.zeros(count, FLOAT32))
    return ops.Conv(window=same_padded_window(x, kernel_size, stride), groups=groups)(
        x, weight, offsets, name=module.name
    )


def batch_norm(module: ModuleWeights, x: Node) -> Node:
    """A batch norm as a multiplication and an addition, which the passes fold into the convolution before it."""
    names = ("weight", "bias", "running_mean", "running_var")
    gamma, beta, mean, variance = (module.tensor(name, x.shape[3]) for name in names)

    def scale() -> Array:
        return gamma.load() / np.sqrt(variance.load() + BATCH_NORM_EPSILON)

    def offset() -> Array:
        total: Array = beta.load() - mean.load() * scale()
        return total

    scales, offsets = (Constant(read, FLOAT32, dims.concrete(gamma.shape, {}))() for read in (scale, offset))
    return ops.add(ops.mul(x, scales), offsets, name=module.name)


def max_pool(module: ModuleWeights, x: Node, kernel_size: int, stride: int) -> Node:
    return ops.Pool(ops.maximum, same_padded_window(x, kernel_size, stride))(x, name=module.name)


def global_average_pool(x: Node) -> Node:
    """Each channel's mean, as an image of one pixel."""
    return ops.mean(x, (1, 2))


def flatten(pixel: Node) -> Node:
    return ops.Reshape((pixel.shape[0], pixel.shape[3]))(pixel)
