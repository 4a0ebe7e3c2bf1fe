"""Imports OpenVINO with its telemetry off, and configures its CPU plugin."""

from typing import Any

from palmtop.backends.external.common.engine import Engine

ENGINE = Engine("openvino", "OpenVINO", "openvino")
_PRECISION_HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def import_openvino() -> Any:
    """Import OpenVINO without its model converter, which is not needed and sends a telemetry event when imported."""
    return ENGINE.import_without("openvino.tools.ovc")


def precisions() -> tuple[str, ...]:
    """The precisions that this processor has. If asked for any other, OpenVINO would silently substitute one."""
    capabilities = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return tuple(precision for precision in _PRECISION_HINTS if precision.upper() in capabilities)


def latency_config(threads: int, precision: str) -> dict[str, Any]:
    """The settings for the lowest latency. They name the precision, or OpenVINO would pick bf16 wherever it can."""
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": _PRECISION_HINTS[precision],
    }
