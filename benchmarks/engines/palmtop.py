"""palmtop, from the hub checkpoint or from the ONNX file that the peers start from."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engine import Job, Loaded, Setting, UnavailableError

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.models import Case

PACKAGES = ("palmtop", "llvmlite")
SETTINGS = tuple(
    Setting("palmtop", precision + suffix, precision, conversion)
    for conversion, suffix in (("hub", ""), ("onnx", "-onnx"))
    for precision in ("fp32", "bf16", "int8")
)


def convert(conversion: str, case: Case, cache: Cache) -> Path | str:
    return case.model.onnx_file(cache) if conversion == "onnx" else case.model.name


def load(job: Job) -> Loaded:
    import palmtop
    from palmtop.errors import UnsupportedError

    try:
        model = palmtop.compile(job.source, precision=job.setting.precision, threads=job.threads)
    except UnsupportedError as error:
        raise UnavailableError(error) from error
    output = model.output_names[0]
    return Loaded(lambda inputs: model.run(inputs)[output], model.details["attention"], not model.from_cache)
