"""The order in which a layer's weights lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from palmtop.graph import Array, DType

WORD = 4


class Panels(NamedTuple):
    """[prefix], then [group][panel], each [header row][column] in words and [run][column][value], padded with zeros."""

    columns: int  # of a group
    width: int  # the columns of a panel
    header_rows: int
    depth: int  # the values of a column, in whole runs and whole words
    dtype: DType
    run: int = 1
    groups: int = 1
    prefix_bytes: int = 0
    corrected: bool = False  # the first header row undoes an offset of the activations, and is zero without one

    @property
    def in_a_group(self) -> int:
        return -(-self.columns // self.width)

    @property
    def panel_bytes(self) -> int:
        return (WORD * self.header_rows + self.dtype.itemsize * self.depth) * self.width

    @property
    def size(self) -> int:
        return self.prefix_bytes + self.groups * self.in_a_group * self.panel_bytes

    def pack(self, header: Sequence[Array], values: Array) -> Array:
        """All but the prefix, from [column][value]."""
        top = np.stack([row.view(np.int32) for row in header], axis=1)
        parts = self._in_runs(top, self.header_rows, 1), self._in_runs(values, self.depth, self.run)
        return np.concatenate(parts, axis=1)

    def _in_runs(self, values: Array, depth: int, run: int) -> Array:
        """The bytes of each panel."""
        padded = np.zeros((self.groups, self.in_a_group * self.width, depth), values.dtype)
        padded[:, : self.columns, : values.shape[1]] = values.reshape(self.groups, self.columns, -1)
        runs = padded.view(f"u{run * values.itemsize}").reshape(self.groups * self.in_a_group, self.width, -1)
        return np.ascontiguousarray(runs.transpose(0, 2, 1)).reshape(len(runs), -1).view(np.uint8)
