"""Transcendental functions on float32 vectors, with no library calls. Polynomials are fitted while generating."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from palmtop.backends.cpu.isa import Isa
from palmtop.backends.cpu.lang import FLOAT32, INT32, Value, const, fma, larger, select, smaller, unary
from palmtop.backends.lowering.polynomials import FINE, fit
from palmtop.graph import Array, ops

COARSE = 1.5e-4
"""An error far below the rounding of bf16 or int8, for results on their way into either."""

ROUNDER = 1.5 * 2**23
"""Adding this to a small float rounds it to an integer, and leaves that integer in the low bits."""

_FLOAT64 = np.dtype(np.float64)
_UINT64 = np.dtype(np.uint64)
_ONE_OVER_PI = "517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E"  # hexadecimal places, enough for the largest float32
_LOG2_E = math.log2(math.e)
_LN2_HIGH = 0.693359375  # the leading bits of ln 2, whose product with an exponent is exact
_erf = np.vectorize(math.erf)


def polynomial(x: Value, coefficients: Sequence[Value] | Array) -> Value:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    assert isinstance(total, Value)
    return total


def exp(x: Value, isa: Isa) -> Value:
    x = smaller(larger(x, -104), 89)
    rounded = fma(x, _LOG2_E, ROUNDER)
    whole = rounded - ROUNDER
    rest = fma(whole, _LN2_HIGH - math.log(2), fma(whole, -_LN2_HIGH, x))
    near_one = polynomial(rest, fit(np.exp, -0.35, 0.35, FINE / 4))
    if isa.split_exp2:
        return isa.split_exp2(whole, lambda _: near_one)
    exponent = rounded.bits(INT32) - const(ROUNDER, FLOAT32).bits(INT32)
    half = exponent >> 1  # in two factors, since 2**128 alone is not a float
    return near_one * _power_of_two(half) * _power_of_two(exponent - half)


def exp_of_negative(x: Value, isa: Isa, tolerance: float) -> Value:
    """A shorter `exp` for x <= 0, as in a softmax. It is exactly zero below -88."""
    if isa.split_exp2:
        return isa.split_exp2(x * _LOG2_E, lambda fraction: polynomial(fraction, fit(np.exp2, 0, 1, 1.5 * tolerance)))
    x = larger(x, -88)
    rounded = fma(x, _LOG2_E, ROUNDER + 127)
    rest = fma(x, _LOG2_E, (ROUNDER + 127) - rounded)
    return polynomial(rest, fit(np.exp2, -0.5, 0.5, tolerance)) * (rounded.bits(INT32) << 23).bits(FLOAT32)


def log(x: Value, isa: Isa) -> Value:
    """Splits x into 2**exponent * m with m near 1, where log m = 2 atanh((m - 1) / (m + 1))."""
    exponent = (x.bits(INT32) - const(math.sqrt(0.5), FLOAT32).bits(INT32)) >> 23
    mantissa = (x.bits(INT32) - (exponent << 23)).bits(FLOAT32)
    near_zero = _odd((mantissa - 1) / (mantissa + 1), lambda s: 2 * np.arctanh(s), 0.172)
    whole = exponent.to(FLOAT32)
    finite = fma(whole, _LN2_HIGH, fma(whole, math.log(2) - _LN2_HIGH, near_zero))
    return select(x > 0, select(x < math.inf, finite, x), select(x.equals(0), -math.inf, math.nan))


def power(x: Value, y: Value, isa: Isa) -> Value:
    """Worked out in float64 to far below float32's rounding, so a result that float32 can hold is exact."""
    base = abs(x)
    exponent = select(base.equals(0) | base.equals(math.inf), y * math.inf, y)
    finite = _wide_exp2(exponent.to(_FLOAT64) * _wide_log2(base.to(_FLOAT64))).to(FLOAT32)
    magnitude = select(y.equals(0) | base.equals(1), 1, select(base.equals(base), finite, base))
    whole, even = (unary("floor", v).equals(v) for v in (y, y * 0.5))
    signed = select((x.bits(INT32) < 0) & whole & ~even, -magnitude, magnitude)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)


def _wide_log2(x: Value) -> Value:
    """As `log`, for a positive float64. Zero and infinity give about -1024 and 1024."""
    one, lowest = (const(number, _FLOAT64).bits(_UINT64) for number in (1, math.sqrt(0.5)))
    biased = (x.bits(_UINT64) + (one - lowest)) >> 52
    mantissa = (x.bits(_UINT64) - (biased << 52) + one).bits(_FLOAT64)
    exponent = (biased | const(2**52, _FLOAT64).bits(_UINT64)).bits(_FLOAT64) - (2**52 + 1023)
    return exponent + _odd((mantissa - 1) / (mantissa + 1), lambda s: 2 * _LOG2_E * np.arctanh(s), 0.172, 1e-10)


def _wide_exp2(x: Value) -> Value:
    """Of a float64, over the range of float32."""
    x, rounder = smaller(larger(x, -200), 200), 1.5 * 2**52 + 1023
    rounded = x + rounder
    near_one = polynomial(x - (rounded - rounder), fit(np.exp2, -0.5, 0.5, 4e-9))
    return near_one * (rounded.bits(_UINT64) << 52).bits(_FLOAT64)


def tanh(x: Value, isa: Isa) -> Value:
    """-m / (m + 2) with m = exp(-2|x|) - 1, which is formed without subtracting, so small results stay accurate."""
    distance = smaller(abs(x), 10)
    rounded = fma(distance, -2 * _LOG2_E, ROUNDER + 127)
    rest = fma(rounded - (ROUNDER + 127), math.log(2) / 2, distance)
    scale = (rounded.bits(INT32) << 23).bits(FLOAT32)
    slope = fit(lambda r: np.expm1(-2 * np.where(r, r, 1e-20)) / np.where(r, r, 1e-20), -0.175, 0.175, FINE)
    less_one = fma(scale * rest, polynomial(rest, slope), scale - 1)
    magnitude = abs(less_one / (less_one + 2))
    return (magnitude.bits(INT32) | (x.bits(INT32) & -(2**31))).bits(FLOAT32)


def sin(x: Value, isa: Isa, phase: float = 0) -> Value:
    """sin(x + phase * pi). Half turns are counted in float64, where x times each 28 bits of 1 / pi is exact."""
    wide, half_turns = x.to(_FLOAT64), const(phase, _FLOAT64)
    for start in range(0, len(_ONE_OVER_PI), 7):
        part = wide * (int(_ONE_OVER_PI[start : start + 7], 16) / 16 ** (start + 7))
        half_turns += part - 2 * unary("roundeven", part * 0.5)
    whole = unary("roundeven", half_turns)
    angle = ((half_turns - whole) * math.pi).to(FLOAT32)
    is_peak = abs(angle) > math.pi / 2 - 2**-12  # where the sine rounds to 1, and its polynomial need not
    rest = select(is_peak, select(angle < 0, -1.0, 1.0), _odd(angle, np.sin, math.pi / 2))
    return select(unary("floor", whole * 0.5).equals(whole * 0.5), rest, -rest)


def erf(x: Value, isa: Isa) -> Value:
    log_of_rest = fit(np.vectorize(lambda u: math.log(math.erfc(u + 2.5))), -1.5, 1.5, 2 * FINE)
    far = 1 - exp(polynomial(smaller(abs(x), 4) - 2.5, log_of_rest), isa)
    return select(abs(x) < 1, _odd(x, _erf, 1), select(x < 0, -far, far))


def gelu(op: ops.Gelu, x: Value, isa: Isa, tolerance: float) -> Value:
    """max(x, 0) - |x| * tail(|x|), where the tail of the distribution is a polynomial on each of a few pieces.

    Registers hold the pieces' coefficients, and shuffles, which do not compete with multiplications, pick them.
    """
    pieces = isa.lanes if isa.lookup else 1
    reach, coefficients = _gelu_tail(op, pieces, tolerance)
    distance = smaller(abs(x), reach)
    if isa.lookup:
        origin = isa.lookup_origin or ROUNDER
        piece = fma(distance, (pieces - 1) / reach * float(np.spacing(np.float32(origin))), origin).bits(INT32)
        tail = polynomial(distance, [isa.lookup(const(row, FLOAT32), piece) for row in coefficients])
    else:
        tail = polynomial(distance - reach / 2, coefficients[:, 0])
    return fma(-distance, tail, larger(x, 0))


@cache
def _gelu_tail(op: ops.Gelu, pieces: int, tolerance: float) -> tuple[float, Array]:
    """How far the tail matters, and its coefficients as [power, piece]. A lone piece is centred, for accuracy."""

    def tail(x: Array) -> Any:
        x = np.where(x, x, 1e-9)
        return op.evaluate({}, -x) / -x

    reach = next(float(x) for x in np.arange(2, 8, 0.125) if x * tail(x) < tolerance)
    if pieces == 1:
        return reach, fit(lambda u: tail(u + reach / 2), -reach / 2, reach / 2, tolerance)[:, None]
    width = reach / (pieces - 1)
    fits = [fit(tail, max(i - 0.5, 0) * width, (i + 0.5) * width, tolerance / max(i * width, 1)) for i in range(pieces)]
    return reach, np.stack([np.pad(piece, (0, max(map(len, fits)) - len(piece))) for piece in fits], axis=1)


def _odd(x: Value, function: Callable[[Any], Any], reach: float, tolerance: float = FINE / 2) -> Value:
    """An odd function near zero, as x times a polynomial in x squared, which keeps small results accurate."""
    return x * polynomial(x * x, fit(lambda s: function(np.sqrt(s)) / np.sqrt(s), 1e-12, reach**2, tolerance))


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).bits(FLOAT32)
