"""Finds the parts of an output whose values are of very different sizes, so that each can be judged by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

SCALE_GAP = 8
"""Slices are in different parts if their sizes differ by this factor, and no slice has a size in between."""

ORDINARY_EXPONENT, EXPONENT_GAP = 3, 3
"""Values count as fill, such as a mask's -1e4, if a gap of two empty powers of two parts them from all smaller values.

No gap is sought below 2³, where probabilities and other ordinary outputs can have gaps of their own.
"""
MIN_VALUES_BELOW_GAP = 16
"""A gap counts only with this many values below it, since a few small ones may lie apart by chance."""

MIN_SLICE_VALUES = 8
MIN_SLICE_PRESENCE = 0.25
"""A slice is judged if it has enough values and occurs in enough of the inputs, unlike a late token position."""

SATURATED_TANH = 0.9
MIN_SATURATING_SLICES = 16
"""Where this many slices ever saturate, those that mostly do are given at least their median variance."""


class Slices(NamedTuple):
    """The reference's statistics for each index along one axis, pooled over all inputs."""

    axis: int
    counts: Values
    mean: Values
    variance: Values
    judged: Mask


@dataclass(frozen=True, eq=False)
class Part:
    """Some of the values of one output. `references` and `masks` have an array for each input."""

    output: str
    references: Sequence[Values]
    masks: Sequence[Mask]
    indices: Mapping[int, str] = field(default_factory=dict)  # along each axis that it does not span, such as "4:84"
    magnitudes: str = ""  # such as " within ±16"

    @classmethod
    def whole(cls, output: str, references: Sequence[Values]) -> Part:
        return cls(output, references, [np.isfinite(reference) for reference in references])

    @property
    def name(self) -> str:
        """The part as NumPy would index it, such as `output0[:, 4:84]`."""
        indices = [self.indices.get(axis, ":") for axis in range(max(self.indices, default=-1) + 1)]
        return self.output + (f"[{', '.join(indices)}]" if indices else "") + self.magnitudes

    def slice_name(self, axis: int, index: object) -> str:
        return replace(self, indices={**self.indices, axis: str(index)}).name

    @cached_property
    def size(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks)

    def values(self) -> Iterator[Values]:
        """Yield this part's reference values for each input, as a flat array."""
        for reference, mask in zip(self.references, self.masks, strict=True):
            yield reference[mask].astype(np.float64)

    @cached_property
    def axes(self) -> list[Slices]:
        """The statistics along each axis that has slices to judge."""
        rank = min((reference.ndim for reference in self.references), default=0)
        axes = [axis for axis in range(rank) if any(reference.shape[axis] > 1 for reference in self.references)]
        return [slices for slices in map(self._slices_along, axes) if slices.judged.any()]

    def sum_along(self, axis: int, arrays: Iterator[Values]) -> Values:
        """Sum `arrays`, one for each input, into a total for each slice. Only this part's positions count."""
        total = np.zeros(max(reference.shape[axis] for reference in self.references))
        for array, mask in zip(arrays, self.masks, strict=True):
            others = tuple(other for other in range(mask.ndim) if other != axis)
            total[: mask.shape[axis]] += np.sum(array, others, np.float64, where=mask)
        return total

    def split(self) -> list[Part]:
        """Divide this into parts whose values are alike in size, smallest first. That may leave it whole."""
        pieces = self._split_by_scale() or self._split_at_fill_values()
        return [part for piece in pieces for part in piece.split()] if pieces else [self]

    def _slices_along(self, axis: int) -> Slices:
        count = self.sum_along(axis, iter(self.masks))
        divisor = np.maximum(count, 1)
        mean = self.sum_along(axis, iter(self.references)) / divisor
        deviations = (reference - _broadcast_along(mean, axis, reference) for reference in self.references)
        variance = self.sum_along(axis, map(np.square, deviations)) / divisor

        # A channel that a ReLU or a tanh nearly always holds at its limit has no scale of its own to be judged by.
        saturated = self.sum_along(axis, map(_is_saturated, self.references))
        peers = (saturated > 0) & (variance > 0)
        if peers.sum() >= MIN_SATURATING_SLICES:
            variance = np.where(saturated > count / 2, np.maximum(variance, np.median(variance[peers])), variance)

        lengths = np.array([reference.shape[axis] for reference in self.references])
        presence = (lengths[:, None] > np.arange(len(count))).mean(axis=0)
        return Slices(axis, count, mean, variance, (count >= MIN_SLICE_VALUES) & (presence >= MIN_SLICE_PRESENCE))

    def _split_at_fill_values(self) -> list[Part]:
        """Split by each value's own magnitude, since a mask may fill other positions for each input."""
        counts = np.zeros(np.finfo(np.float64).maxexp + 1, int)  # of the values below each power of two
        for values in self.values():
            counts += np.bincount(np.maximum(np.frexp(values)[1], ORDINARY_EXPONENT), minlength=len(counts))
        exponents = np.flatnonzero(counts)
        is_gap = (np.diff(exponents) >= EXPONENT_GAP) & (counts.cumsum()[exponents[:-1]] >= MIN_VALUES_BELOW_GAP)
        if not is_gap.any():
            return []
        limit = 2.0 ** int(exponents[is_gap.argmax()])
        within = [np.abs(reference, dtype=np.float64) < limit for reference in self.references]
        return [
            replace(self, masks=self._masks_where(within), magnitudes=f"{self.magnitudes} within ±{limit:g}"),
            replace(self, masks=self._masks_where(~mask for mask in within), magnitudes=f" beyond ±{limit:g}"),
        ]

    def _split_by_scale(self) -> list[Part]:
        """Split at the widest gap between the slices' root mean squares along any axis, if it is wide enough."""
        gaps = [(*_widest_gap(slices), slices) for slices in self.axes]
        ratio, is_large, slices = max(gaps, key=lambda gap: gap[0], default=(0, None, None))
        if ratio < SCALE_GAP or is_large is None or slices is None:
            return []
        return [self._of_slices(slices.axis, chosen & (slices.counts > 0)) for chosen in (~is_large, is_large)]

    def _of_slices(self, axis: int, chosen: Mask) -> Part:
        masks = self._masks_where(_broadcast_along(chosen, axis, reference) for reference in self.references)
        return replace(self, masks=masks, indices={**self.indices, axis: _ranges(np.flatnonzero(chosen))})

    def _masks_where(self, conditions: Iterable[Mask]) -> list[Mask]:
        return [mask & condition for mask, condition in zip(self.masks, conditions, strict=True)]


def _is_saturated(values: Values) -> Mask:
    """Whether each value is where a ReLU or a tanh flattens out: at 0, or near ±1."""
    magnitudes = np.abs(values)
    return np.asarray((magnitudes == 0) | ((magnitudes > SATURATED_TANH) & (magnitudes <= 1)))


def _widest_gap(slices: Slices) -> tuple[float, Mask]:
    """Sort the slices by size. Return the largest ratio between neighbours, and which slices lie above that gap."""
    sizes = np.sqrt(slices.variance + np.square(slices.mean))
    ordered = np.sort(sizes[slices.judged & (sizes > 0)])
    if len(ordered) < 2:
        return 1.0, np.zeros(len(sizes), bool)
    ratios = ordered[1:] / ordered[:-1]
    return float(ratios.max()), sizes > ordered[ratios.argmax()]


def _broadcast_along(vector: Values, axis: int, like: Values) -> Values:
    """The vector, shaped to broadcast along that axis of an array that may be shorter."""
    return vector[: like.shape[axis]].reshape([-1 if other == axis else 1 for other in range(like.ndim)])


def _ranges(indices: Values) -> str:
    """Sorted indices as `4:84`, or as `(0:4, 6, 9:12, ...)`."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}:{run[-1] + 1}" for run in runs]
    if len(texts) == 1:
        return texts[0]
    return f"({', '.join(texts if len(texts) <= 4 else [*texts[:3], '...'])})"
