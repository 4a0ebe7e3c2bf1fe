"""Imports ONNX Runtime with its telemetry off, and opens its sessions."""

import os
from collections.abc import Sequence
from typing import Any

from palmtop.backends.external.common.engine import Engine

ENGINE = Engine("onnxruntime", "ONNX Runtime", "onnxruntime")
_LOG_FATAL_ONLY = 4  # Errors are raised as exceptions, so there is no need to log them too.


def import_onnxruntime() -> Any:
    ENGINE.require()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The library reads this once, as it is first imported.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller imported it first
    return onnxruntime


def session_options(threads: int) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _LOG_FATAL_ONLY
    return options


def open_session(model: str | bytes, options: Any, disabled_optimizers: Sequence[str] = ()) -> Any:
    """Load a model, given as a path or as its bytes, on the CPU provider alone."""
    return import_onnxruntime().InferenceSession(
        model,
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
        disabled_optimizers=list(disabled_optimizers),
    )
