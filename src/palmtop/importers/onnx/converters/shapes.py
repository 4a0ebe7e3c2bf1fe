"""Ops that give the same elements another shape or order, or repeat them."""

from collections.abc import Sequence

from palmtop.errors import UnsupportedError
from palmtop.graph import Node, dims, ops
from palmtop.graph.node import broadcast_shapes, require, require_equal
from palmtop.importers.onnx.registry import Context, Integers, as_axis, as_size, converts


def without_axes(x: Node, axes: Sequence[int]) -> Node:
    for axis in axes:
        require_equal(x.shape[axis], 1)
    return ops.Reshape(tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes))(x)


def merge_axes_from(x: Node, axis: int) -> Node:
    return ops.Reshape((*x.shape[:axis], dims.product(x.shape[axis:])))(x)


@converts("Reshape")
def reshape(context: Context, x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    wanted = [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(context.dims(shape))]
    given = dims.product(as_size(dim) for dim in wanted if dim != -1)
    max_inferred = 0 if given == 0 else 1  # If the other sizes multiply to zero, -1 could be anything.
    require(wanted.count(-1) <= max_inferred, f"shape {wanted} is ambiguous")
    return ops.Reshape(tuple(x.size // given if dim == -1 else dim for dim in wanted))(x)


@converts("Flatten")
def flatten(context: Context, x: Node, *, axis: int = 1) -> Node:
    require(abs(axis) <= x.rank, f"a tensor of {x.rank} axes cannot be flattened at axis {axis}")
    return ops.Reshape((dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))(x)


@converts("Squeeze")
def squeeze(context: Context, x: Node, axes: Integers | None = None) -> Node:
    if axes is not None:
        return without_axes(x, context.axes(axes, x.rank))
    if not all(isinstance(dim, int) or dims.at_most(2, dim) for dim in x.shape):
        raise UnsupportedError("it names no axes, so the rank of its result depends on the sizes of the inputs")
    return without_axes(x, [axis for axis, dim in enumerate(x.shape) if dim == 1])


@converts("Unsqueeze")
def unsqueeze(context: Context, x: Node, axes: Integers) -> Node:
    shape = list(x.shape)
    for axis in sorted(context.axes(axes, x.rank + len(context.numbers(axes)))):
        shape.insert(axis, 1)
    return ops.Reshape(tuple(shape))(x)


@converts("Transpose")
def transpose(context: Context, x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return ops.Transpose(tuple(reversed(range(x.rank)) if perm is None else perm))(x)


@converts("Concat")
def concat(context: Context, first: Node, *others: Node, axis: int) -> Node:
    return ops.Concat(as_axis(axis, first.rank))(first, *others)


@converts("Expand")
def expand(context: Context, x: Node, shape: Node) -> Node:
    return ops.Broadcast(broadcast_shapes(x.shape, context.shape(shape)))(x)


@converts("Tile")
def tile(context: Context, x: Node, repeats: Node) -> Node:
    pairs = list(zip(context.shape(repeats), x.shape, strict=True))
    spaced = ops.Reshape(tuple(size for dim in x.shape for size in (1, dim)))(x)
    repeated = ops.Broadcast(tuple(size for pair in pairs for size in pair))(spaced)
    return ops.Reshape(tuple(count * dim for count, dim in pairs))(repeated)


@converts("DepthToSpace")
def depth_to_space(context: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    require(blocksize > 0 and mode in ("DCR", "CRD"), "its block size or mode is impossible")
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    split = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    mixed = ops.Transpose(order)(ops.Reshape((batch, *split, height, width))(x))
    return ops.Reshape((batch, channels, height * blocksize, width * blocksize))(mixed)


@converts("SpaceToDepth")
def space_to_depth(context: Context, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    require(blocksize > 0 and mode in ("DCR", "CRD"), "its block size or mode is impossible")
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    split = ops.Reshape((batch, channels, rows, blocksize, columns, blocksize))(x)
    mixed = ops.Transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))(split)
    return ops.Reshape((batch, channels * blocksize**2, rows, columns))(mixed)
