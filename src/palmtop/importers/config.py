"""A model's JSON settings, such as `config.json`, with every value checked as it is read."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from palmtop.errors import ModelError, UnsupportedError
from palmtop.importers.files import read_json


class Config:
    """A JSON object of settings, with a typed getter for each kind of value.

    A key that is missing or null gives the default, which callers take from transformers or timm.
    """

    def __init__(self, path: Path, values: Mapping[str, Any] | None = None, prefix: str = "") -> None:
        self.path = path
        self._prefix = prefix
        values = read_json(path) if values is None else values
        self._values = {key: value for key, value in values.items() if value is not None}

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def has_section(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def has_list(self, key: str) -> bool:
        return isinstance(self._values.get(key), list)

    def section(self, key: str) -> Config:
        """The nested object under `key`, which is empty if the key is missing."""
        if key in self and not self.has_section(key):
            raise self.invalid(key, "an object")
        return Config(self.path, self._values.get(key, {}), f"{self._prefix}{key}.")

    def entries(self, key: str) -> Config:
        """Like `section`, but the value may also be a list. Its entries then have the keys "0", "1" and so on."""
        if not self.has_list(key):
            return self.section(key)
        entries = {str(index): entry for index, entry in enumerate(self._values[key])}
        return Config(self.path, entries, f"{self._prefix}{key}.")

    def flag(self, key: str, default: bool) -> bool:
        value = self._values.get(key, default)
        if not isinstance(value, bool):
            raise self.invalid(key, "true or false")
        return value

    def integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        value = self._values.get(key, default)
        if type(value) is not int or value < minimum:
            raise self.invalid(key, f"a whole number of at least {minimum}")
        return value

    def integers(self, key: str, default: int | Sequence[int], count: int | None = None) -> tuple[int, ...]:
        """A list of positive integers. A single number in the file stands for `count` equal ones."""
        values = self._as_tuple(key, default, count)
        if not values or not all(type(value) is int and value > 0 for value in values):
            raise self.invalid(key, f"{count or 'a list of'} whole numbers of at least 1")
        return values

    def number(self, key: str, default: float) -> float:
        value = self._values.get(key, default)
        if not _is_number(value):
            raise self.invalid(key, "a number of at least 0")
        return float(value)

    def numbers(self, key: str, default: float | Sequence[float], count: int) -> tuple[float, ...]:
        """A list of `count` numbers, none negative. A single number in the file stands for `count` equal ones."""
        values = self._as_tuple(key, default, count)
        if not values or not all(map(_is_number, values)):
            raise self.invalid(key, f"{count} numbers of at least 0")
        return values

    def string(self, key: str, default: str) -> str:
        value = self._values.get(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, "text")
        return value

    def strings(self, key: str) -> list[str]:
        value = self._values.get(key, [])
        if not isinstance(value, list | dict) or not all(isinstance(item, str) for item in value):
            raise self.invalid(key, "a list of names")
        return list(value)

    def choice(self, key: str, supported: Collection[str], default: str | None = None) -> str:
        value = self._values.get(key, default)
        if not isinstance(value, str):
            raise self.invalid(key, f"one of {', '.join(supported)}")
        if value not in supported:
            raise self.unsupported(key, f"It supports {', '.join(supported)}.")
        return value

    def refuse(self, *keys: str) -> None:
        """Raise if any of these options is on. Use it for options that change the result and are not implemented."""
        for key in keys:
            if self._values.get(key):
                raise self.unsupported(key)

    def invalid(self, key: str, expected: str) -> ModelError:
        found = json.dumps(self._values[key]) if key in self._values else "missing"
        return ModelError(f"In {self.path}, {self._prefix}{key} must be {expected}, but is {found}.")

    def unsupported(self, key: str, supported: str = "") -> UnsupportedError:
        value = json.dumps(self._values[key])
        problem = f"{self.path} sets {self._prefix}{key} to {value}, which palmtop does not implement."
        return UnsupportedError(" ".join(filter(None, (problem, supported, "An ONNX export of the model may work."))))

    def _as_tuple(self, key: str, default: object, count: int | None) -> tuple[Any, ...]:
        """The key's value as a tuple. It is empty if `count` is given and the value has another length."""
        value = self._values.get(key, default)
        values = tuple(value) if isinstance(value, list | tuple) else (value,) * (count or 0)
        return values if count in (None, len(values)) else ()


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf
