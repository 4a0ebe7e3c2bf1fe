"""A small depthwise window that slides along a row in registers, reading the image where it lies.

The taps and the columns that neighbouring results share stay in registers, so a 3x3 result takes three loads.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Kernel, Scratch, owners, share
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.kernels.general import GRAIN
from palmtop.backends.cpu.lang import FLOAT32, Index, Pointer, Value, Var, const, fma, index, loop, select, vectors
from palmtop.backends.lowering.layout import ALIGNMENT, Layout
from palmtop.graph import Shape, ops
from palmtop.graph.dims import ceil_div, minimum, product


@dataclass(frozen=True)
class Sliding(Kernel):
    """Operands as for `Windows`: those of the epilogue, a float32 image, and the packed taps. A task is some rows."""

    window: ops.Window
    source: Layout
    epilogue: Epilogue

    @property
    def grid(self) -> Shape:
        batch, height, width, channels = self.epilogue.result.shape
        sharers = owners(height * width)
        return batch, minimum(ceil_div(ceil_div(product((height, width, channels)), GRAIN), sharers) * sharers, height)

    @property
    def scratch(self) -> Scratch:
        return {"zeros": (FLOAT32, ALIGNMENT // FLOAT32.itemsize)}

    def emit(self, frame: Frame, task: Value, operands: Sequence[Pointer]) -> None:
        *results, source, weights = operands
        _, height, _, channels = map(frame.size, self.epilogue.result.shape)
        batch, strip = frame.unravel(task, self.grid)
        self.array(frame, "zeros").store(const(0, FLOAT32, frame.isa.lanes))
        for row in loop(*share(height, frame.size(self.grid[1]), strip)):
            for channel, count in vectors(channels, frame.isa.lanes):
                taps = weights.cast(FLOAT32) + channel * (1 + self.window.taps)
                self._slide(frame, results, source, taps, (batch, row, channel), count)

    def _slide(
        self,
        frame: Frame,
        results: Sequence[Pointer],
        source: Pointer,
        taps: Pointer,
        place: tuple[Index, Value, Index],
        count: Index | None,
    ) -> None:
        lanes, (down, across), (batch, row, channel) = frame.isa.lanes, self.window, place
        bias, *factors = ((taps + i * lanes).load(lanes) for i in range(1 + self.window.taps))
        (height, width), (rows, columns) = (map(frame.size, x.shape[1:3]) for x in (self.source, self.epilogue.result))
        lines = [row * down.stride - frame.size(down.before) + i * down.dilation for i in range(down.taps)]

        def column(number: Index) -> list[Value]:
            x = index(number) - frame.size(across.before)
            pixels = []
            for y in lines:
                present = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                pixel = frame.at(source, self.source, [batch, y, x, channel])
                address = select(present, pixel.address, self.array(frame, "zeros").address)
                pixels.append(Pointer.at(address, FLOAT32).load(lanes, count))
            return pixels

        kept = [[Var(pixel) for pixel in column(j)] for j in range(across.taps - across.stride)]
        for position in loop(0, columns):
            seen = [[pixel.value for pixel in each] for each in kept]
            seen += [column(position * across.stride + j) for j in range(len(kept), across.taps)]
            total = bias
            for j, pixels in enumerate(seen):
                for i, pixel in enumerate(pixels):
                    total = fma(pixel, factors[i * across.taps + j], total)
            for variables, pixels in zip(kept, seen[across.stride :], strict=True):
                for variable, pixel in zip(variables, pixels, strict=True):
                    variable.value = pixel
            cursors = self.epilogue.cursors(frame, results, (batch * rows + row) * columns + position, channel)
            self.epilogue.store(frame, cursors, 0, total, count)
