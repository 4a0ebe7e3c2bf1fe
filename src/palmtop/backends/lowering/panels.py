"""The packed layout of a layer's weights on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palmtop.graph import Array, DType

WORD = 4
"""Bytes."""


class Panels(NamedTuple):
    """A weight matrix cut into panels of `width` columns, so that a kernel reads each panel from start to end.

    The buffer holds a prefix, and then the panels of each group. A panel starts with `header_rows` rows of one word for
    each column, such as the biases. Its weights follow as [run][column][value in the run], padded with zeros.
    """

    columns: int  # in one group
    width: int  # the columns of one panel
    header_rows: int
    depth: int  # the values in one column, rounded up to whole runs and whole words
    dtype: DType
    run: int = 1  # how many of a column's values lie side by side, for one instruction to read
    groups: int = 1
    prefix_bytes: int = 0
    corrected: bool = False  # whether the first header row cancels an offset in the activations; if not, it is zero

    @property
    def panels_per_group(self) -> int:
        return -(-self.columns // self.width)

    @property
    def panel_bytes(self) -> int:
        return (WORD * self.header_rows + self.dtype.itemsize * self.depth) * self.width

    @property
    def size(self) -> int:
        return self.prefix_bytes + self.groups * self.panels_per_group * self.panel_bytes

    def pack(self, header: Sequence[Array], values: Array) -> Array:
        """Return the bytes that follow the prefix, from the header's rows and a matrix of [column][value]."""
        header_words = np.stack([row.view(np.int32) for row in header], axis=1)
        parts = self._interleave(header_words, self.header_rows, 1), self._interleave(values, self.depth, self.run)
        return np.concatenate(parts, axis=1)

    def _interleave(self, values: Array, depth: int, run: int) -> Array:
        """Turn [column][value] into a row of bytes for each panel, in which the columns take turns to give a run."""
        padded = np.zeros((self.groups, self.panels_per_group * self.width, depth), values.dtype)
        padded[:, : self.columns, : values.shape[1]] = values.reshape(self.groups, self.columns, -1)
        runs = padded.view(f"u{run * values.itemsize}").reshape(self.groups * self.panels_per_group, self.width, -1)
        return np.ascontiguousarray(runs.transpose(0, 2, 1)).reshape(len(runs), -1).view(np.uint8)
