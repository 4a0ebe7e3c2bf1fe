"""Resize, one axis at a time. The graph computes source coordinates as exact fractions, so sizes may be symbolic."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from palmtop.errors import UnsupportedError
from palmtop.graph import FLOAT32, Dim, Node, constant, dims, ops
from palmtop.graph.node import require
from palmtop.graph.ops.movement import repeat_each
from palmtop.importers.onnx.registry import Context, converts
from palmtop.importers.onnx.windows import require_fixed

ROUNDINGS: Mapping[str, Callable[[Dim], Dim]] = {
    "floor": lambda denominator: 0,
    "ceil": lambda denominator: denominator - 1,
    "round_prefer_floor": lambda denominator: (denominator - 1) // 2,
    "round_prefer_ceil": lambda denominator: denominator // 2,
}
"""For each `nearest_mode`, what to add to the numerator of a fraction before it is rounded down."""
CHECKED_LENGTHS = 2**16
"""A fraction replaces a float scale only if the two give the same new length for every length below this."""
CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
REPEATING_MODES = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((transformation, f"round_prefer_{side}") for transformation in CENTRED for side in ("floor", "ceil")),
}
"""With these transformations and roundings, a nearest resize by a whole factor just repeats each element."""


@dataclass(frozen=True)
class SourceCoordinates:
    """Where each of `count` output positions lies in the input.

    Output position `i` is at `(i * step + start) / denominator`, which is always above -1.
    """

    count: Dim
    step: Dim
    start: Dim
    denominator: Dim

    def _numerators(self, addend: Dim) -> Node:
        return ops.add(ops.mul(ops.Iota(self.count)(), ops.Size(self.step)()), ops.Size(self.start + addend)())

    def rounded(self, mode: str) -> Node:
        """The coordinates, rounded to integers in one of the `ROUNDINGS`.

        Integer division rounds toward zero, so 1 is added before it and subtracted after, to keep the dividend
        positive.
        """
        numerators = self._numerators(ROUNDINGS[mode](self.denominator) + self.denominator)
        return ops.sub(ops.div(numerators, ops.Size(self.denominator)()), 1)

    def fractional_parts(self) -> Node:
        denominator = ops.Size(self.denominator)()
        remainders = ops.sub(self._numerators(0), ops.mul(self.rounded("floor"), denominator))
        return ops.div(*map(ops.Cast(FLOAT32), (remainders, denominator)))


@dataclass(frozen=True)
class AxisResize:
    """The resizing of one axis. `given_scale` is the scale in the file, which may differ from the lengths' ratio."""

    axis: int
    length: Dim
    new_length: Dim
    given_scale: Fraction | None = None

    @property
    def whole_factor(self) -> int | None:
        """The scale, if it is the same whole number at every size."""
        factor = self.new_length // self.length if self.length else None
        if isinstance(factor, int) and factor * self.length == self.new_length and self.given_scale in (None, factor):
            return factor
        return None

    @property
    def _scale(self) -> tuple[Dim, Dim]:
        """The scale as a fraction `(new, old)` in small numbers. `new` is never zero."""
        if self.given_scale:
            return self.given_scale.as_integer_ratio()
        if factor := self.whole_factor:
            return factor, 1
        new, old = dims.maximum(self.new_length, 1), self.length
        common = math.gcd(new, old) if isinstance(new, int) and isinstance(old, int) else 1
        return new // common, old // common

    def coordinates(self, transformation: str) -> SourceCoordinates:
        """The source coordinates under one of ONNX's coordinate transformation modes."""
        new, old = self._scale
        length, new_length = self.length, self.new_length
        match transformation:
            case "asymmetric":
                return SourceCoordinates(new_length, old, 0, new)
            case "align_corners":
                return SourceCoordinates(new_length, length - 1, 0, dims.maximum(new_length - 1, 1))
            case "tf_half_pixel_for_nn":  # An axis that is not resized is not shifted either.
                is_resized = dims.minimum(dims.maximum(new - old, old - new), 1)
                return SourceCoordinates(new_length, 2 * old, old * is_resized, 2 * new)
            case "half_pixel":
                return SourceCoordinates(new_length, 2 * old, old - new, 2 * new)
            case "pytorch_half_pixel":
                has_several = dims.minimum(dims.maximum(new_length - 1, 0), 1)
                return SourceCoordinates(new_length, 2 * old, (old - new) * has_several, 2 * new)
            case "half_pixel_symmetric":
                return SourceCoordinates(new_length, 2 * old, (length - 1) * new - (new_length - 1) * old, 2 * new)
        raise UnsupportedError(f"coordinate_transformation_mode {transformation} is not supported")

    def clamped(self, positions: Node) -> Node:
        return ops.clamp(positions, 0, ops.Size(self.length - 1)())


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
    """`roi` and `extrapolation_value` concern only tf_crop_and_resize, which is not supported."""
    transformation = coordinate_transformation_mode
    chosen = context.axes(axes or range(x.rank), x.rank)
    require(mode in ("nearest", "linear", "cubic") and nearest_mode in ROUNDINGS, "it has no such mode")
    if mode != "nearest" and x.dtype.kind != "f":
        raise UnsupportedError("it interpolates between integers")
    if sizes and sizes.size != 0:
        resizes = _resizes_to_sizes(x, chosen, context.shape(sizes), keep_aspect_ratio_policy)
    else:
        factors = context.numbers(scales or ())
        resizes = [_resize_by_scale(axis, x.shape[axis], scale) for axis, scale in zip(chosen, factors, strict=True)]

    for axis_resize in reversed(resizes):
        coordinates = axis_resize.coordinates(transformation)
        factor = axis_resize.whole_factor
        if factor == 1 or (factor and mode == "nearest" and (transformation, nearest_mode) in REPEATING_MODES):
            x = repeat_each(x, axis_resize.axis, factor)
        elif mode == "nearest":
            nearest = axis_resize.clamped(coordinates.rounded(nearest_mode))
            x = ops.Gather(axis_resize.axis)(x, _precomputed(context, nearest))
        else:
            kernel_scale = min(float(_fixed_scale(axis_resize)), 1) if antialias else 1
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = _interpolate(context, x, axis_resize, coordinates, cubic, kernel_scale, exclude_outside)
    return x


@converts("Upsample")
def upsample(context: Context, x: Node, scales: Node, *, mode: str = "nearest") -> Node:
    return resize(
        context, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _resize_by_scale(axis: int, length: Dim, scale: float) -> AxisResize:
    require(0 < scale < math.inf, f"{scale} is not a possible scale")
    simple_scale, keeps_lengths = _as_fraction(scale)
    new, old = simple_scale.as_integer_ratio()
    new_length = length * new // old if keeps_lengths else dims.scaled(length, scale)
    return AxisResize(axis, length, new_length, simple_scale)


@functools.cache
def _as_fraction(scale: float) -> tuple[Fraction, bool]:
    """The simple fraction that a float32 stands for, such as 1/3, and whether both give the same new lengths.

    Other engines multiply a length by the scale in float32. Where a fraction agrees with that, it is used instead,
    because it gives simpler symbolic sizes.
    """
    candidates = (Fraction(scale).limit_denominator(2**bits) for bits in itertools.count())
    simple_scale = next(fraction for fraction in candidates if np.float32(fraction) == np.float32(scale))
    if max(simple_scale.as_integer_ratio()) >= 2**31 // CHECKED_LENGTHS:
        return simple_scale, simple_scale.denominator == 1
    lengths = np.arange(CHECKED_LENGTHS)
    in_floats = np.floor(lengths.astype(np.float32) * np.float32(scale))
    in_integers = lengths * simple_scale.numerator // simple_scale.denominator
    return simple_scale, simple_scale == scale or np.array_equal(in_floats, in_integers)


def _precomputed(context: Context, node: Node) -> Node:
    """`node` as a constant if the sizes are fixed, which spares the backend arithmetic on large integers."""
    return context.as_constant(node) or node


def _resizes_to_sizes(x: Node, axes: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[AxisResize]:
    resizes = [AxisResize(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return resizes
    scale = (min if policy == "not_larger" else max)(map(_fixed_scale, resizes))
    lengths = require_fixed([axis_resize.length for axis_resize in resizes])
    return [
        AxisResize(axis, size, int(size * scale + Fraction(1, 2)), scale)
        for axis, size in zip(axes, lengths, strict=True)
    ]


def _fixed_scale(axis_resize: AxisResize) -> Fraction:
    if axis_resize.given_scale:
        return axis_resize.given_scale
    new_length, length = require_fixed([axis_resize.new_length, axis_resize.length])
    require(new_length and length, "it resizes to or from nothing")
    return Fraction(new_length, length)


def _interpolate(
    context: Context,
    x: Node,
    axis_resize: AxisResize,
    coordinates: SourceCoordinates,
    cubic: float | None,
    kernel_scale: float,
    exclude_outside: int,
) -> Node:
    """Linear or cubic interpolation along one axis, as a weighted sum of each position's neighbours.

    `cubic` is the cubic kernel's coefficient, or None for linear. Antialiasing widens the kernel by `1 / kernel_scale`.
    """
    radius = math.ceil((1 if cubic is None else 2) / kernel_scale)
    below = _precomputed(context, coordinates.rounded("floor"))
    fraction = _precomputed(context, coordinates.fractional_parts())
    indices, weights = [], []
    for offset in range(1 - radius, 1 + radius):
        neighbours = ops.add(below, offset)
        weight = _kernel(ops.mul(ops.absolute(ops.sub(fraction, offset)), kernel_scale), cubic)
        indices.append(axis_resize.clamped(neighbours))
        inside = ops.equal(indices[-1], neighbours)
        weights.append(ops.where(inside, weight, constant(0, FLOAT32)) if exclude_outside else weight)
    total = functools.reduce(ops.add, weights)
    along_axis = ops.Reshape((axis_resize.new_length, *[1] * (x.rank - 1 - axis_resize.axis)))
    normalised = (along_axis(ops.Cast(x.dtype)(ops.div(weight, total))) for weight in weights)
    values = (ops.Gather(axis_resize.axis)(x, index) for index in indices)
    return functools.reduce(ops.add, map(_weighted, values, normalised))


def _weighted(neighbour: Node, weight: Node) -> Node:
    """`neighbour * weight`, but zero where the weight is zero, even if the neighbour is NaN or infinite."""
    return ops.where(ops.equal(weight, 0), weight, ops.mul(neighbour, weight))


def _kernel(distance: Node, cubic: float | None) -> Node:
    """The interpolation weight at a distance: a triangle, or Keys' cubic kernel with the coefficient `cubic`."""
    if cubic is None:
        return ops.maximum(ops.sub(1, distance), 0)
    near = ops.add(ops.mul(ops.sub(ops.mul(distance, cubic + 2), cubic + 3), ops.mul(distance, distance)), 1)
    to_end = ops.maximum(ops.sub(2, distance), 0)
    far = ops.mul(ops.mul(ops.sub(distance, 1), ops.mul(to_end, to_end)), cubic)
    return ops.where(ops.less(distance, 1), near, far)
