"""A softmax's exponentials as a software-pipelined loop for in-order cores, scheduled instruction by instruction.

The method is that of `vector_math.exp_of_negative`: split x into n * ln 2 + r, and multiply 2**n by a polynomial in r.
The polynomial is not evaluated by Horner's rule, which adds to a constant in every multiply-add: Arm's multiply-add
overwrites its addend, so each of those would cost a copy.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from palmtop.backends.cpu.kernels.vector_math import ROUNDER
from palmtop.backends.cpu.lang import FLOAT32, INT32, Index, Value, Var, const, fma, larger, loop, pinned, tree_reduce
from palmtop.graph import Array

_LOG2_E = math.log2(math.e)
_UNDERFLOW = -88  # the result is exactly zero from here down
_ROUNDER = ROUNDER + 127  # also adds the exponent's bias


class _Slot(NamedTuple):
    """The registers of one of the vectors in flight, which carry its values from one group to the next."""

    exponent: Var  # x, the argument of exp
    base_two: Var  # x * log2(e)
    result: Var


def pipelined_exp(
    count: Value, in_flight: int, load: Callable[[Index], Value], row_max: Value, total: Var, tolerance: float
) -> Iterator[tuple[Value, int, Value]]:
    """A loop that yields `first`, `i` and exp(load(first + i) - row_max), and adds the results to `total`.

    It works on groups of `in_flight` vectors. A group's last stages also load the next group, even beyond `count`, and
    its first stages add the previous group to `total`. Each iteration has two groups, so that they can alternate
    registers, and `count` must be a multiple of that.
    """
    exponents = [larger(load(i) - row_max, _UNDERFLOW) for i in range(in_flight)]
    slots = [_Slot(Var(x), Var(pinned(x * _LOG2_E)), Var(const(0, FLOAT32, x.lanes))) for x in exponents]
    for start in loop(0, count, 2 * in_flight):
        for first in start, start + in_flight:
            vectors = [
                _stages(x, partial(load, first + in_flight + i), row_max, tolerance) for i, x in enumerate(slots)
            ]
            for stage, _ in enumerate(zip(*vectors, strict=True)):
                if stage < in_flight:
                    total.value = pinned(pinned(total.value) + slots[stage].result.value)
            for i, (exponent, base_two, result) in enumerate(slots):
                exponent.value = pinned(exponent.value)
                base_two.value = pinned(exponent.value * _LOG2_E)
                yield first, i, result.value
    total.value += tree_reduce(Value.__add__, [slot.result.value for slot in slots])


def _stages(slot: _Slot, load: Callable[[], Value], row_max: Value, tolerance: float) -> Iterator[None]:
    """Writes one vector's exponential. It yields between stages, so that the other vectors' can be interleaved.

    Each stage has one instruction that needs a cycle to itself, beside any multiply-adds. Pins on an operand and on the
    result keep an instruction in its place.
    """
    square_term, cube_term, *higher = _coefficients(tolerance)
    rounded = pinned(pinned(slot.base_two.value) + _ROUNDER)
    yield
    rounded = pinned(rounded)
    whole = pinned(rounded - _ROUNDER)
    yield
    rest = pinned(fma(pinned(whole), -math.log(2), slot.exponent.value))
    scale = pinned(pinned(rounded).bits(INT32) << 23).bits(FLOAT32)
    yield
    rest = pinned(rest)
    square = pinned(rest * rest)
    yield
    square = pinned(square)
    cube = pinned(square * rest)
    rest = pinned(fma(square, square_term, rest))
    yield
    if higher:
        square, cube = pinned(square), pinned(cube)
        high = pinned(square * higher[0])
        rest = pinned(fma(cube, cube_term, rest))
        yield
        high = pinned(fma(pinned(cube), higher[1], high))
        next_input = load()
        yield
        rest = pinned(fma(pinned(square), high, rest))
    else:
        rest = pinned(fma(pinned(cube), cube_term, rest))
        next_input = load()
        yield
    next_input = pinned(pinned(next_input) - row_max)
    yield
    slot.result.value = pinned(fma(scale, pinned(rest), scale))
    slot.exponent.value = pinned(larger(pinned(next_input), _UNDERFLOW))
    yield


@cache
def _coefficients(tolerance: float) -> Array:
    """Fits p in exp(r) = 1 + r + r * r * p(r), for |r| <= ln 2 / 2.

    It has two coefficients if that is enough, else four.
    """
    r = np.cos(np.linspace(0, np.pi, 200)) * math.log(2) / 2
    # Both sides are divided by exp(r), so that it is the relative error that is fitted.
    powers = r[:, None] ** np.arange(2, 6) / np.exp(r)[:, None]
    wanted = 1 - (1 + r) / np.exp(r)
    fits = (np.linalg.lstsq(powers[:, :count], wanted)[0] for count in (2, 4))
    return next(p for p in fits if np.abs(powers[:, : len(p)] @ p - wanted).max() <= tolerance)
