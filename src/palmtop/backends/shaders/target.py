"""What the compiler needs to know about the GPU that a plan is for."""

from typing import NamedTuple

PRECISIONS = ("fp32", "fp16", "int8", "int4", "auto")

# WebGPU's default limits, which every plan keeps to.
MAX_BINDING_BYTES = 128 << 20  # the bytes in one buffer of a shader
MAX_BINDINGS = 8  # the buffers of one shader
MAX_GROUPS = 65535  # the workgroups along one axis of a dispatch

MAX_SAFE_ITERATIONS = 65534
"""Mesa's older software drivers silently end every loop once a thread has made this many iterations in all."""


class ShaderTile(NamedTuple):
    """How a matrix product is divided. A thread keeps `rows` by `vectors` sums, of four columns each, in registers.

    A workgroup is `across` by `down` such tiles. `splits` threads each sum a part of a tile's depth (split-K).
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


class ShaderTiles(NamedTuple):
    """A tile for each height of product. The defaults keep to 32 sums, which a phone's GPU can hold in registers."""

    single: ShaderTile = ShaderTile(1, 1, 8, 1, 8)  # a classifier, or a squeeze-and-excite layer
    short: ShaderTile = ShaderTile(4, 1, 8, 8)  # a sentence, or the last stages of an image model
    tall: ShaderTile = ShaderTile(4, 2, 8, 8)  # the early stages of an image model


class Target(NamedTuple):
    language: str  # wgsl or opencl
    subgroups: bool = False
    packed_dots: bool = False  # whether one instruction gives the dot product of four bytes with four
    tiles: ShaderTiles = ShaderTiles()
    max_binding_bytes: int = MAX_BINDING_BYTES
