"""Runs a model in OpenVINO's CPU plugin."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.backend import Span
from palmtop.backends.external.common import EngineExecutable
from palmtop.backends.external.openvino.library import ENGINE, import_openvino, latency_config
from palmtop.errors import InputError, SettingsError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

MODEL, WEIGHTS = "model", "weights"
_TRACED_WARMUP = 5  # Its counters hold the mean of all runs, the slow first one included.


class OpenVinoExecutable(EngineExecutable):
    """OpenVINO is up to 40% faster on fixed shapes. So it compiles for the first that it meets, and for any shape once
    it meets a second.
    """

    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        super().__init__(ENGINE, artifact)
        openvino = import_openvino()
        self._artifact, self._settings, self._core = artifact, settings, openvino.Core()
        self._names = [spec.name for spec in self._signature.inputs]
        self._request = self._traced = None
        self._fixed: dict[str, list[int]] | None = {}  # empty until the first run, and None once shapes have varied
        self._details = {"engine": f"{ENGINE.title} {openvino.__version__.partition('-')[0]}"}
        with ENGINE.loading():
            self._model = self._read()
            if not self._model.is_dynamic():
                self._fixed, self._request = None, self._compile()

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        self._require_32_bits(inputs)
        return list(self._ready_for(inputs).infer(self._feed(inputs), share_inputs=True).to_tuple())

    def _release(self) -> None:
        self._model = self._request = self._traced = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        from palmtop.backends.external.common.layers import LayerNames

        with self._turn(inputs):
            self._ready_for(inputs)
            runs = 1 if self._traced else _TRACED_WARMUP
            request = self._traced = self._traced or self._compile(PERF_COUNT=True)
            for _ in range(runs):
                request.infer(self._feed(inputs), share_inputs=True)
            steps = [step for step in request.profiling_info if step.status.name == "EXECUTED"]
        names, seconds = LayerNames(self._artifact), [step.real_time.total_seconds() for step in steps]
        timed = zip(steps, accumulate(seconds, initial=0.0), seconds, strict=False)
        return [Span(names.find(step.node_name, step.node_type), step.node_type, *times) for step, *times in timed]

    def _feed(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._names, inputs, strict=True))

    def _require_32_bits(self, inputs: Sequence[Array]) -> None:
        for name, array in self._feed(inputs).items():
            if array.dtype == np.int64 and (array != array.astype(np.int32)).any():
                raise InputError(
                    f"{name} holds a value that does not fit OpenVINO's 32-bit integers. Use the cpu backend."
                )

    def _ready_for(self, inputs: Sequence[Array]) -> Any:
        shapes = {name: list(array.shape) for name, array in self._feed(inputs).items()}
        if self._request is None or self._fixed not in (None, shapes):
            self._fixed = shapes if self._fixed == {} else None
            self._request = self._traced = None
            self._request = self._compile()
            self._details["shapes"] = "fixed at the first run" if self._fixed else "free"
        return self._request

    def _read(self) -> Any:
        manifest, sections = self._artifact
        if "path" in manifest:
            return self._core.read_model(manifest["path"])
        mapped = np.frombuffer(sections[WEIGHTS], np.uint8)
        # It only reads the weights, but will share nothing that NumPy calls read-only.
        weights = np.ctypeslib.as_array((ctypes.c_uint8 * mapped.size).from_address(mapped.ctypes.data))
        return self._core.read_model(bytes(sections[MODEL]), import_openvino().Tensor(weights, shared_memory=True))

    def _compile(self, **more: bool) -> Any:
        threads, model = self._settings.threads, self._model
        if self._fixed:
            model = model.clone()  # the weights are shared
            model.reshape(self._fixed)
        # Unless told, it quantises the activations that meet compressed weights, and leaves hyper-threads idle.
        config = latency_config(threads, self._settings.precision) | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        with ENGINE.loading():
            compiled = self._core.compile_model(model, "CPU", config | {"ENABLE_HYPER_THREADING": True} | more)
        if (given := compiled.get_property("INFERENCE_NUM_THREADS")) != threads:
            raise SettingsError(f"OpenVINO would use {given} threads here, not {threads}. Use --threads {given}.")
        return compiled.create_infer_request()
