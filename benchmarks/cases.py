"""What is measured: a text or image model at one shape."""

from typing import TypeAlias

from benchmarks.engine import Job, Setting
from benchmarks.image_models import ImageCase, ImageClassifier
from benchmarks.models import FAMILIES, Case, TextEncoder, config_of
from palmtop.errors import UnsupportedError

AnyModel: TypeAlias = TextEncoder | ImageClassifier
AnyCase: TypeAlias = Case | ImageCase


def model_named(name: str) -> AnyModel:
    config = config_of(name)
    if config.get("model_type") in FAMILIES:
        return TextEncoder.from_hub(name)
    if "pretrained_cfg" in config or config.get("architectures", [""])[0].endswith("ForImageClassification"):
        return ImageClassifier.from_hub(name)
    raise UnsupportedError(
        f"The benchmark cannot convert {name}. Choose an image classifier or a model of type {', '.join(FAMILIES)}."
    )


def job_for(case: AnyCase, setting: Setting, source: str, threads: int) -> Job:
    calibration = str(case.calibration_file) if isinstance(case, ImageCase) else None
    return Job(setting, source, threads, case.sizes, case.timed_inputs(), calibration)
