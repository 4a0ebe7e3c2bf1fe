"""A softmax's exponentials for cores that run in order, written instruction by instruction.

No multiply-add here adds to a constant, as Horner's rule would: Arm's overwrites its addend, which costs a copy.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from palmtop.backends.cpu.codegen.vector_math import ROUNDER
from palmtop.backends.cpu.lang import FLOAT32, INT32, Index, Value, Var, const, fma, larger, loop, pinned, tree_reduce
from palmtop.graph import Array

_LOG2_E = math.log2(math.e)
_VANISHES = -88  # the result is exactly zero from here down
_ROUNDER = ROUNDER + 127  # and the exponent's bias


class _Slot(NamedTuple):
    """What one of the vectors in flight hands on to the next in its place."""

    exponent: Var
    halvings: Var  # the exponent in base two
    result: Var


def pipelined_exp(
    count: Value, together: int, load: Callable[[Index], Value], top: Value, total: Var, tolerance: float
) -> Iterator[tuple[Value, int, Value]]:
    """A loop that gives exp(load(first + i) - top), after `first` and `i`, for groups of `together` vectors.

    A group's last stages also load the next, even beyond `count`, and its first stages add the one before to `total`.
    Two groups make a round, so that their registers can take turns, and `count` is a multiple of that.
    """
    exponents = [larger(load(i) - top, _VANISHES) for i in range(together)]
    slots = [_Slot(Var(x), Var(pinned(x * _LOG2_E)), Var(const(0, FLOAT32, x.lanes))) for x in exponents]
    for start in loop(0, count, 2 * together):
        for first in start, start + together:
            vectors = [_stages(x, partial(load, first + together + i), top, tolerance) for i, x in enumerate(slots)]
            for stage, _ in enumerate(zip(*vectors, strict=True)):
                if stage < together:
                    total.value = pinned(pinned(total.value) + slots[stage].result.value)
            for i, (exponent, halvings, result) in enumerate(slots):
                exponent.value = pinned(exponent.value)
                halvings.value = pinned(exponent.value * _LOG2_E)
                yield first, i, result.value
    total.value += tree_reduce(Value.__add__, [slot.result.value for slot in slots])


def _stages(slot: _Slot, load: Callable[[], Value], top: Value, tolerance: float) -> Iterator[None]:
    """Each has one instruction that needs a cycle to itself, beside any multiply-adds. Then other vectors get a turn.

    Pins on an operand and on the result keep an instruction in its place.
    """
    square_term, cube_term, *higher = _coefficients(tolerance)
    rounded = pinned(pinned(slot.halvings.value) + _ROUNDER)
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
        following = load()
        yield
        rest = pinned(fma(pinned(square), high, rest))
    else:
        rest = pinned(fma(pinned(cube), cube_term, rest))
        following = load()
        yield
    following = pinned(pinned(following) - top)
    yield
    slot.result.value = pinned(fma(scale, pinned(rest), scale))
    slot.exponent.value = pinned(larger(pinned(following), _VANISHES))
    yield


@cache
def _coefficients(tolerance: float) -> Array:
    """Two or four of p, where exp(r) = 1 + r + r * r * p(r) within half of ln 2 from zero."""
    r = np.cos(np.linspace(0, np.pi, 200)) * math.log(2) / 2
    powers, wanted = r[:, None] ** np.arange(2, 6) / np.exp(r)[:, None], 1 - (1 + r) / np.exp(r)
    fits = (np.linalg.lstsq(powers[:, :count], wanted)[0] for count in (2, 4))
    return next(p for p in fits if np.abs(powers[:, : len(p)] @ p - wanted).max() <= tolerance)
