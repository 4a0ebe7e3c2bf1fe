"""Resizing, one axis at a time. The graph works out coordinates as exact fractions, so sizes may be symbolic."""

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
from palmtop.importers.onnx.windows import fixed

ROUNDINGS: Mapping[str, Callable[[Dim], Dim]] = {
    "floor": lambda denominator: 0,
    "ceil": lambda denominator: denominator - 1,
    "round_prefer_floor": lambda denominator: (denominator - 1) // 2,
    "round_prefer_ceil": lambda denominator: denominator // 2,
}
"""What is added to the numerator of a fraction before it is rounded down."""
CHECKED_LENGTHS = 2**16
CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((transformation, f"round_prefer_{side}") for transformation in CENTRED for side in ("floor", "ceil")),
}
"""With these, nearest neighbours at a whole factor repeat each element."""


@dataclass(frozen=True)
class Sources:
    """New position `i`, of `count`, lies at `(i * step + start) / denominator` among the old. That is above -1."""

    count: Dim
    step: Dim
    start: Dim
    denominator: Dim

    def _numerators(self, addend: Dim) -> Node:
        return ops.add(ops.mul(ops.Iota(self.count)(), ops.Size(self.step)()), ops.Size(self.start + addend)())

    def rounded(self, mode: str) -> Node:
        """Division rounds toward zero, so it is done one position further on, where nothing is negative."""
        numerators = self._numerators(ROUNDINGS[mode](self.denominator) + self.denominator)
        return ops.sub(ops.div(numerators, ops.Size(self.denominator)()), 1)

    def fractional_parts(self) -> Node:
        denominator = ops.Size(self.denominator)()
        rests = ops.sub(self._numerators(0), ops.mul(self.rounded("floor"), denominator))
        return ops.div(*map(ops.Cast(FLOAT32), (rests, denominator)))


@dataclass(frozen=True)
class Stretch:
    """One axis, from `length` to `wanted`. `given_scale` is the file's, which need not be their ratio."""

    axis: int
    length: Dim
    wanted: Dim
    given_scale: Fraction | None = None

    @property
    def whole_factor(self) -> int | None:
        factor = self.wanted // self.length if self.length else None
        fits = isinstance(factor, int) and factor * self.length == self.wanted and self.given_scale in (None, factor)
        return factor if fits and isinstance(factor, int) else None

    @property
    def _scale(self) -> tuple[Dim, Dim]:
        """So many new positions for so many old ones, in small numbers. The first is never zero."""
        if self.given_scale:
            return self.given_scale.as_integer_ratio()
        if factor := self.whole_factor:
            return factor, 1
        new, old = dims.maximum(self.wanted, 1), self.length
        common = math.gcd(new, old) if isinstance(new, int) and isinstance(old, int) else 1
        return new // common, old // common

    def sources(self, transformation: str) -> Sources:
        (new, old), length, wanted = self._scale, self.length, self.wanted
        match transformation:
            case "asymmetric":
                return Sources(wanted, old, 0, new)
            case "align_corners":
                return Sources(wanted, length - 1, 0, dims.maximum(wanted - 1, 1))
            case "tf_half_pixel_for_nn":  # An axis that is not resized is not shifted either.
                is_resized = dims.minimum(dims.maximum(new - old, old - new), 1)
                return Sources(wanted, 2 * old, old * is_resized, 2 * new)
            case "half_pixel":
                return Sources(wanted, 2 * old, old - new, 2 * new)
            case "pytorch_half_pixel":
                has_several = dims.minimum(dims.maximum(wanted - 1, 0), 1)
                return Sources(wanted, 2 * old, (old - new) * has_several, 2 * new)
            case "half_pixel_symmetric":
                return Sources(wanted, 2 * old, (length - 1) * new - (wanted - 1) * old, 2 * new)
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
            x = ops.Gather(stretch.axis)(x, _precomputed(context, stretch.clamped(sources.rounded(nearest_mode))))
        else:
            narrowing = min(float(_fixed_scale(stretch)), 1) if antialias else 1
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = _blended(context, x, stretch, sources, cubic, narrowing, exclude_outside)
    return x


@converts("Upsample")
def upsample(context: Context, x: Node, scales: Node, *, mode: str = "nearest") -> Node:
    return resize(
        context, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def _by_scale(axis: int, length: Dim, scale: float) -> Stretch:
    require(0 < scale < math.inf, f"{scale} is not a possible scale")
    meant, keeps_lengths = _as_fraction(scale)
    wanted = length * meant.numerator // meant.denominator if keeps_lengths else dims.scaled(length, scale)
    return Stretch(axis, length, wanted, meant)


@functools.cache
def _as_fraction(scale: float) -> tuple[Fraction, bool]:
    """The simple fraction that a float32 stands for, such as 1/3, and whether both give the same lengths.

    Other engines multiply a length by the scale in float32. A fraction is easier to reason about, where it agrees.
    """
    candidates = (Fraction(scale).limit_denominator(2**bits) for bits in itertools.count())
    meant = next(fraction for fraction in candidates if np.float32(fraction) == np.float32(scale))
    if max(meant.as_integer_ratio()) >= 2**31 // CHECKED_LENGTHS:
        return meant, meant.denominator == 1
    lengths = np.arange(CHECKED_LENGTHS)
    in_floats = np.floor(lengths.astype(np.float32) * np.float32(scale))
    return meant, meant == scale or np.array_equal(in_floats, lengths * meant.numerator // meant.denominator)


def _precomputed(context: Context, node: Node) -> Node:
    """At fixed sizes, no backend is left with arithmetic on large integers."""
    return context.as_constant(node) or node


def _to_sizes(x: Node, axes: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[Stretch]:
    stretches = [Stretch(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return stretches
    scale = (min if policy == "not_larger" else max)(map(_fixed_scale, stretches))
    lengths = fixed([stretch.length for stretch in stretches])
    return [
        Stretch(axis, size, int(size * scale + Fraction(1, 2)), scale) for axis, size in zip(axes, lengths, strict=True)
    ]


def _fixed_scale(stretch: Stretch) -> Fraction:
    if stretch.given_scale:
        return stretch.given_scale
    wanted, length = fixed([stretch.wanted, stretch.length])
    require(wanted and length, "it resizes to or from nothing")
    return Fraction(wanted, length)


def _blended(
    context: Context,
    x: Node,
    stretch: Stretch,
    sources: Sources,
    cubic: float | None,
    narrowing: float,
    exclude_outside: int,
) -> Node:
    """A weighted sum of each position's neighbours. Antialiasing widens the kernel by `1 / narrowing`."""
    reach = math.ceil((1 if cubic is None else 2) / narrowing)
    below, beyond = (_precomputed(context, part) for part in (sources.rounded("floor"), sources.fractional_parts()))
    indices, weights = [], []
    for offset in range(1 - reach, 1 + reach):
        neighbours = ops.add(below, offset)
        weight = _kernel(ops.mul(ops.absolute(ops.sub(beyond, offset)), narrowing), cubic)
        indices.append(stretch.clamped(neighbours))
        inside = ops.equal(indices[-1], neighbours)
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
