"""coremltools itself."""

from typing import Any

from palmtop.backends.engines import Engine, quiet_logging

ENGINE = Engine("coreml", "Core ML", "coremltools")
PRECISIONS = ("fp32", "fp16", "int8", "int4")


def import_coremltools() -> Any:
    """It would import every framework that it converts from, and off a Mac warn of each part that needs one."""
    with quiet_logging():
        return ENGINE.import_without("torch", "transformers", "tensorflow", "sklearn", "xgboost")
