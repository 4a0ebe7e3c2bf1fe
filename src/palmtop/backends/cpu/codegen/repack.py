"""Generated code that turns one order of a layer's weights into another."""

import math

from palmtop.backends.cpu.lang import INT32, UINT8, Index, Pointer, loop
from palmtop.backends.lowering.panels import WORD, Panels


def emit_repack(old: Panels, new: Panels, source: Pointer, target: Pointer) -> None:
    """The target starts zeroed."""
    assert old.corrected >= new.corrected
    source, target = source.cast(UINT8), target.cast(UINT8)
    for position in loop(0, new.prefix_bytes // WORD):
        target.cast(INT32)[position] = source.cast(INT32)[position]
    together, unit = math.gcd(old.width, new.width) if old.run == new.run else 1, min(old.run, new.run)
    for group in loop(0, new.groups):
        for column in loop(0, new.columns, together):
            reading, writing = _Column(old, source, group, column), _Column(new, target, group, column)
            for row in range(old.corrected - new.corrected, new.header_rows):
                writing.header(row).store(reading.header(row).load(together))
            for position in loop(0, min(old.depth, new.depth), unit):
                writing.value(position).store(reading.value(position).load(together * unit))


class _Column:
    def __init__(self, panels: Panels, start: Pointer, group: Index, column: Index) -> None:
        number = group * panels.in_a_group + column // panels.width
        self.panels, self.place = panels, column % panels.width
        self.panel = (start + (panels.prefix_bytes + number * panels.panel_bytes)).cast(INT32)

    def header(self, row: int) -> Pointer:
        return self.panel + (row * self.panels.width + self.place)

    def value(self, position: Index) -> Pointer:
        width, run = self.panels.width, self.panels.run
        values = (self.panel + self.panels.header_rows * width).cast(self.panels.dtype)
        return values + ((position // run * width + self.place) * run + position % run)
