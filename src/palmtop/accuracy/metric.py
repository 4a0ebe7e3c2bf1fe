"""`--metric`: the user's own measure of agreement."""

from __future__ import annotations

import inspect
import os
import pkgutil
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import cloudpickle

from palmtop.accuracy.agreement import GATE_MEAN, GATE_WORST
from palmtop.errors import SettingsError

if TYPE_CHECKING:
    from palmtop.accuracy.gate import Tensors

MetricSource: TypeAlias = str | Callable[[Any, Any], Any]

_USAGE = "A metric takes one input's outputs and their references, as dicts of arrays, and returns a bool or a number"


class Metric:
    """A `Measure` made of a function, or of its `MODULE:FUNCTION`. It can be sent to another process."""

    limits = GATE_MEAN, GATE_WORST

    def __init__(self, source: MetricSource) -> None:
        self._source = source
        self._function = _import(source) if isinstance(source, str) else source
        if not callable(self._function):
            raise SettingsError(f"--metric must be a function or its MODULE:FUNCTION, and {source!r} is neither.")
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        self.file = getattr(inspect.getmodule(self._function), "__file__", None)
        self.key = (
            uuid.uuid4().hex
        )  # Nothing tells when a function's meaning changes, so no later call shares a choice.

    def scores(self, outputs: Sequence[Tensors], references: Sequence[Tensors]) -> list[float]:
        return [self._score(output, reference) for output, reference in zip(outputs, references, strict=True)]

    def _score(self, output: Tensors, reference: Tensors) -> float:
        import numpy as np

        # Copies, since the same references judge other settings later.
        arguments = [{name: np.array(array) for name, array in side.items()} for side in (output, reference)]
        try:
            result = self._function(*arguments)
        except Exception as error:
            raise SettingsError(f"The metric {self.name} raised {error!r}. {_USAGE}.") from error
        value = np.asarray(result)
        if value.size != 1 or value.dtype.kind not in "biuf" or value.item() > 1 + 1e-4:
            raise SettingsError(f"The metric {self.name} returned {result!r:.60}. {_USAGE}, which is 1 at best.")
        return float(value.item())

    def __getstate__(self) -> tuple[bytes, str]:
        try:
            return cloudpickle.dumps(self._source), self.key
        except Exception as error:
            raise SettingsError(
                f"The metric {self.name} cannot be sent to the process that compiles ({error}). "
                "Put it in a module, and name it as MODULE:FUNCTION."
            ) from error

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        Metric.__init__(self, cloudpickle.loads(state[0]))
        self.key = state[1]


def _import(name: str) -> Any:
    """From the current folder, or else from the installed packages."""
    if ":" not in name:
        raise SettingsError(f"--metric takes MODULE:FUNCTION, such as checks:same_boxes for checks.py, not {name!r}.")
    sys.path.insert(0, folder := os.getcwd())  # noqa: PTH109  # sys.path holds strings
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":").replace(os.sep, "."))
    except Exception as error:
        raise SettingsError(
            f"--metric {name} cannot be imported: {error}. Name a function of a module in this folder or installed."
        ) from error
    finally:
        sys.path.remove(folder)
