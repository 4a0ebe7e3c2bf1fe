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
"""A tolerance far below the rounding error of bf16 or int8, for results that are about to be rounded to either."""

ROUNDER = 1.5 * 2**23
"""Adding this to a small float rounds it to an integer, and leaves that integer in the low bits."""

_FLOAT64 = np.dtype(np.float64)
_UINT64 = np.dtype(np.uint64)
_ONE_OVER_PI = (
    "517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E"  # hex digits of the fraction, enough for the largest float32
)
_LOG2_E = math.log2(math.e)
_LN2_HIGH = 0.693359375  # the leading bits of ln 2, whose product with an exponent is exact
_erf = np.vectorize(math.erf)


def polynomial(x: Value, coefficients: Sequence[Value] | Array) -> Value:
    """Evaluates a polynomial by Horner's rule. The constant coefficient comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    assert isinstance(total, Value)
    return total


def exp(x: Value, isa: Isa) -> Value:
    """Splits x into n * ln 2 + r, with n whole and r small, and returns 2**n times a polynomial in r."""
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
    near_zero = _odd_function((mantissa - 1) / (mantissa + 1), lambda s: 2 * np.arctanh(s), 0.172)
    whole = exponent.to(FLOAT32)
    finite = fma(whole, _LN2_HIGH, fma(whole, math.log(2) - _LN2_HIGH, near_zero))
    return select(x > 0, select(x < math.inf, finite, x), select(x.equals(0), -math.inf, math.nan))


def power(x: Value, y: Value, isa: Isa) -> Value:
    """x**y. It is computed in float64, to far below float32's rounding, so a result that float32 can hold is exact."""
    base = abs(x)
    exponent = select(base.equals(0) | base.equals(math.inf), y * math.inf, y)
    finite = _exp2_float64(exponent.to(_FLOAT64) * _log2_float64(base.to(_FLOAT64))).to(FLOAT32)
    magnitude = select(y.equals(0) | base.equals(1), 1, select(base.equals(base), finite, base))
    is_whole, is_even = (unary("floor", v).equals(v) for v in (y, y * 0.5))
    signed = select((x.bits(INT32) < 0) & is_whole & ~is_even, -magnitude, magnitude)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _log2_float64(x: Value) -> Value:
    """log2 of a positive float64, by the method of `log`. Zero and infinity give about -1024 and 1024."""
    one, lowest = (const(number, _FLOAT64).bits(_UINT64) for number in (1, math.sqrt(0.5)))
    biased = (x.bits(_UINT64) + (one - lowest)) >> 52
    mantissa = (x.bits(_UINT64) - (biased << 52) + one).bits(_FLOAT64)
    exponent = (biased | const(2**52, _FLOAT64).bits(_UINT64)).bits(_FLOAT64) - (2**52 + 1023)
    return exponent + _odd_function(
        (mantissa - 1) / (mantissa + 1), lambda s: 2 * _LOG2_E * np.arctanh(s), 0.172, 1e-10
    )


def _exp2_float64(x: Value) -> Value:
    """2**x of a float64, for results within the range of float32."""
    x = smaller(larger(x, -200), 200)
    rounder = 1.5 * 2**52 + 1023  # as `ROUNDER`, plus the exponent's bias
    rounded = x + rounder
    near_one = polynomial(x - (rounded - rounder), fit(np.exp2, -0.5, 0.5, 4e-9))
    return near_one * (rounded.bits(_UINT64) << 52).bits(_FLOAT64)


def tanh(x: Value, isa: Isa) -> Value:
    """-m / (m + 2) with m = exp(-2|x|) - 1, which is formed without subtracting, so small results stay accurate."""
    clamped = smaller(abs(x), 10)
    rounded = fma(clamped, -2 * _LOG2_E, ROUNDER + 127)
    rest = fma(rounded - (ROUNDER + 127), math.log(2) / 2, clamped)
    scale = (rounded.bits(INT32) << 23).bits(FLOAT32)
    coefficients = fit(lambda r: np.expm1(-2 * np.where(r, r, 1e-20)) / np.where(r, r, 1e-20), -0.175, 0.175, FINE)
    expm1 = fma(scale * rest, polynomial(rest, coefficients), scale - 1)
    magnitude = abs(expm1 / (expm1 + 2))
    return (magnitude.bits(INT32) | (x.bits(INT32) & -(2**31))).bits(FLOAT32)


def sin(x: Value, isa: Isa, phase: float = 0) -> Value:
    """sin(x + phase * pi). Half turns are counted in float64, where x times each 28 bits of 1 / pi is exact."""
    wide = x.to(_FLOAT64)
    half_turns = const(phase, _FLOAT64)
    for start in range(0, len(_ONE_OVER_PI), 7):
        part = wide * (int(_ONE_OVER_PI[start : start + 7], 16) / 16 ** (start + 7))
        half_turns += part - 2 * unary("roundeven", part * 0.5)
    whole = unary("roundeven", half_turns)
    angle = ((half_turns - whole) * math.pi).to(FLOAT32)
    is_peak = abs(angle) > math.pi / 2 - 2**-12  # where the sine rounds to 1, and its polynomial need not
    rest = select(is_peak, select(angle < 0, -1.0, 1.0), _odd_function(angle, np.sin, math.pi / 2))
    return select(unary("floor", whole * 0.5).equals(whole * 0.5), rest, -rest)


def erf(x: Value, isa: Isa) -> Value:
    log_erfc = fit(np.vectorize(lambda u: math.log(math.erfc(u + 2.5))), -1.5, 1.5, 2 * FINE)
    far = 1 - exp(polynomial(smaller(abs(x), 4) - 2.5, log_erfc), isa)
    return select(abs(x) < 1, _odd_function(x, _erf, 1), select(x < 0, -far, far))


def gelu(op: ops.Gelu, x: Value, isa: Isa, tolerance: float) -> Value:
    """max(x, 0) - |x| * tail(|x|), where the tail of the normal distribution is a piecewise polynomial.

    Each coefficient is a vector with a lane for each piece. Shuffles pick the lane, and do not compete with the
    multiplications for an execution port.
    """
    pieces = isa.lanes if isa.lookup else 1
    limit, coefficients = _gelu_tail(op, pieces, tolerance)
    clamped = smaller(abs(x), limit)
    if isa.lookup:
        origin = isa.lookup_origin or ROUNDER
        piece = fma(clamped, (pieces - 1) / limit * float(np.spacing(np.float32(origin))), origin).bits(INT32)
        tail = polynomial(clamped, [isa.lookup(const(row, FLOAT32), piece) for row in coefficients])
    else:
        tail = polynomial(clamped - limit / 2, coefficients[:, 0])
    return fma(-clamped, tail, larger(x, 0))


@cache
def _gelu_tail(op: ops.Gelu, pieces: int, tolerance: float) -> tuple[float, Array]:
    """Returns the |x| beyond which the tail is negligible, and the tail's coefficients as [power, piece].

    If there is only one piece, its variable is centred on the interval, for accuracy.
    """

    def tail(x: Array) -> Any:
        x = np.where(x, x, 1e-9)
        return op.evaluate({}, -x) / -x

    limit = next(float(x) for x in np.arange(2, 8, 0.125) if x * tail(x) < tolerance)
    if pieces == 1:
        return limit, fit(lambda u: tail(u + limit / 2), -limit / 2, limit / 2, tolerance)[:, None]
    width = limit / (pieces - 1)
    fits = [fit(tail, max(i - 0.5, 0) * width, (i + 0.5) * width, tolerance / max(i * width, 1)) for i in range(pieces)]
    return limit, np.stack([np.pad(piece, (0, max(map(len, fits)) - len(piece))) for piece in fits], axis=1)


def _odd_function(x: Value, function: Callable[[Any], Any], limit: float, tolerance: float = FINE / 2) -> Value:
    """An odd function for |x| <= `limit`, as x times a polynomial in x * x, which keeps small results accurate."""
    return x * polynomial(x * x, fit(lambda s: function(np.sqrt(s)) / np.sqrt(s), 1e-12, limit**2, tolerance))


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).bits(FLOAT32)
