"""How a layer's weights are stored and multiplied in each precision."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from palmtop.backends.cpu.lang import FLOAT32, INT8, INT32, Value
from palmtop.graph import Array


@dataclass(frozen=True)
class Compression:
    """Each `steps` words of a column are stored as `words`. A kernel expands a block of them just before using it."""

    steps: int
    words: int
    largest: float  # what each column's largest weight is scaled to
    compress: Callable[[Array], tuple[Array, Array]]  # [columns, values] to its words, and the values that they mean
    expand: Callable[[list[Value]], list[Value]]


@dataclass(frozen=True)
class Format:
    dot: str  # a key of `Isa.dots`
    rotated: bool = False  # activations are quantised as they arrive: see `rotation`
    compression: Compression | None = None

    @property
    def scaled(self) -> bool:
        """Whether a sum is multiplied by its column's scale before the bias is added, rather than starting from it."""
        return self.rotated or self.compression is not None

    def stored_words(self, steps: int) -> int:
        return -(-steps // self.compression.steps) * self.compression.words if self.compression else steps


def _compress_halves(values: Array) -> tuple[Array, Array]:
    return values.astype(np.float16, order="C").view(np.int32), values


def _expand_halves(words: list[Value]) -> list[Value]:
    """Moves the fields into place and corrects the exponent's bias. Scaled columns need no subnormals."""
    return [((half >> 3) & ~0x70001FFF).bits(FLOAT32) * 2.0**112 for half in (words[0] << 16, words[0])]


_GROUP = 32


def _compress_nibbles(values: Array) -> tuple[Array, Array]:
    """Each group of 32 is `nibble * step + lowest`, in whole int8 levels, so that it expands to plain int8.

    Two groups are stored together: a word of their steps and lowest levels, then eight words with one in each nibble.
    """
    groups = values.reshape(len(values), -1, 2, _GROUP)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    step = np.clip(np.rint((high - low) / 15.5), 1, 16)  # clipping the ends a little beats a coarser step
    lowest = np.clip(np.rint((low + high - 15 * step) / 2), -127, 127 - 15 * step)
    nibbles = np.clip(np.rint((groups - lowest) / step), 0, 15)
    header = np.concatenate([step, lowest], -1).astype(np.int8).view(np.uint8).reshape(len(values), -1, 4)
    body = (nibbles[:, :, 0] + 16 * nibbles[:, :, 1]).astype(np.uint8)
    words = np.concatenate([header, body], -1).reshape(len(values), -1).view(np.int32)
    return words, (nibbles * step + lowest).reshape(values.shape)


def _expand_nibbles(words: list[Value]) -> list[Value]:
    header, *body = words
    levels = []
    for group in range(2):
        step, lowest = (header >> 16 * group) & 0xFF, ((header >> 16 * group + 8) & 0xFF) * 0x01010101
        # A nibble times a step fits a byte, so one multiplication serves all four.
        scaled = [((word >> 4 * group) & 0x0F0F0F0F) * step for word in body]
        levels += [(word.bits(INT8) + lowest.bits(INT8)).bits(INT32) for word in scaled]
    return levels


FORMATS = {
    "fp32": Format("fp32"),
    "fp16": Format("fp32", compression=Compression(2, 1, 2.0**15, _compress_halves, _expand_halves)),
    "bf16": Format("bf16"),
    "int8": Format("int8", rotated=True),
    "int4": Format("int8", rotated=True, compression=Compression(16, 9, 127, _compress_nibbles, _expand_nibbles)),
}
QUANTISED = Format("quantised")
"""For a layer that came already in integers."""
