"""The base of the direct kernels, which slide a window over the image with no GEMM.

They serve the layers that sum over too few channels to fill a GEMM's K loop: depthwise convolution, narrow groups,
pooling, and a small stem. `direct_packed` first copies a block of the image with its padding, and `direct_unpacked`
reads the image where it lies. Both hold `TILE_PIXELS` neighbouring results of one row in registers.

A vector holds neighbouring channels of the result. Where those belong to several groups, a shuffle gives each lane an
input of its own group, so that no lane is idle and none sees another group's values. A stem whose image comes as NCHW
planes broadcasts each input instead, so the image is never transposed.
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
"""Results along a row that are summed together, so that they share their loads and hide each other's latency."""
MAX_UNROLLED_TAPS = 7
"""The largest kernel size along an axis for which the loop over the taps is unrolled."""
VECTORS_PER_TASK = 4


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """Operands: those of the epilogue, the image, and the weights, which a pool does not read."""

    op: ops.Conv | ops.Pool
    block: tuple[int, int]  # the most rows and columns of results in a task
    lanes: int
    source: Layout
    sum_dtype: DType  # of the sums, before the epilogue
    epilogue: Epilogue

    @property
    def grid(self) -> Shape:
        """Batch, blocks of rows, blocks of columns, and blocks of channels."""
        batch, height, width, channels = self.epilogue.result.shape
        partitions = row_partitions(height * width)
        row_blocks = minimum(ceil_div(ceil_div(height, self.block[0]), partitions) * partitions, height)
        return batch, row_blocks, ceil_div(width, self.block[1]), ceil_div(channels, VECTORS_PER_TASK * self.lanes)

    @property
    def planes(self) -> int:
        """The number of input planes that every result sums over in a stem. It is 0 for grouped layers and pools."""
        return fixed(self.source.shape[3]) if isinstance(self.op, ops.Conv) and self.op.groups == 1 else 0

    @property
    def group_channels(self) -> tuple[int, int]:
        """The numbers of input and output channels in one group."""
        if isinstance(self.op, ops.Pool):
            return 1, 1
        return fixed(self.source.shape[3]) // self.op.groups, fixed(self.epilogue.result.shape[3]) // self.op.groups

    @property
    def depth(self) -> int:
        """The number of input channels that each result sums over."""
        return self.group_channels[0]

    @property
    def lane_inputs(self) -> list[int]:
        """For each lane, the offset of its group's first input channel from that of the first lane's group."""
        inputs, results = self.group_channels
        return [0 if self.planes else lane // results * inputs for lane in range(self.lanes)]

    def first_input(self, channel: Index) -> Index:
        """The first input channel of the group that this channel of the result is in."""
        inputs, results = self.group_channels
        return 0 if self.planes else channel // results * inputs

    def load_inputs(self, first: Pointer, readable: Index | None = None) -> Value:
        """Loads one input for each lane, given the address of the first lane's.

        At most `readable` elements are read.
        """
        order = self.lane_inputs
        if order[-1] == 0:
            return first.load(self.lanes, stride=0)
        loaded = first.load((order[-1] // self.lanes + 1) * self.lanes, readable)
        return loaded if self.group_channels == (1, 1) else loaded.shuffle(order)

    def task_block(self, frame: Frame, task: Value) -> tuple[Index, tuple[Value, Value], tuple[Value, Value], Index]:
        """Returns a task's batch index, its range of rows, its range of columns, and its first channel."""
        _, height, width, _ = map(frame.size, self.epilogue.result.shape)
        batch, row_block, column_block, channel_block = frame.unravel(task, self.grid)
        first, end = split_range((width + (TILE_PIXELS - 1)) // TILE_PIXELS, frame.size(self.grid[2]), column_block)
        rows = split_range(height, frame.size(self.grid[1]), row_block)
        columns = first * TILE_PIXELS, smaller(end * TILE_PIXELS, width)
        return batch, rows, columns, channel_block * VECTORS_PER_TASK * self.lanes

    def channel_vectors(self, frame: Frame, first: Index) -> Iterator[tuple[Index, Index | None]]:
        """A loop over a task's vectors of channels, which yields each one's first channel and count of valid lanes."""
        lanes = self.lanes
        channels = frame.size(self.epilogue.result.shape[3])
        task_channels = smaller(channels - first, VECTORS_PER_TASK * lanes)
        if isinstance(channels, int) and channels % lanes == 0:
            return ((first + offset, None) for offset in loop(0, task_channels, lanes))
        return ((first + offset, count) for offset, count in vector_loop(task_channels, lanes))

    def weights_for(self, weights: Pointer, channel: Index) -> Pointer:
        """The weights for one vector of channels: a vector of biases, then one for each tap and input channel."""
        return weights.cast(FLOAT32) + channel * (1 + self.op.window.kernel_size * self.depth)

    @property
    def padding(self) -> float:
        """The value of the pixels outside the image."""
        return self.op.padding if isinstance(self.op, ops.Conv) else self.op.padding(FLOAT32)
