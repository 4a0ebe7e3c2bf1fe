"""palmtop, from the hub checkpoint or from the ONNX file that the peers start from."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.engine import CNN, TEXT, VIT, Inputs, Job, Loaded, Setting, UnavailableError

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.cases import AnyCase

PACKAGES = ("palmtop", "llvmlite")


def settings_in(*precisions: str) -> tuple[Setting, ...]:
    return tuple(
        Setting("palmtop", precision + suffix, precision, conversion)
        for conversion, suffix in (("hub", ""), ("onnx", "-onnx"))
        for precision in precisions
    )


FIXED = ("fp32", "bf16", "int8")
SETTINGS = {TEXT: settings_in(*FIXED), VIT: settings_in(*FIXED, "auto"), CNN: settings_in(*FIXED, "auto")}


def convert(conversion: str, case: AnyCase, cache: Cache) -> Path | str:
    return case.model.onnx_file(cache) if conversion == "onnx" else case.model.name


def load(job: Job) -> Loaded:
    import palmtop

    try:
        options = {"inputs": calibration_inputs(job)} if job.setting.precision == "auto" else {}
        model = palmtop.compile(job.source, precision=job.setting.precision, threads=job.threads, **options)
    except palmtop.PalmtopError as error:
        raise UnavailableError(error) from error
    output = model.output_names[0]
    attention = model.details.get("attention", "fp32")  # A convolutional network has none.
    return Loaded(lambda inputs: model.run(inputs)[output], attention, not model.from_cache)


def calibration_inputs(job: Job) -> list[Inputs]:
    assert job.calibration
    (name,) = job.inputs
    return [{name: image} for image in np.load(job.calibration, mmap_mode="r")]
