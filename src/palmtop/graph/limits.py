"""Limits on the size of a model.

Each is far above what real models need. They stop a damaged or mistaken file from using up the machine's memory or
time.
"""

import math
from collections import defaultdict

from palmtop.errors import UnsupportedError
from palmtop.graph import dims
from palmtop.graph.dims import Shape

MAX_NODES = 100_000
MAX_AXES = 16
MAX_WINDOW = 65_536
MAX_ELEMENTS = 2**40
"""The limit on the elements of one tensor. It keeps every offset in generated code far inside 64 bits."""

_ONES = defaultdict[str, int](lambda: 1)


def check_shape(shape: Shape) -> None:
    """Raise if a tensor is too large even when every symbolic size is 1.

    An empty axis counts as 1, because the strides of the other axes must still fit.
    """
    if len(shape) > MAX_AXES:
        raise UnsupportedError(f"a tensor has {len(shape)} axes, and the limit is {MAX_AXES}")
    sizes = [dims.evaluate(dim, _ONES) for dim in shape]
    if math.prod(max(1, abs(size)) for size in sizes) > MAX_ELEMENTS:
        raise UnsupportedError(f"a tensor of shape {sizes} is over the limit of 2**40 elements")
