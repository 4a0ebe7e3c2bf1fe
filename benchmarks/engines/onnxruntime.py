"""ONNX Runtime on its CPU provider, with its own transformer optimiser and quantisers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engine import CNN, TEXT, VIT, Inputs, Job, Loaded, Setting

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.cases import AnyCase, AnyModel

PACKAGES = ("onnxruntime",)
SLOW_FUSIONS = {"SkipLayerNormFusion"}
"""Its kernel is slower than the ops it replaces, on Zen 5 at least. The fused settings have it in their files."""
REFERENCE = Setting("onnxruntime", "fp32", "fp32", "plain")
FOR_TRANSFORMERS = (
    REFERENCE,
    Setting("onnxruntime", "fp32-fused", "fp32", "fused"),
    Setting("onnxruntime", "int8-dynamic", "int8", "dynamic"),
    Setting("onnxruntime", "int8-unfused", "int8", "unfused"),
    Setting("onnxruntime", "int8-nbits", "int8", "nbits"),
)
SETTINGS = {
    TEXT: FOR_TRANSFORMERS,
    VIT: FOR_TRANSFORMERS,
    CNN: (REFERENCE, Setting("onnxruntime", "int8-static", "int8", "static")),
}


def convert(conversion: str, case: AnyCase, cache: Cache) -> Path:
    plain = case.model.onnx_file(cache)
    if conversion == "plain":
        return plain
    if conversion == "static":
        return cache.converted("static.onnx", PACKAGES, write_static, plain, case.calibration_inputs())
    write = {"fused": write_fused, "dynamic": write_dynamic, "unfused": write_unfused, "nbits": write_nbits}[conversion]
    return cache.converted(f"{conversion}.onnx", PACKAGES, write, plain, case.model)


def write_fused(target: Path, plain: Path, model: AnyModel, *, separate_projections: bool = False) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    family = "vit" if model.kind == VIT else "bert"
    options = FusionOptions(family)
    options.use_multi_head_attention = separate_projections
    fused = optimize_model(str(plain), family, model.heads, model.width, options, opt_level=0)
    fused.save_model_to_file(str(target))


def write_dynamic(target: Path, plain: Path, model: AnyModel) -> None:
    write_fused(target, plain, model)
    write_unfused(target, target, model)


def write_unfused(target: Path, plain: Path, model: AnyModel) -> None:
    from palmtop.backends.external.onnxruntime.quantise import quantise

    quantise(plain, target)


def write_nbits(target: Path, plain: Path, model: AnyModel) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    # This quantiser takes only MatMul nodes, so Q, K and V must stay outside the attention op.
    write_fused(target, plain, model, separate_projections=True)
    int8_products = 4
    config = DefaultWeightOnlyQuantConfig(bits=8, block_size=128, is_symmetric=True, accuracy_level=int8_products)
    quantizer = MatMulNBitsQuantizer(str(target), bits=8, algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def write_static(target: Path, plain: Path, calibration: list[Inputs]) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quant_pre_process, quantize_static

    remaining = iter(calibration)

    class Reader(CalibrationDataReader):
        def get_next(self) -> Inputs | None:
            return next(remaining, None)

    quant_pre_process(plain, target)
    quantize_static(target, target, Reader(), per_channel=True, activation_type=QuantType.QUInt8)


def load(job: Job) -> Loaded:
    import onnxruntime  # not through palmtop, whose import would count against its start and its memory

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    for symbol, size in job.sizes.items():
        options.add_free_dimension_override_by_name(symbol, size)
    session = onnxruntime.InferenceSession(
        job.source, options, ["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS
    )
    return Loaded(lambda inputs: session.run(None, inputs)[0])
