"""Runs a compiled Core ML model on a Mac."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from palmtop.backends.coreml.library import ENGINE, import_coremltools, outer_type
from palmtop.backends.external.common.executable import EngineExecutable
from palmtop.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from palmtop.backends.backend import Span
    from palmtop.backends.cache import Artifact
    from palmtop.backends.settings import Settings
    from palmtop.graph import Array

COMPUTE_UNITS = {None: "ALL", "cpu": "CPU_ONLY", "gpu": "CPU_AND_GPU", "npu": "CPU_AND_NE"}
_DEVICES = {"MLCPUComputeDevice": "cpu", "MLGPUComputeDevice": "gpu", "MLNeuralEngineComputeDevice": "npu"}


class CoreMlExecutable(EngineExecutable):
    def __init__(self, artifact: Artifact, settings: Settings) -> None:
        super().__init__(ENGINE, artifact)
        self._inputs = artifact.manifest["inputs"]
        self._outputs = artifact.manifest["outputs"]
        self._ranges = artifact.manifest["ranges"]
        self._folder = TemporaryDirectory(prefix="palmtop-")  # Core ML loads only from a folder
        compiled = Path(self._folder.name, "model.mlmodelc")
        for name, data in artifact.sections.items():
            (compiled / name).parent.mkdir(parents=True, exist_ok=True)
            (compiled / name).write_bytes(data)
        with ENGINE.loading():
            self._model = import_coremltools().models.CompiledMLModel(str(compiled), _compute_units(settings))

    def _run(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        for (name, low, high), size in zip(self._ranges, sizes, strict=True):
            if not low <= size <= high:
                raise InputError(
                    f"The inputs have a {name} of {size}, but this Core ML model takes {low} to {high}. "
                    f"Core ML takes no empty input, and --option {name}=LEAST..MOST sets another range."
                )
        results = self._model.predict({name: _feature(name, x) for name, x in zip(self._inputs, inputs, strict=True)})
        outputs = ((np.array(results[name], dtype), rank) for name, dtype, rank in self._outputs)
        return [array if rank else array.reshape(()) for array, rank in outputs]

    def _release(self) -> None:
        self._model = None
        self._folder.cleanup()

    def trace(self, inputs: Sequence[Array], sizes: Sequence[int]) -> list[Span]:
        raise UnsupportedError("Core ML has no timers that a program can read. Xcode's Instruments shows its layers.")


def planned_devices(compiled: str, settings: Settings) -> dict[str, str]:
    """Count the ops that Core ML plans to run on each device.

    No choice of compute units rules out the CPU, so it is an error if the accelerator that was asked for gets none.
    """
    plan = import_coremltools().models.compute_plan.MLComputePlan.load_from_path(compiled, _compute_units(settings))
    operations = plan.model_structure.program.functions["main"].block.operations
    usages = filter(None, map(plan.get_compute_device_usage_for_mlprogram_operation, operations))
    counts = Counter(_DEVICES[type(usage.preferred_compute_device).__name__] for usage in usages)
    if settings.accelerator in ("gpu", "npu") and not counts[settings.accelerator]:
        raise UnsupportedError(
            f"Core ML would run none of this model on the {settings.accelerator}. "
            "Fix its sizes, as in --option batch=1, or use --accelerator cpu."
        )
    return {"planned_ops": ", ".join(f"{count} on the {device}" for device, count in counts.most_common())}


def _compute_units(settings: Settings) -> Any:
    return import_coremltools().ComputeUnit[COMPUTE_UNITS[settings.accelerator]]


def _feature(name: str, array: Array) -> Array:
    """Convert an input to the type and the rank that the package takes."""
    feature = np.atleast_1d(array.astype(outer_type(array.dtype), copy=False))
    if array.dtype.kind != "f" and (feature != array).any():
        raise InputError(f"{name} holds a value that does not fit Core ML's 32-bit integers.")
    return feature
