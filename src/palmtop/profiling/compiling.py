"""`palmtop.compile`. It lies above the backends because `auto` needs real inputs and the gate."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from palmtop import backends
from palmtop.backends.settings import check_settings

if TYPE_CHECKING:
    from palmtop.importers import ModelSource
    from palmtop.profiling.auto import Examples
    from palmtop.profiling.input_files import InputSource


def compile(
    model: ModelSource = "bert-base",
    *,
    backend: str = "cpu",
    precision: str = "fp32",
    inputs: InputSource | Examples | None = None,
    threads: int | None = None,
    no_fuse: bool = False,
    no_optimize: bool = False,
    progress: Callable[[str], None] | None = None,
) -> backends.Model:
    """Compile a Hugging Face name, a model folder, an `.onnx` file or an `onnx.ModelProto`.

    The result is cached on disk, so a second call neither reads the model nor compiles. `threads` defaults to the
    fast cores that this process may use. `progress` is told as each slow stage begins.

    `precision="auto"` finds the fastest mix of precisions that stays accurate on `inputs`, and describes it in the
    model's `choice`. They are a text file with one text a line, a folder of photographs, an `.npz`, or a list of dicts
    of arrays. No other precision reads them.
    """
    settings, chooser = check_settings(backend, precision, threads, no_fuse, no_optimize), None
    if precision == "auto":
        from palmtop.profiling.auto import AutoPrecision, Examples

        chooser = AutoPrecision(model, inputs if isinstance(inputs, Examples) else Examples.of(inputs))
    return backends.compile_model(model, settings, progress or (lambda stage: None), chooser)
