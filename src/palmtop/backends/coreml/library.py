"""Imports coremltools, and says which types a package has."""

from typing import Any

import numpy as np

from palmtop.backends.external.common.engine import Engine, quiet_logging

ENGINE = Engine("coreml", "Core ML", "coremltools")
PRECISIONS = ("fp32", "fp16", "int8", "int4")


def import_coremltools() -> Any:
    """Import it without the frameworks that it converts from, and without its warnings about needing a Mac."""
    with quiet_logging():
        return ENGINE.import_without("torch", "transformers", "tensorflow", "sklearn", "xgboost")


def outer_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type that a package takes or gives in place of this one."""
    return np.dtype(np.float32 if dtype.kind == "f" else np.int32)
