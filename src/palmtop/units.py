"""Formats numbers for people to read, with three significant digits and a unit."""

import math
from collections.abc import Sequence

MISSING = "n/a"
_BYTE_UNITS = ("B", "KB", "MB", "GB", "TB")
_PREFIXES = ("", "K", "M", "G", "T", "P")


def number(value: float, like: float | None = None) -> str:
    """Format `value` with as many decimals as show `like` to three digits, so that related figures line up."""
    like = abs(like or value)
    decimals = max(0, 2 - math.floor(math.log10(float(f"{like:.3g}")))) if 0 < like < math.inf else 0
    return f"{value:.{min(decimals, 6)}f}"


def time_unit(ms: float) -> tuple[str, float]:
    """Return the unit that suits this time, and how many of that unit make a millisecond."""
    if ms >= 1000:
        return "s", 1e-3
    return ("ms", 1.0) if ms >= 1 else ("µs", 1e3)


def duration(ms: float | None, like: float | None = None) -> str:
    if ms is None:
        return MISSING
    like = abs(like or ms)
    unit, scale = time_unit(like)
    return f"{number(ms * scale, like * scale)} {unit}"


def size(num_bytes: float | None) -> str:
    """Format a number of bytes. A kilobyte is 1024 bytes."""
    return MISSING if num_bytes is None else _scaled(num_bytes, 1024, _BYTE_UNITS)


def megabytes(mb: float | None) -> str:
    """Format a memory figure. From 10 MB up it is in whole megabytes, never gigabytes, to match the budgets."""
    if mb is None:
        return MISSING
    return f"{mb:.0f} MB" if abs(mb) >= 10 else size(mb * 2**20)


def rate(value: float | None, unit: str) -> str:
    """Format a value with a decimal prefix: `rate(2.5e9, "OP/s")` is "2.50 GOP/s"."""
    return MISSING if value is None else _scaled(value, 1000, [prefix + unit for prefix in _PREFIXES]).rstrip()


def with_milli(value: float | None, unit: str) -> str:
    """Format joules or watts, as mJ or mW if the value is below 1."""
    if value is None:
        return MISSING
    return f"{number(value * 1000)} m{unit}" if 0 < abs(value) < 1 else f"{number(value)} {unit}"


def percent(fraction: float | None, signed: bool = False) -> str:
    if fraction is None:
        return MISSING
    if 0 < fraction < 0.0005 and not signed:
        return "<0.1%"
    sign = "+" if signed else ""
    decimals = 1 if 0 < abs(fraction) < 0.0995 else 0
    return f"{fraction:{sign}.{decimals}%}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def shape(sizes: Sequence[int | str]) -> str:
    return "x".join(map(str, sizes)) or "scalar"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = next((power for power in range(len(units)) if abs(value) < 999.5 * step**power), len(units) - 1)
    scaled = value / step**power
    return f"{scaled:.0f} {units[0]}" if power == 0 and scaled == round(scaled) else f"{number(scaled)} {units[power]}"
