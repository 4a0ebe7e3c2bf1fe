"""OpenVINO itself, without the converter that reports its use."""

from typing import Any

from palmtop.backends.external.common import Engine

ENGINE = Engine("openvino", "OpenVINO", "openvino")
HINTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def import_openvino() -> Any:
    """Importing it imports its converter if it can, and that sends a telemetry event. Nothing here needs it."""
    return ENGINE.import_without("openvino.tools.ovc")


def precisions() -> tuple[str, ...]:
    """Asked for one that the processor lacks, OpenVINO would silently run another."""
    capabilities = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return tuple(precision for precision in HINTS if precision.upper() in capabilities)


def latency_config(threads: int, precision: str) -> dict[str, Any]:
    """Left to itself, it picks bf16 wherever the processor has it."""
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": HINTS[precision],
    }
