"""What the compiler needs to know about the GPU that a plan is for."""

from typing import NamedTuple

PRECISIONS = ("fp32", "fp16", "int8", "int4", "auto")

LARGEST_BINDING = 128 << 20
MAX_BINDINGS = 8
MAX_GROUPS = 65535
"""WebGPU's default limits, which every plan keeps to: bytes and buffers of a shader, and workgroups along an axis."""

MAX_SAFE_TURNS = 65534
"""Of all of a thread's loops together. Mesa's older software drivers silently end every loop after that many."""


class Tile(NamedTuple):
    """A product's share of work. A thread holds `rows` by `vectors` sums of four columns in registers.

    A workgroup is `across` by `down` such tiles, and `splits` threads share the depth of each.
    """

    rows: int
    vectors: int
    across: int
    down: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return self.across * self.down * self.splits

    def __str__(self) -> str:
        return f"{self.rows}x{4 * self.vectors} by {self.down}x{self.across}x{self.splits}"


class Tiles(NamedTuple):
    """By the rows that a product usually has. The defaults keep to 32 sums, which leave a phone's threads room."""

    single: Tile = Tile(1, 1, 8, 1, 8)  # a classifier, or a squeeze-and-excite layer
    short: Tile = Tile(4, 1, 8, 8)  # a sentence, or the last stages of an image model
    tall: Tile = Tile(4, 2, 8, 8)


class Target(NamedTuple):
    language: str  # wgsl or opencl
    subgroups: bool = False
    packed_dots: bool = False  # one instruction multiplies four bytes by four
    tiles: Tiles = Tiles()
    largest_binding: int = LARGEST_BINDING
