"""ncnn, converted from ONNX by pnnx. It takes one image at a time."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.engine import CNN, Array, Inputs, Job, Loaded, Setting

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.image_models import ImageCase, ImageClassifier

PACKAGES = ("ncnn", "pnnx")
SETTINGS = {CNN: (Setting("ncnn", "fp32", "fp32", "plain"), Setting("ncnn", "bf16", "bf16", "plain"))}


def convert(conversion: str, case: ImageCase, cache: Cache) -> Path:
    return cache.converted("model.ncnn.param", (*PACKAGES, "torch", "transformers"), write_plain, case.model)


def write_plain(target: Path, model: ImageClassifier) -> None:
    import pnnx

    from benchmarks.image_models import write_onnx

    write_onnx(target.with_name("model.onnx"), model, batch=1)
    height, width = model.size
    command = [pnnx.EXEC_PATH, "model.onnx", f"inputshape=[1,3,{height},{width}]", "fp16=0"]
    subprocess.run(command, cwd=target.parent, check=True)
    for by_product in {*target.parent.glob("*.onnx"), *target.parent.glob("*.pnnx.*")}:
        by_product.unlink()


def load(job: Job) -> Loaded:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = job.threads
    net.opt.use_bf16_storage = job.setting.precision == "bf16"
    # These are on by default, and would make an Arm processor compute in fp16.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(job.source) or net.load_model(str(Path(job.source).with_suffix(".bin"))):
        raise RuntimeError(f"ncnn cannot load {job.source}")

    def classify(image: Array) -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image))
            status, logits = extractor.extract("out0")
            if status:
                raise RuntimeError(f"ncnn failed with status {status}")
            return np.array(logits).ravel()

    def run(inputs: Inputs) -> Array:
        (images,) = inputs.values()
        return np.array([classify(image) for image in images])

    return Loaded(run)
