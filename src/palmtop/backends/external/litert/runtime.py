"""Runs a .tflite file in LiteRT's interpreter, which hands what it can to XNNPACK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.external.common import Engine, EngineExecutable
from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.backend import Span
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

ENGINE = Engine("litert", "LiteRT", "ai_edge_litert")


def open_interpreter(path: str, threads: int) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    interpreter.allocate_tensors()
    return interpreter


def invoke(interpreter: Any, slots: Sequence[int], inputs: Sequence[Array], results: Sequence[int]) -> list[Array]:
    for slot, array in zip(slots, inputs, strict=True):
        interpreter.set_tensor(slot, array)
    interpreter.invoke()
    return [interpreter.get_tensor(slot) for slot in results]


class LiteRtExecutable(EngineExecutable):
    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        from ai_edge_litert import __version__

        super().__init__(ENGINE, artifact)
        self._slots, self._results = artifact.manifest["slots"]
        self._sizes: Sequence[int] | None = []  # what a model of fixed shapes is always given
        self._details = {"engine": f"{ENGINE.title} {__version__}"}
        with ENGINE.loading():
            self._interpreter = open_interpreter(artifact.manifest["path"], settings.threads)

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        if sizes != self._sizes:
            self._sizes = None
            for slot, array in zip(self._slots, inputs, strict=True):
                self._interpreter.resize_tensor_input(slot, array.shape, strict=True)
            self._interpreter.allocate_tensors()
            self._sizes = sizes
        return invoke(self._interpreter, self._slots, inputs, self._results)

    def _release(self) -> None:
        self._interpreter = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        raise UnsupportedError("LiteRT's Python package has no profiler. Its benchmark_model program times each op.")
