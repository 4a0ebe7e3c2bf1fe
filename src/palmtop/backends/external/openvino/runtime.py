"""Runs a model in OpenVINO's CPU plugin."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.backend import Span
from palmtop.backends.external.common.executable import EngineExecutable
from palmtop.backends.external.openvino.library import ENGINE, import_openvino, latency_config
from palmtop.errors import InputError, SettingsError

if TYPE_CHECKING:
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

MODEL, WEIGHTS = "model", "weights"  # the sections of a build
_TRACE_WARMUP_RUNS = 5  # OpenVINO's counters hold the mean of all runs, the slow first one included.


class OpenVinoExecutable(EngineExecutable):
    """Compiles for the shapes of the first run, and compiles again for dynamic shapes if a later run has others.

    OpenVINO is up to 40% faster on fixed shapes.
    """

    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        super().__init__(ENGINE, artifact)
        openvino = import_openvino()
        self._artifact = artifact
        self._settings = settings
        self._core = openvino.Core()
        self._input_names = [spec.name for spec in self._signature.inputs]
        self._request = self._traced_request = (
            None  # OpenVINO's infer requests, without and with its performance counters
        )
        # The input shapes to compile for: empty until the first run, and None if the model's own are to be used.
        self._fixed_shapes: dict[str, list[int]] | None = {}
        self._details = {"engine": f"{ENGINE.title} {openvino.__version__.partition('-')[0]}"}
        with ENGINE.loading():
            self._model = self._read()
            if not self._model.is_dynamic():
                self._fixed_shapes = None
                self._request = self._compile()

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        self._require_32_bits(inputs)
        return list(self._request_for(inputs).infer(self._feed(inputs), share_inputs=True).to_tuple())

    def _release(self) -> None:
        self._model = self._request = self._traced_request = None

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        from palmtop.backends.external.common.layer_names import LayerNames

        with self._guarded(inputs):
            self._request_for(inputs)
            runs = 1 if self._traced_request else _TRACE_WARMUP_RUNS
            request = self._traced_request = self._traced_request or self._compile(PERF_COUNT=True)
            for _ in range(runs):
                request.infer(self._feed(inputs), share_inputs=True)
            steps = [step for step in request.profiling_info if step.status.name == "EXECUTED"]
        names = LayerNames(self._artifact)
        spans = []
        start = 0.0  # The counters give no start times, so the steps are laid end to end.
        for step in steps:
            seconds = step.real_time.total_seconds()
            spans.append(Span(names.find(step.node_name, step.node_type), step.node_type, start, seconds))
            start += seconds
        return spans

    def _feed(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return dict(zip(self._input_names, inputs, strict=True))

    def _require_32_bits(self, inputs: Sequence[Array]) -> None:
        for name, array in self._feed(inputs).items():
            if array.dtype == np.int64 and (array != array.astype(np.int32)).any():
                raise InputError(
                    f"{name} holds a value that does not fit OpenVINO's 32-bit integers. Use the cpu backend."
                )

    def _request_for(self, inputs: Sequence[Array]) -> Any:
        """An infer request that takes inputs of these shapes, compiled now if need be."""
        shapes = {name: list(array.shape) for name, array in self._feed(inputs).items()}
        if self._request is None or self._fixed_shapes not in (None, shapes):
            self._fixed_shapes = shapes if self._fixed_shapes == {} else None
            self._request = self._traced_request = None  # This frees the old ones before the new one takes its memory.
            self._request = self._compile()
            self._details["shapes"] = "fixed at the first run" if self._fixed_shapes else "free"
        return self._request

    def _read(self) -> Any:
        manifest, sections = self._artifact
        if "path" in manifest:
            return self._core.read_model(manifest["path"])
        mapped = np.frombuffer(sections[WEIGHTS], np.uint8)
        # OpenVINO only reads the weights, but will not share a read-only array. Going through ctypes drops that flag.
        weights = np.ctypeslib.as_array((ctypes.c_uint8 * mapped.size).from_address(mapped.ctypes.data))
        return self._core.read_model(bytes(sections[MODEL]), import_openvino().Tensor(weights, shared_memory=True))

    def _compile(self, **extra_config: bool) -> Any:
        threads = self._settings.threads
        model = self._model
        if self._fixed_shapes:
            model = model.clone()  # A clone shares the weights.
            model.reshape(self._fixed_shapes)
        config = latency_config(threads, self._settings.precision) | {
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # or it would quantise the activations that meet compressed weights
            "ENABLE_HYPER_THREADING": True,  # or it would leave hyper-threads idle
            **extra_config,
        }
        with ENGINE.loading():
            compiled = self._core.compile_model(model, "CPU", config)
        given = compiled.get_property("INFERENCE_NUM_THREADS")
        if given != threads:
            raise SettingsError(f"OpenVINO would use {given} threads here, not {threads}. Use --threads {given}.")
        return compiled.create_infer_request()
