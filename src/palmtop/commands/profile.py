"""The commands as functions. Keyword arguments carry the options' names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from palmtop.profiling.auto import Examples
from palmtop.profiling.input_files import GivenInputs, InputSource, read_inputs
from palmtop.profiling.options import AskedSizes, Options, parse_shapes
from palmtop.profiling.performance import profile_performance
from palmtop.profiling.report import Report
from palmtop.reports.files import ReportFile, check_format

if TYPE_CHECKING:
    from palmtop.importers import ModelSource


def profile(
    model: ModelSource = "bert-base",
    *,
    platform: str = Options.platform,
    backend: str = "cpu",
    device: str = Options.device,
    precision: str = "fp32",
    threads: int | None = None,
    batch_size: int | None = None,
    seq_length: int | None = None,
    shape: str | Sequence[str] | Mapping[str, Sequence[int]] | None = None,
    inputs: InputSource | None = None,
    iterations: int = Options.iterations,
    warmup: int = Options.warmup,
    mode: str = Options.mode,
    output: str | os.PathLike[str] | None = None,
    format: str | None = None,
    no_fuse: bool = False,
    no_optimize: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Measure a model's latency, memory and CPU use, and its agreement with fp32 if it runs in a lower precision.

    `model` is a Hugging Face name, a folder, an `.onnx` file or an `onnx.ModelProto`. `inputs` is a text file with one
    text a line, a folder of photographs, an `.npz`, or a list of dicts of arrays. `shape` is
    `{"image": (1, 3, 224, 224)}` or `"image=1x3x224x224"`. Only a download prints
    anything, and the report is saved only if `output` is given.
    """
    options = Options(platform=platform, device=device, mode=mode, iterations=iterations, warmup=warmup)
    asked = AskedSizes(batch_size, seq_length, parse_shapes(shape))
    if format is not None:
        check_format(format)
    file = None if output is None else ReportFile(output, format)
    if file:
        file.check_apart_from(model, "the model")
        file.check_apart_from(inputs, "the inputs")
    given, examples = _read_once(inputs, precision)
    settings = {
        "backend": backend,
        "precision": precision,
        "threads": threads,
        "no_fuse": no_fuse,
        "no_optimize": no_optimize,
    }
    report = profile_performance(model, settings, options, asked, given, examples, progress or (lambda message: None))
    if file:
        file.write(report)
    return report


def _read_once(inputs: InputSource | None, precision: str) -> tuple[GivenInputs | None, Examples | None]:
    """A pipe cannot be read twice, and /dev/stdin means something else in the process that compiles."""
    if precision != "auto":
        return None if inputs is None else read_inputs(inputs), None
    examples = Examples.of(inputs)
    given = examples.read()
    return given, examples._replace(read=partial(copy, given))
