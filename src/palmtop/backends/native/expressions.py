"""A size as a C expression."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from palmtop.graph import Dim, dims


class _Spelled(str):
    """A C expression that `dims.evaluate` can do its arithmetic on."""

    def __add__(self, other: object) -> _Spelled:
        return _Spelled(f"({self} + {other})")

    def __mul__(self, other: object) -> _Spelled:
        return _Spelled(f"({self} * {other})")

    __radd__, __rmul__ = __add__, __mul__


def c_expression(dim: Dim, symbols: list[str]) -> str:
    def call(name: str, left: object, right: object) -> _Spelled:
        return _Spelled(f"{name}({left}, {right})")

    sizes: Mapping[str, _Spelled] = {name: _Spelled(f"sizes[{i}]") for i, name in enumerate(symbols)}
    return str(dims.evaluate(dim, sizes, {name: partial(call, name) for name in dims.FUNCTIONS}))
