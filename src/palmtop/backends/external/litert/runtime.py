"""Runs a .tflite file in LiteRT's interpreter, which hands what it can to XNNPACK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from palmtop.backends.external.common.engine import Engine
from palmtop.backends.external.common.executable import EngineExecutable
from palmtop.errors import UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.backend import Span
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

ENGINE = Engine("litert", "LiteRT", "ai_edge_litert")


class LiteRtExecutable(EngineExecutable):
    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        from ai_edge_litert import __version__
        from ai_edge_litert.interpreter import Interpreter

        super().__init__(ENGINE, artifact)
        self._input_tensors: list[int] = artifact.manifest["input_tensors"]
        self._output_tensors: list[int] = artifact.manifest["output_tensors"]
        # The sizes that the tensors are allocated for. A model with fixed shapes has none, so it is never resized.
        self._sizes: Sequence[int] | None = []
        self._details = {"engine": f"{ENGINE.title} {__version__}"}
        with ENGINE.loading():
            self._interpreter: Any = Interpreter(artifact.manifest["path"], num_threads=settings.threads)
            self._interpreter.allocate_tensors()

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        interpreter = self._interpreter
        if sizes != self._sizes:
            self._sizes = None  # If resizing fails, the next run must resize again, whatever its sizes.
            for index, array in zip(self._input_tensors, inputs, strict=True):
                interpreter.resize_tensor_input(index, array.shape, strict=True)
            interpreter.allocate_tensors()
            self._sizes = sizes
        for index, array in zip(self._input_tensors, inputs, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in self._output_tensors]

    def _release(self) -> None:
        self._interpreter = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        raise UnsupportedError("LiteRT's Python package has no profiler. Its benchmark_model program times each op.")
