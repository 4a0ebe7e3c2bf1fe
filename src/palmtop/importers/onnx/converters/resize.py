"""Resizing, one axis at a time. Coordinates are worked out by the graph, in float32, so sizes may be symbolic."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, INT64, Dim, Node, constant, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import repeat_each
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.windows import fixed

ROUNDINGS: Mapping[str, Callable[[Node], Node]] = {
    "floor": ops.floor,
    "ceil": lambda x: ops.neg(ops.floor(ops.neg(x))),
    "round_prefer_floor": lambda x: ops.neg(ops.floor(ops.sub(0.5, x))),
    "round_prefer_ceil": lambda x: ops.floor(ops.add(x, 0.5)),
}
CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((transformation, f"round_prefer_{side}") for transformation in CENTRED for side in ("floor", "ceil")),
}
"""With these, nearest neighbours at a whole factor repeat each element."""


@dataclass(frozen=True)
class Stretch:
    """One axis, from `length` to `wanted`. `given_scale` is the file's, which need not be their ratio."""

    axis: int
    length: Dim
    wanted: Dim
    given_scale: float | None = None

    @property
    def whole_factor(self) -> int | None:
        factor = self.wanted // self.length if self.length else None
        fits = isinstance(factor, int) and factor * self.length == self.wanted and self.given_scale in (None, factor)
        return factor if fits and isinstance(factor, int) else None

    def sources(self, transformation: str) -> Node:
        """For each new position, where it lies among the old."""
        length, wanted = (ops.Cast(FLOAT32)(ops.Size(dim)()) for dim in (self.length, self.wanted))
        scale = constant(self.given_scale, FLOAT32) if self.given_scale else ops.div(wanted, length)
        places = ops.Cast(FLOAT32)(ops.Iota(self.wanted)())
        centres = ops.div(ops.add(places, 0.5), scale)
        match transformation:
            case "asymmetric":
                return ops.div(places, scale)
            case "align_corners":
                return ops.div(ops.mul(places, ops.sub(length, 1)), ops.maximum(ops.sub(wanted, 1), 1))
            case "tf_half_pixel_for_nn":
                return centres
            case "half_pixel":
                return ops.sub(centres, 0.5)
            case "pytorch_half_pixel":
                return ops.where(ops.less(1, wanted), ops.sub(centres, 0.5), places)
            case "half_pixel_symmetric":
                offset = ops.mul(ops.mul(length, 0.5), ops.sub(1, ops.div(wanted, ops.mul(scale, length))))
                return ops.sub(ops.add(centres, offset), 0.5)
        raise UnsupportedError(f"coordinate_transformation_mode {transformation} is not supported")

    def clamped(self, positions: Node) -> Node:
        return ops.clamp(ops.Cast(INT64)(positions), 0, ops.Size(self.length - 1)())


@converts("Resize")
def resize(
    context: Context,
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Node:
    """`roi` and `extrapolation_value` concern only tf_crop_and_resize, which is refused."""
    transformation, chosen = coordinate_transformation_mode, context.axes(axes or range(x.rank), x.rank)
    require(mode in ("nearest", "linear", "cubic") and nearest_mode in ROUNDINGS, "it has no such mode")
    if mode != "nearest" and x.dtype.kind != "f":
        raise UnsupportedError("it interpolates between integers")
    if sizes and sizes.size != 0:
        stretches = _to_sizes(x, chosen, context.shape(sizes), keep_aspect_ratio_policy)
    else:
        factors = context.numbers(scales or ())
        stretches = [_by_scale(axis, x.shape[axis], scale) for axis, scale in zip(chosen, factors, strict=True)]

    for stretch in reversed(stretches):
        sources, factor = stretch.sources(transformation), stretch.whole_factor
        if factor == 1 or (factor and mode == "nearest" and (transformation, nearest_mode) in REPEATING):
            x = repeat_each(x, stretch.axis, factor)
        elif mode == "nearest":
            x = ops.Gather(stretch.axis)(x, stretch.clamped(ROUNDINGS[nearest_mode](sources)))
        else:
            narrowing = min(_fixed_scale(stretch), 1) if antialias else 1
            x = _blended(x, stretch, sources, cubic_coeff_a if mode == "cubic" else None, narrowing, exclude_outside)
    return x


@converts("Upsample")
def upsample(context: Context, x: Node, scales: Node, *, mode: str = "nearest") -> Node:
    return resize(
        context, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _by_scale(axis: int, length: Dim, scale: float) -> Stretch:
    require(0 < scale < math.inf, f"{scale} is not a possible scale")
    if isinstance(length, int):
        return Stretch(axis, length, int(np.float32(length) * np.float32(scale)), scale)
    meant = Fraction(scale).limit_denominator(10_000)  # 0.7 rather than the float32 just below it
    return Stretch(axis, length, length * meant.numerator // meant.denominator, scale)


def _to_sizes(x: Node, axes: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[Stretch]:
    stretches = [Stretch(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return stretches
    scale = (min if policy == "not_larger" else max)(map(_fixed_scale, stretches))
    lengths = fixed([stretch.length for stretch in stretches])
    return [Stretch(axis, size, int(size * scale + 0.5), scale) for axis, size in zip(axes, lengths, strict=True)]


def _fixed_scale(stretch: Stretch) -> float:
    if stretch.given_scale:
        return stretch.given_scale
    wanted, length = fixed([stretch.wanted, stretch.length])
    require(wanted and length, "it resizes to or from nothing")
    return wanted / length


def _blended(
    x: Node, stretch: Stretch, sources: Node, cubic: float | None, narrowing: float, exclude_outside: int
) -> Node:
    """A weighted sum of each position's neighbours. Antialiasing widens the kernel by `1 / narrowing`."""
    reach = math.ceil((1 if cubic is None else 2) / narrowing)
    indices, weights = [], []
    for offset in range(1 - reach, 1 + reach):
        neighbours = ops.add(ops.floor(sources), offset)
        weight = _kernel(ops.mul(ops.absolute(ops.sub(sources, neighbours)), narrowing), cubic)
        indices.append(stretch.clamped(neighbours))
        inside = ops.equal(ops.Cast(FLOAT32)(indices[-1]), neighbours)
        weights.append(ops.where(inside, weight, constant(0, FLOAT32)) if exclude_outside else weight)
    total = functools.reduce(ops.add, weights)
    along_axis = ops.Reshape((stretch.wanted, *[1] * (x.rank - 1 - stretch.axis)))
    shares = (along_axis(ops.Cast(x.dtype)(ops.div(weight, total))) for weight in weights)
    return functools.reduce(ops.add, map(_weighted, (ops.Gather(stretch.axis)(x, index) for index in indices), shares))


def _weighted(neighbour: Node, share: Node) -> Node:
    """A neighbour with no share counts for nothing, even if it is NaN or infinite."""
    return ops.where(ops.equal(share, 0), share, ops.mul(neighbour, share))


def _kernel(distance: Node, cubic: float | None) -> Node:
    """A triangle, or Keys' cubic with the parameter `cubic`."""
    if cubic is None:
        return ops.maximum(ops.sub(1, distance), 0)
    near = ops.add(ops.mul(ops.sub(ops.mul(distance, cubic + 2), cubic + 3), ops.mul(distance, distance)), 1)
    to_end = ops.maximum(ops.sub(2, distance), 0)
    far = ops.mul(ops.mul(ops.sub(distance, 1), ops.mul(to_end, to_end)), cubic)
    return ops.where(ops.less(distance, 1), near, far)
