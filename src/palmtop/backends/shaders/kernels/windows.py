"""Depthwise convolution and pooling, in which each channel of the result reads only the same channel of the image."""

from dataclasses import dataclass

import numpy as np

from palmtop.backends.shaders.arithmetic.floats import from_sort_key, sort_key
from palmtop.backends.shaders.arithmetic.pointwise import apply
from palmtop.backends.shaders.kernels.base import Kernel, Tensor, one_thread_each, only_below, store_result
from palmtop.backends.shaders.lang import F32, I32, U32, Index, Memory, Value, Var, const, fma, loop, select, size
from palmtop.graph import Array, Dim, dims, ops

MAX_UNROLLED_TAPS = 7


def tap_position(axis: ops.WindowAxis, length: Dim, output: Index, tap: Index) -> tuple[Index, Value | None]:
    """Return where a tap reads the image, made safe to load, and whether that is inside it, or None if it always is."""
    position = output * axis.stride + (tap * axis.dilation - size(axis.pad_before))
    if axis.pad_before == 0 and axis.pad_after(length) == 0:
        return position, None
    inside = const(position, I32).bits(U32) < const(size(length), I32).bits(U32)
    return select(inside, position, 0), inside


def both_inside(first: Value | None, second: Value | None) -> Value | None:
    """Combine two conditions from `tap_position`."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def pack_filters(weight: Array, bias: Array) -> Array:
    """Return the bias and then each tap's weights, as rows that are padded to whole vectors."""
    rows = np.vstack([bias, weight.reshape(len(weight), -1).T.astype(bias.dtype)])
    return np.pad(rows, [(0, 0), (0, -len(bias) % 4)])


@dataclass(frozen=True)
class DirectWindow(Kernel):
    """The operands are the result, the image and, for a convolution, its filters and the epilogue's other inputs.

    A thread takes four channels of a few neighbouring pixels, whose windows share most of what they read.
    """

    op: ops.Conv | ops.Pool

    def emit(self, *operands: Tensor) -> None:
        result, image, *others = (x.in_lanes(4) for x in operands)
        op = self.op
        vertical, horizontal = op.window
        unrolled = horizontal.kernel_size <= MAX_UNROLLED_TAPS
        span = 1  # the pixels that a thread computes
        if unrolled and horizontal.dilation == 1 and horizontal.stride < horizontal.kernel_size:
            span = 4 if horizontal.stride == 1 else 2
        batch, row, block, channels = one_thread_each(
            (result.shape[0], vertical.output_size, dims.ceil_div(horizontal.output_size, span), result.length)
        )
        # A maximum of floats starts from -inf, which a shader compiler may assume that it never meets.
        by_sort_keys = isinstance(op, ops.Pool) and op.combine == ops.maximum and image.layout.dtype == F32
        padding: Value | float
        if isinstance(op, ops.Conv):
            weights = Memory.bound(others[0].binding, others[0].layout.dtype, 4)
            initial, padding = weights[channels], float(op.padding)
        else:
            padding = op.padding(image.layout.dtype if image.layout.dtype.kind == "f" else U32)
            initial = const(padding, result.layout.dtype, 4)
            if by_sort_keys:
                initial = padding = sort_key(initial)
        totals = [Var(initial) for _ in range(span)]
        # A last block may reach past the last pixel of the result, and so past the image.
        widened = horizontal._replace(output_size=dims.round_up(horizontal.output_size, span))

        for tap_row in loop(0, vertical.kernel_size):
            y, row_inside = tap_position(vertical, image.shape[1], row, tap_row)
            for tap_column in range(horizontal.kernel_size) if unrolled else loop(0, horizontal.kernel_size):
                for i, total in enumerate(totals):
                    x, inside = tap_position(widened, image.shape[2], block * span, i * horizontal.stride + tap_column)
                    inside = both_inside(inside, row_inside)
                    value = image.at(batch, y, x).load(channels)
                    value = sort_key(value) if by_sort_keys else value.bits(initial.dtype)
                    value = value if inside is None else select(inside, value, padding)
                    if isinstance(op, ops.Conv):
                        tap = 1 + tap_row * horizontal.kernel_size + tap_column
                        total.value = fma(value, weights[channels + tap * size(result.length)], total.value)
                    else:
                        total.value = apply(op.combine, initial.dtype, total.value, value)  # type: ignore[assignment]

        epilogue = op.epilogue if isinstance(op, ops.Conv) else ops.Formula()
        for i, total in enumerate(totals):
            with only_below(block * span + i, horizontal.output_size, certain=i == 0):
                lines = [x.at(batch, row, block * span + i) for x in (result, *others[1:])]
                store_result(epilogue, lines, channels, from_sort_key(total.value) if by_sort_keys else total.value)
