"""coremltools itself."""

from typing import Any

import numpy as np

from palmtop.backends.external.common.engine import Engine, quiet_logging

ENGINE = Engine("coreml", "Core ML", "coremltools")
PRECISIONS = ("fp32", "fp16", "int8", "int4")


def import_coremltools() -> Any:
    """It would import every framework that it converts from, and off a Mac warn of each part that needs one."""
    with quiet_logging():
        return ENGINE.import_without("torch", "transformers", "tensorflow", "sklearn", "xgboost")


def outer_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What a package takes or gives in its place."""
    return np.dtype(np.float32 if dtype.kind == "f" else np.int32)
