"""Performance mode: compile, time and check a model, each in a fresh process."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from palmtop import importers
from palmtop.errors import ModelError, SettingsError
from palmtop.importers.paths import printable
from palmtop.machines.process import Progress, call_in_fresh_process
from palmtop.profiling import compiling, measure
from palmtop.profiling.agreement import Agreement, measure_agreement
from palmtop.profiling.auto import Examples
from palmtop.profiling.input_files import GivenInputs
from palmtop.profiling.options import AskedSizes, Options
from palmtop.profiling.report import Report
from palmtop.profiling.sizes import TOO_LARGE, Interface
from palmtop.profiling.summary import summarize
from palmtop.profiling.workload import Workload, make_workload, spread

if TYPE_CHECKING:
    from palmtop.importers import ModelSource

REFERENCE_PRECISION = "fp32"


def profile_performance(
    model: ModelSource,
    settings: Mapping[str, Any],
    options: Options,
    asked: AskedSizes,
    given: GivenInputs | None,
    examples: Examples | None,
    progress: Progress,
) -> Report:
    """`settings` are keyword arguments of `palmtop.compile`. `examples` are the given inputs, if it is to read them."""
    with _outside_this_process(model) as (name, source), examples.on_disk() if examples else nullcontext() as inputs:
        load = partial(compiling.compile, source, inputs=inputs, **settings)
        progress(f"Loading {name}")
        compiled = call_in_fresh_process(partial(measure.prepare, load), progress)

        interface = Interface(compiled.inputs, compiled.limits)
        loaders = partial(importers.load_tokenizer, source), partial(importers.load_preprocessing, source)
        try:
            workload = make_workload(interface, asked, given, *loaders)
        except MemoryError:
            raise SettingsError(TOO_LARGE) from None
        workload = replace(workload, timed=spread(workload.timed, options.iterations))

        progress(f"Timing {options.iterations} runs, after {options.warmup} to warm up")
        time_runs = partial(
            measure.time_runs,
            load,
            workload.timed,
            warmup=options.warmup,
            iterations=options.iterations,
            process_start=time.perf_counter(),
        )
        timings = call_in_fresh_process(time_runs, progress)

        is_reference = timings.settings.precision == REFERENCE_PRECISION or (timings.choice and timings.choice.reason)
        agreement = None if is_reference else _check_agreement(load, workload, progress)
    return summarize(name, options, compiled, workload, timings, agreement)


def _check_agreement(load: measure.Loader, workload: Workload, progress: Progress) -> Agreement:
    progress(f"Measuring agreement with {REFERENCE_PRECISION}")
    outputs, references = (
        call_in_fresh_process(partial(measure.collect_outputs, loader, workload.checked), progress)
        for loader in (load, partial(load, precision=REFERENCE_PRECISION))
    )
    return measure_agreement(workload.checked, outputs, references, workload.real)


@contextmanager
def _outside_this_process(model: ModelSource) -> Iterator[tuple[str, str]]:
    """The model's name, and where another process finds it. A proto is saved, and so measured as its file would be."""
    if isinstance(model, str | os.PathLike):
        yield printable(model), os.fspath(model)
        return
    import onnx

    if not isinstance(model, onnx.ModelProto):
        raise ModelError(f"A model is a name, a path or an onnx.ModelProto, not a {type(model).__name__}.")
    with TemporaryDirectory(prefix="palmtop-") as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path)
        yield model.graph.name or "ONNX model", str(path)
