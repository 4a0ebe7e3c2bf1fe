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
    """Each `steps` words of a column are stored as `words`. A kernel expands a block of them just before using it."""

    steps: int
    words: int
    dtype: DType  # of what the words hold
    expand: Callable[[list[Value]], list[Value]]


@dataclass(frozen=True)
class Format:
    dot: str  # a key of `Isa.dots`
    scaled_to: str | None = None  # a precision of `scale_columns`
    rotated: bool = False  # activations are quantised as they arrive: see `rotation`
    largest_activation: float | None = None  # what each row's largest is scaled to, as it is converted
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
        """The same weights, as these instructions multiply them."""
        if self == FORMATS["fp16"] and "fp16" in isa.dots:
            return _MULTIPLIED_HALVES
        if self.rotated and isa.dots[self.dot].right == INT16:
            return _IN_SIXTEEN_BITS.get(self, self)
        return _WIDENED_BF16 if self.dot == "bf16" and "bf16" not in isa.dots else self

    def stored_words(self, steps: int) -> int:
        return -(-steps // self.compression.steps) * self.compression.words if self.compression else steps


def _expand_bf16(words: list[Value]) -> list[Value]:
    return [words[0] << 16, words[0] & ~0xFFFF]


def _expand_halves(words: list[Value]) -> list[Value]:
    """Moves the fields into place and corrects the exponent's bias. Scaled columns need no subnormals."""
    return [((half >> 3) & ~0x70001FFF).bits(FLOAT32) * 2.0**112 for half in (words[0] << 16, words[0])]


def _expand_nibbles(words: list[Value]) -> list[Value]:
    header, *body = words
    levels = []
    for group in range(2):
        step, lowest = (header >> 16 * group) & 0xFF, ((header >> 16 * group + 8) & 0xFF) * 0x01010101
        # A nibble times a step fits a byte, so one multiplication serves all four.
        scaled = [((word >> 4 * group) & 0x0F0F0F0F) * step for word in body]
        levels += [(word.bits(INT8) + lowest.bits(INT8)).bits(INT32) for word in scaled]
    return levels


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
"""No product is above 256, so the 128 that are summed in half precision cannot overflow it."""
_WIDENED_BF16 = Format("fp32", compression=Compression(2, 1, BFLOAT16, _expand_bf16))
"""For the cores of an export's target that have no bf16."""
_IN_SIXTEEN_BITS = {
    FORMATS[name]: replace(FORMATS[name], compression=compression)
    for name, compression in [
        ("int8", Compression(2, 1, INT8, _widen_bytes)),
        ("int4", Compression(32, 9, INT32, lambda words: _widen_bytes(_expand_nibbles(words)))),
    ]
}
"""The same stored bytes, for an instruction that multiplies nothing narrower."""
QUANTISED = Format("quantised")
"""For a layer that came already in integers."""

WINOGRAD = "fp32-winograd"
"""A convolution in fp32 by Winograd's method. It mixes the pixels of a whole square, so an output can depend on inputs
that its window does not read, and a sum of zeros may not be zero. Only `auto` gives it to a layer, under the gate."""


def format_named(precision: str) -> Format:
    return FORMATS["fp32" if precision == WINOGRAD else precision]
