"""Generated code that repacks a layer's weights from one instruction set's panels to another's, as a model loads."""

import math

from palmtop.backends.cpu.lang import INT32, UINT8, Index, Pointer, loop
from palmtop.backends.lowering.panels import WORD, Panels


def emit_repack(old: Panels, new: Panels, source: Pointer, target: Pointer) -> None:
    """Copies weights that are packed as `old` to `target`, packed as `new`. The target must start zeroed."""
    assert old.corrected >= new.corrected
    source, target = source.cast(UINT8), target.cast(UINT8)
    for position in loop(0, new.prefix_bytes // WORD):
        target.cast(INT32)[position] = source.cast(INT32)[position]
    columns_per_copy = math.gcd(old.width, new.width) if old.run == new.run else 1
    values_per_copy = min(old.run, new.run)
    for group in loop(0, new.groups):
        for column in loop(0, new.columns, columns_per_copy):
            reading = _Column(old, source, group, column)
            writing = _Column(new, target, group, column)
            first_row = 1 if old.corrected and not new.corrected else 0  # a correction that is not needed stays zero
            for row in range(first_row, new.header_rows):
                writing.header(row).store(reading.header(row).load(columns_per_copy))
            for position in loop(0, min(old.depth, new.depth), values_per_copy):
                writing.value(position).store(reading.value(position).load(columns_per_copy * values_per_copy))


class _Column:
    """Addresses the header and the values of one column in a layer's packed weights."""

    def __init__(self, panels: Panels, start: Pointer, group: Index, column: Index) -> None:
        number = group * panels.panels_per_group + column // panels.width
        self.panels = panels
        self.column_in_panel = column % panels.width
        self.panel = (start + (panels.prefix_bytes + number * panels.panel_bytes)).cast(INT32)

    def header(self, row: int) -> Pointer:
        return self.panel + (row * self.panels.width + self.column_in_panel)

    def value(self, position: Index) -> Pointer:
        width, run = self.panels.width, self.panels.run
        values = (self.panel + self.panels.header_rows * width).cast(self.panels.dtype)
        return values + ((position // run * width + self.column_in_panel) * run + position % run)
