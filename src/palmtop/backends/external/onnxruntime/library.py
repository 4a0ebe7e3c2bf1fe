"""ONNX Runtime itself, with its telemetry off."""

import os
from collections.abc import Sequence
from typing import Any

from palmtop.backends.external.common import Engine

ENGINE = Engine("onnxruntime", "ONNX Runtime", "onnxruntime")
_FATAL_ONLY = 4  # errors are raised anyway


def import_onnxruntime() -> Any:
    ENGINE.require()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller imported it first
    return onnxruntime


def session_options(threads: int) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    return options


def open_session(model: str | bytes, options: Any, without: Sequence[str] = ()) -> Any:
    """`without` names optimisers to leave out."""
    return import_onnxruntime().InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False, disabled_optimizers=list(without)
    )
