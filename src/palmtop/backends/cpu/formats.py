"""How a layer's weights are stored and multiplied in each precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lang import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT32, Value, halves
from palmtop.backends.precisions import FIXED_PRECISIONS
from palmtop.graph import DType


@dataclass(frozen=True)
class Compression:
    """Every `steps` words of a column are stored in only `words`. A kernel expands them just before using them."""

    steps: int
    words: int
    dtype: DType  # the type of the values in the stored words
    expand: Callable[[list[Value]], list[Value]]


@dataclass(frozen=True)
class Format:
    """How one precision stores a layer's weights, and what it does to the activations before multiplying."""

    dot: str  # the multiply-accumulate instruction, as a key of `Isa.dots`
    scaled_to: str | None = None  # the precision that `scale_columns` stores the weights in, if it is used
    rotated: bool = False  # whether the activations are smoothed, rotated and quantised: see `rotation`
    largest_activation: float | None = None  # what each row's largest value is scaled to, as the row is converted
    compression: Compression | None = None

    @property
    def scaled(self) -> bool:
        """Whether a sum is multiplied by its column's scale before the bias is added, rather than starting from it."""
        return self.scaled_to is not None

    @property
    def scales_rows(self) -> bool:
        """Whether each row of activations is followed by its scale."""
        return self.rotated or self.largest_activation is not None

    def on(self, isa: Isa) -> Format:
        """Return the format in which this instruction set multiplies the same stored weights."""
        if self == FORMATS["fp16"] and "fp16" in isa.dots:
            return _MULTIPLIED_HALVES
        if self.rotated and isa.dots[self.dot].right == INT16:
            return _IN_SIXTEEN_BITS.get(self, self)
        return _WIDENED_BF16 if self.dot == "bf16" and "bf16" not in isa.dots else self

    def stored_words(self, steps: int) -> int:
        """Return the words that one column takes in memory, for a sum of this many steps."""
        return -(-steps // self.compression.steps) * self.compression.words if self.compression else steps


def _expand_bf16(words: list[Value]) -> list[Value]:
    return [words[0] << 16, words[0] & ~0xFFFF]


def _expand_halves(words: list[Value]) -> list[Value]:
    """Convert float16 by moving its fields and correcting the exponent's bias. Scaled columns need no subnormals."""
    return [((half >> 3) & ~0x70001FFF).bits(FLOAT32) * 2.0**112 for half in (words[0] << 16, words[0])]


def _expand_nibbles(words: list[Value]) -> list[Value]:
    """Expand two groups of int4 weights to int8. `lowering.scaling` describes how they are stored."""
    header, *body = words
    expanded = []
    for group in range(2):
        step = (header >> 16 * group) & 0xFF
        minimum = ((header >> 16 * group + 8) & 0xFF) * 0x01010101  # in each of the four bytes
        # A nibble times a step fits a byte, so one multiplication serves all four.
        scaled = [((word >> 4 * group) & 0x0F0F0F0F) * step for word in body]
        expanded += [(word.bits(INT8) + minimum.bits(INT8)).bits(INT32) for word in scaled]
    return expanded


def _widen_bytes(words: list[Value]) -> list[Value]:
    """Each word of four bytes becomes two steps of two 16-bit values."""
    order = [2 * lane + half for half in (0, 1) for lane in range(words[0].lanes)]
    pairs = (word.bits(INT16).shuffle(order).bits(INT8) for word in words)
    return [half.to(INT16) for both in pairs for half in halves(both)]


_COMPRESSED_WEIGHTS = {
    "fp16": Compression(2, 1, FLOAT16, _expand_halves),
    "int4": Compression(16, 9, INT32, _expand_nibbles),
}
"""The weight formats that are narrower than their compute type, and so are expanded before they are multiplied."""
FORMATS = {
    name: Format(
        compute_type,
        None if weight_format in ("fp32", "bf16") else weight_format,  # These two have fp32's range, and need no scale.
        rotated=compute_type == "int8",
        compression=_COMPRESSED_WEIGHTS.get(weight_format),
    )
    for name, (weight_format, compute_type) in FIXED_PRECISIONS.items()
}
_MULTIPLIED_HALVES = Format("fp16", "fp16", largest_activation=2.0**-7)
"""fp16 on cores that multiply it. No product is above 256, so a sum of 128 cannot overflow half precision."""
_WIDENED_BF16 = Format("fp32", compression=Compression(2, 1, BFLOAT16, _expand_bf16))
"""bf16 weights multiplied in float32, for the cores of an export's target that have no bf16 instructions."""
_IN_SIXTEEN_BITS = {
    FORMATS[name]: replace(FORMATS[name], compression=compression)
    for name, compression in [
        ("int8", Compression(2, 1, INT8, _widen_bytes)),
        ("int4", Compression(32, 9, INT32, lambda words: _widen_bytes(_expand_nibbles(words)))),
    ]
}
"""The same int8 and int4 weights, for instruction sets whose narrowest dot product takes 16 bits."""
QUANTISED = Format("quantised")
"""The format of a layer that the model's file already holds in integers."""

WINOGRAD = "fp32-winograd"
"""A convolution in fp32 by Winograd's method. It mixes the pixels of a whole square, so an output can depend on inputs
that its window does not read, and a sum of zeros may not be zero. Only `auto` gives it to a layer, under the gate."""


def format_named(precision: str) -> Format:
    return FORMATS["fp32" if precision == WINOGRAD else precision]
