"""The stored form of symbolic sizes, and its evaluator.

A signature, a layer table or a backend's plan stores all its sizes as one list of steps, and refers to a size by the
index of the step that computes it. A step is one of:

    ("number", n, 0)     the number n
    ("symbol", i, 0)     the value of symbol i, which a call's input shapes give
    (function, a, b)     one of `FUNCTIONS`, applied to the results of the earlier steps a and b

`backends/size_table.py` writes such lists. The evaluators for C and JavaScript are `exporting/c/size_steps.h` and
`backends/web/browser/runtime/sizes.js`. This module lies outside `graph` so that a cached model starts without it.
"""

import math
import operator
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

SizeStep: TypeAlias = tuple[str, int, int]

SCALE_UNIT = 2**32
"""The function `scale` takes its factor as a whole number, in which this stands for 1."""


def to_float32(number: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", number))[0]
    return rounded


FUNCTIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda dividend, divisor: dividend // divisor if divisor else 0,
    "mod": lambda dividend, divisor: dividend % divisor if divisor else dividend,
    "min": min,
    "max": max,
    "scale": lambda size, factor: math.floor(to_float32(to_float32(size) * factor / SCALE_UNIT)),
}
"""What each function of two sizes means. Every other evaluator of sizes, in any language, agrees with these."""


def evaluate_sizes(
    steps: Iterable[SizeStep], symbols: Sequence[Any], functions: Mapping[str, Callable[[Any, Any], Any]] = FUNCTIONS
) -> list[Any]:
    """The result of every step. The results are integers, unless `symbols` and `functions` work on something else."""
    results: list[Any] = []
    for kind, a, b in steps:
        if kind == "number":
            results.append(a)
        elif kind == "symbol":
            results.append(symbols[a])
        else:
            results.append(functions[kind](results[a], results[b]))
    return results
