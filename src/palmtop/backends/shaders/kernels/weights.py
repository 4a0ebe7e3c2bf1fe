"""A layer's weights: how they are packed, and how a kernel reads them back.

They are stored as [group][panel of 32 columns][word][column], whatever the tile. Neighbouring threads read neighbouring
vectors, and each panel is one stream. Its first two words are each column's scale and bias.
"""

from dataclasses import dataclass

import numpy as np

from palmtop.backends.lowering.scaling import scale_columns
from palmtop.backends.shaders.lang import F32, I32, U32, Index, Memory, Value, call, const
from palmtop.graph import Array

PANEL = 8
"""The vectors, of four columns each, across a panel."""
HEADER = 2
"""The words before a column's weights."""
BLOCK = 8
"""The words of unrotated int8 weights that share a scale. One for a whole column would round small weights away."""


@dataclass(frozen=True)
class Packing:
    """The format and the shape of a layer's packed weights.

    One step of a product takes four words of a row of activations: four numbers or, with `dots`, sixteen bytes.
    """

    precision: str  # or "quantised", for a layer that came in integers
    groups: int
    columns: int  # in one group
    taps: int  # the positions of a filter, and 1 for a linear layer
    depth: int  # the input channels that one tap reads
    dots: bool = False  # whether the activations are quantised too, and multiplied by packed dot products

    @property
    def steps(self) -> int:
        """The steps that one tap takes."""
        return -(-self.depth // (16 if self.dots else 4))

    @property
    def vectors(self) -> int:
        return -(-self.columns // 4)

    @property
    def panels(self) -> int:
        return -(-self.vectors // PANEL)

    @property
    def has_blocks(self) -> bool:
        """Whether each `BLOCK` of words follows a scale of its own."""
        return self.precision == "int8" and not self.dots

    @property
    def words(self) -> int:
        """The words that one column takes, with its header."""
        fours = self.taps * -(-self.depth // 4)
        if self.has_blocks:
            return HEADER + -(-fours // BLOCK) * (1 + BLOCK)
        return HEADER + {"fp32": 4 * fours, "fp16": 2 * fours, "int4": -(-fours // 16) * 9}.get(self.precision, fours)

    @property
    def bytes(self) -> int:
        return self.groups * self.panels * self.words * PANEL * 16

    def pack(self, weight: Array, bias: Array) -> Array:
        taps = weight.reshape(len(weight), self.taps, self.depth)
        scales, words = self._encoded(np.pad(taps, [(0, 0), (0, 0), (0, -self.depth % 4)]).reshape(len(weight), -1))
        if self.precision == "quantised":  # the kernel lowers the activations by 128, to multiply signed bytes
            bias = bias + 128 * weight.reshape(len(weight), -1).sum(1, dtype=np.int32)
        columns = np.column_stack([scales.view(np.int32), bias.view(np.int32), words])
        spare = [(0, 0), (0, -self.columns % (4 * PANEL)), (0, 0)]
        panels = np.pad(columns.reshape(self.groups, self.columns, -1), spare).reshape(-1, 4 * PANEL, self.words)
        return np.ascontiguousarray(panels.transpose(0, 2, 1))

    def _encoded(self, matrix: Array) -> tuple[Array, Array]:
        """Return each column's scale, and its weights as words."""
        if self.precision in ("fp32", "quantised"):
            return np.ones(len(matrix), np.float32), _words(matrix)
        if self.has_blocks:
            blocks = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % (4 * BLOCK))]).reshape(-1, 4 * BLOCK)
            scales, stored, _ = scale_columns("int8", blocks)
            words = np.column_stack([scales.view(np.int32), _words(stored)])
            return np.ones(len(matrix), np.float32), words.reshape(len(matrix), -1)
        scales, stored, _ = scale_columns(self.precision, matrix)
        return scales, _words(stored)


class Columns:
    """Four neighbouring columns, as a thread reads them."""

    def __init__(self, packing: Packing, binding: int, group: Index, number: Value) -> None:
        self._packing = packing
        self._memory = Memory.bound(binding, U32, 4)
        self._start = (number // PANEL + group * packing.panels) * (packing.words * PANEL) + number % PANEL

    def finish(self, sums: Value) -> Value:
        """Apply the columns' scale and bias to their sums."""
        if self._packing.precision == "quantised":
            return sums + self._word(-1).bits(I32)
        scaled = sums if self._packing.precision == "fp32" else sums * self._word(-2).bits(F32)
        return scaled + self._word(-1).bits(F32)

    def step(self, number: Index) -> list[Value]:
        """Return the vector of weights that each word of this step's activations is multiplied by."""
        precision = self._packing.precision
        if self._packing.dots:
            return [self._bytes(4 * number + i) for i in range(4)]
        if precision == "quantised":
            return [self._bytes(number)]
        if precision == "fp32":
            return [self._word(4 * number + i).bits(F32) for i in range(4)]
        if precision == "fp16":
            pairs = [self._word(2 * number + i) for i in range(2)]
            return [call(half, pair, dtype=F32) for pair in pairs for half in ("low_halves", "high_halves")]
        if precision == "int4":
            return _bytes_as_floats(self._bytes(number))
        number = const(number, I32)
        first = number // BLOCK * (1 + BLOCK)
        return [
            weight * self._word(first).bits(F32) for weight in _bytes_as_floats(self._word(first + 1 + number % BLOCK))
        ]

    def _word(self, number: Index) -> Value:
        return self._memory[self._start + (number + HEADER) * PANEL]

    def _bytes(self, number: Index) -> Value:
        """Return four int8 weights in each lane. For the layout of int4, see `lowering.scaling`."""
        if self._packing.precision != "int4":
            return self._word(number)
        number = const(number, I32)
        first = (number >> 4) * 9
        half = (number >> 3) & 1
        header = self._word(first) >> 16 * half
        nibbles = (self._word(first + 1 + (number & 7)) >> 4 * half) & 0x0F0F0F0F
        minimum = ((header >> 8) & 0xFF) ^ 0x80  # raised by 128, so that no byte carries into the next
        return (nibbles * (header & 0xFF) + minimum * 0x01010101) ^ 0x80808080


def _words(matrix: Array) -> Array:
    """View each row as 32-bit words. Its length must be a multiple of four."""
    return np.ascontiguousarray(matrix).view(np.int32)


def _bytes_as_floats(word: Value) -> list[Value]:
    """Convert each of a word's four signed bytes to a float."""
    return [((word << 24 - 8 * i).bits(I32) >> 24).to(F32) for i in range(4)]
