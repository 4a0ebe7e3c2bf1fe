"""Depthwise convolution and pooling, where each channel keeps to itself."""

from dataclasses import dataclass

import numpy as np

from palmtop.backends.shaders.arithmetic.floats import from_sort_key, sort_key
from palmtop.backends.shaders.arithmetic.pointwise import apply
from palmtop.backends.shaders.kernels.base import Kernel, Tensor, one_thread_each, only_below, store_result
from palmtop.backends.shaders.lang import F32, I32, U32, Index, Memory, Value, Var, const, fma, loop, select, size
from palmtop.graph import Array, Dim, dims, ops

MAX_UNROLLED_TAPS = 7


def tap_position(slide: ops.WindowAxis, length: Dim, place: Index, tap: Index) -> tuple[Index, Value | None]:
    """A position that is safe to read and, if the tap may fall on padding, whether it does not."""
    position = place * slide.stride + (tap * slide.dilation - size(slide.pad_before))
    if slide.pad_before == 0 and slide.pad_after(length) == 0:
        return position, None
    inside = const(position, I32).bits(U32) < const(size(length), I32).bits(U32)
    return select(inside, position, 0), inside


def pack_taps(weight: Array, bias: Array) -> Array:
    """The bias and then each tap, as rows of whole vectors."""
    rows = np.vstack([bias, weight.reshape(len(weight), -1).T.astype(bias.dtype)])
    return np.pad(rows, [(0, 0), (0, -len(bias) % 4)])


@dataclass(frozen=True)
class Windows(Kernel):
    """Operands: the result, the image and, for a convolution, its taps and the epilogue's other inputs.

    A thread takes four channels of a few neighbouring places, whose windows share most of what they read.
    """

    op: ops.Conv | ops.Pool

    def emit(self, *operands: Tensor) -> None:
        result, image, *others = (x.in_lanes(4) for x in operands)
        op, (down, across) = self.op, self.op.window
        unrolled = across.kernel_size <= MAX_UNROLLED_TAPS
        span = (
            1
            if not unrolled or across.dilation > 1 or across.stride >= across.kernel_size
            else 4
            if across.stride == 1
            else 2
        )
        batch, row, block, channels = one_thread_each(
            (result.shape[0], down.output_size, dims.ceil_div(across.output_size, span), result.length)
        )
        # A maximum of floats starts from -inf, which a shader compiler may assume that it never meets.
        by_keys = isinstance(op, ops.Pool) and op.combine == ops.maximum and image.layout.dtype == F32
        padding: Value | float
        if isinstance(op, ops.Conv):
            weights = Memory.bound(others[0].binding, others[0].layout.dtype, 4)
            initial, padding = weights[channels], float(op.padding)
        else:
            padding = op.padding(image.layout.dtype if image.layout.dtype.kind == "f" else U32)
            initial = const(padding, result.layout.dtype, 4)
            if by_keys:
                initial = padding = sort_key(initial)
        totals = [Var(initial) for _ in range(span)]
        # A last block may reach past the places that there are, and so past the image.
        widened = across._replace(output_size=dims.round_up(across.output_size, span))

        for tap_down in loop(0, down.kernel_size):
            y, fits_down = tap_position(down, image.shape[1], row, tap_down)
            for tap_across in range(across.kernel_size) if unrolled else loop(0, across.kernel_size):
                for i, total in enumerate(totals):
                    x, fits = tap_position(widened, image.shape[2], block * span, i * across.stride + tap_across)
                    fits = fits if fits_down is None else fits_down if fits is None else fits & fits_down
                    value = image.at(batch, y, x).load(channels)
                    value = sort_key(value) if by_keys else value.bits(initial.dtype)
                    value = value if fits is None else select(fits, value, padding)
                    if isinstance(op, ops.Conv):
                        tap = 1 + tap_down * across.kernel_size + tap_across
                        total.value = fma(value, weights[channels + tap * size(result.length)], total.value)
                    else:
                        total.value = apply(op.combine, initial.dtype, total.value, value)  # type: ignore[assignment]

        epilogue = op.epilogue if isinstance(op, ops.Conv) else ops.Formula()
        for i, total in enumerate(totals):
            with only_below(block * span + i, across.output_size, certain=i == 0):
                lines = [x.at(batch, row, block * span + i) for x in (result, *others[1:])]
                store_result(epilogue, lines, channels, from_sort_key(total.value) if by_keys else total.value)
