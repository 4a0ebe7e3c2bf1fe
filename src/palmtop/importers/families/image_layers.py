"""The layers that image families share. Between them, an image is [batch, height, width, channels]."""

import numpy as np

from palmtop.graph import FLOAT32, Array, Constant, Dim, Input, Node, constant, dims, ops, symbol
from palmtop.importers.weights import ModuleWeights

BATCH_NORM_EPSILON = 1e-5  # torch's default, which checkpoints do not record

channels_last = ops.Transpose((0, 2, 3, 1))
channels_first = ops.Transpose((0, 3, 1, 2))


def pixel_values(channels: int, size: tuple[Dim, ...] = (symbol("height"), symbol("width"))) -> Node:
    """The input, channels first. Any size from one pixel up suits a network whose windows are all `centred`."""
    return Input("pixel_values", FLOAT32, (symbol("batch", min=0), channels, *size))(name="pixel_values")


def centred(x: Node, kernel_size: int, stride: int) -> ops.Window:
    """A square window with an odd number of taps a side, padded by half of them."""
    return ops.Window(
        *(
            ops.WindowAxis((size - 1) // stride + 1, kernel_size, stride, pad_before=kernel_size // 2)
            for size in x.shape[1:3]
        )
    )


def filters(module: ModuleWeights, *shape: Dim | None) -> Node:
    """A convolution's weight, stored in torch's `shape`, with its input channels moved last."""
    stored = module.tensor("weight", *shape)
    moved = dims.concrete(channels_last(stored).shape, {})
    return Constant(lambda: np.ascontiguousarray(stored.load().transpose(0, 2, 3, 1)), FLOAT32, moved)(name=stored.name)


def conv(
    module: ModuleWeights,
    x: Node,
    columns: Dim | None = None,
    *,
    kernel_size: int = 1,
    stride: int = 1,
    groups: int = 1,
    bias: bool = False,
) -> Node:
    """Without `columns`, the checkpoint decides how many channels the result has."""
    weight = filters(module, columns, x.shape[3] // groups, kernel_size, kernel_size)
    count = dims.concrete(weight.shape[:1], {})
    offsets = module.tensor("bias", *count) if bias else constant(np.zeros(count, FLOAT32))
    return ops.Conv(window=centred(x, kernel_size, stride), groups=groups)(x, weight, offsets, name=module.name)


def batch_norm(module: ModuleWeights, x: Node) -> Node:
    names = ("weight", "bias", "running_mean", "running_var")
    gain, shift, mean, variance = (module.tensor(name, x.shape[3]) for name in names)

    def scale() -> Array:
        return gain.load() / np.sqrt(variance.load() + BATCH_NORM_EPSILON)

    def offset() -> Array:
        total: Array = shift.load() - mean.load() * scale()
        return total

    scales, offsets = (Constant(read, FLOAT32, dims.concrete(gain.shape, {}))() for read in (scale, offset))
    return ops.add(ops.mul(x, scales), offsets, name=module.name)


def max_pool(module: ModuleWeights, x: Node, kernel_size: int, stride: int) -> Node:
    return ops.Pool(ops.maximum, centred(x, kernel_size, stride))(x, name=module.name)


def average(x: Node) -> Node:
    """Each channel's mean, as an image of one pixel."""
    return ops.mean(x, (1, 2))


def flatten(pixel: Node) -> Node:
    return ops.Reshape((pixel.shape[0], pixel.shape[3]))(pixel)
