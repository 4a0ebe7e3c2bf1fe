"""A checkpoint's `config.json`, with every value checked as it is read."""

import json
import math
from collections.abc import Collection
from pathlib import Path

from palmtop.errors import ModelError, UnsupportedError
from palmtop.importers.files import read_json


class Config:
    """A key that is missing or null has its default, which callers take from transformers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._values = {key: value for key, value in read_json(path).items() if value is not None}

    def integer(self, key: str, default: int, least: int = 1) -> int:
        value = self._values.get(key, default)
        if type(value) is not int or value < least:
            raise self.invalid(key, f"a whole number of at least {least}")
        return value

    def number(self, key: str, default: float) -> float:
        value = self._values.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise self.invalid(key, "a number of at least 0")
        return float(value)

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
        """For options that would change the result if they were on."""
        for key in keys:
            if self._values.get(key):
                raise self.unsupported(key)

    def invalid(self, key: str, expected: str) -> ModelError:
        found = json.dumps(self._values[key]) if key in self._values else "missing"
        return ModelError(f"In {self.path}, {key} must be {expected}, but is {found}.")

    def unsupported(self, key: str, supported: str = "") -> UnsupportedError:
        problem = f"{self.path} sets {key} to {json.dumps(self._values[key])}, which palmtop does not implement."
        return UnsupportedError(" ".join(filter(None, (problem, supported, "An ONNX export of the model may work."))))
