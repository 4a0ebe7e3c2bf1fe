"""Windows with little summing across channels: depthwise layers, narrow groups, pools, and a first layer's few colours.

A vector holds neighbouring channels of the result. Where those belong to several groups, a shuffle gives each lane an
input of its own group, so no lane is idle and none sees another group's values. An image that comes as a plane
for each colour stays in planes, and so is never transposed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from palmtop.backends.cpu.kernels.base import Frame, Kernel, row_partitions, split_range
from palmtop.backends.cpu.kernels.epilogue import Epilogue
from palmtop.backends.cpu.lang import (
    FLOAT32,
    Index,
    Pointer,
    Value,
    loop,
    smaller,
    vector_loop,
)
from palmtop.backends.lowering.layout import Layout
from palmtop.graph import DType, Shape, ops
from palmtop.graph.dims import ceil_div, fixed, minimum

TILE_PIXELS = 8
"""Results along a row that are summed together, sharing their loads and hiding each other's latency."""
MAX_UNROLLED_TAPS = 7
VECTORS_IN_TASK = 4


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """Operands: those of the epilogue, the image, and for a convolution its bias and taps, a vector wide."""

    op: ops.Conv | ops.Pool
    block: tuple[int, int]  # the most rows and columns of results in a task
    lanes: int
    source: Layout
    total: DType  # of the sums, before the epilogue
    epilogue: Epilogue

    @property
    def grid(self) -> Shape:
        batch, height, width, channels = self.epilogue.result.shape
        sharers = row_partitions(height * width)
        strips = minimum(ceil_div(ceil_div(height, self.block[0]), sharers) * sharers, height)
        return batch, strips, ceil_div(width, self.block[1]), ceil_div(channels, VECTORS_IN_TASK * self.lanes)

    @property
    def planes(self) -> int:
        """The planes that every result sums over, or 0 if each channel keeps to itself."""
        return fixed(self.source.shape[3]) if isinstance(self.op, ops.Conv) and self.op.groups == 1 else 0

    @property
    def group(self) -> tuple[int, int]:
        """The channels that a group reads, and those that it gives."""
        if isinstance(self.op, ops.Pool):
            return 1, 1
        return fixed(self.source.shape[3]) // self.op.groups, fixed(self.epilogue.result.shape[3]) // self.op.groups

    @property
    def depth(self) -> int:
        """The channels that each result sums over."""
        return self.group[0]

    @property
    def lane_inputs(self) -> list[int]:
        """For each lane, how far its group's inputs are from those of the first lane's."""
        inputs, results = self.group
        return [0 if self.planes else lane // results * inputs for lane in range(self.lanes)]

    def first_input(self, channel: Index) -> Index:
        """Of the group that this channel of the result is in, which is also how many the groups before it read."""
        inputs, results = self.group
        return 0 if self.planes else channel // results * inputs

    def spread(self, first: Pointer, readable: Index | None = None) -> Value:
        """One input for each lane, given that of the first. If only so many from there on are `readable`, say so."""
        order = self.lane_inputs
        if order[-1] == 0:
            return first.load(self.lanes, stride=0)
        loaded = first.load((order[-1] // self.lanes + 1) * self.lanes, readable)
        return loaded if self.group == (1, 1) else loaded.shuffle(order)

    def part(self, frame: Frame, task: Value) -> tuple[Index, tuple[Value, Value], tuple[Value, Value], Index]:
        """A task's image, where its rows and its columns start and stop, and its first channel."""
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, strip, part_of_row, part_of_channels = frame.unravel(task, self.grid)
        first, end = split_range((width + (TILE_PIXELS - 1)) // TILE_PIXELS, frame.size(self.grid[2]), part_of_row)
        rows, columns = (
            split_range(height, frame.size(self.grid[1]), strip),
            (first * TILE_PIXELS, smaller(end * TILE_PIXELS, width)),
        )
        return batch, rows, columns, part_of_channels * VECTORS_IN_TASK * self.lanes

    def channel_vectors(self, frame: Frame, first: Index) -> Iterator[tuple[Index, Index | None]]:
        """A task's, each with its count."""
        lanes, channels = self.lanes, frame.size(self.epilogue.result.shape[3])
        here = smaller(channels - first, VECTORS_IN_TASK * lanes)
        if isinstance(channels, int) and channels % lanes == 0:
            return ((first + offset, None) for offset in loop(0, here, lanes))
        return ((first + offset, count) for offset, count in vector_loop(here, lanes))

    def taps_of(self, weights: Pointer, channel: Index) -> Pointer:
        """A vector of biases, and then one for each tap and colour."""
        return weights.cast(FLOAT32) + channel * (1 + self.op.window.kernel_size * self.depth)

    @property
    def padding(self) -> float:
        return self.op.padding if isinstance(self.op, ops.Conv) else self.op.padding(FLOAT32)
