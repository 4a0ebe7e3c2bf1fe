"""OpenVINO on its CPU plugin, set for latency, with NNCF's weight compression and static quantisation."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.engine import CNN, TEXT, VIT, Array, Inputs, Job, Loaded, Setting, UnavailableError
from palmtop.backends.external.openvino.library import import_openvino, latency_config, precisions

if TYPE_CHECKING:
    from benchmarks.cache import Cache
    from benchmarks.cases import AnyCase

PACKAGES = ("openvino", "nncf")
FLOATS = (Setting("openvino", "fp32", "fp32", "plain"), Setting("openvino", "bf16", "bf16", "plain"))
FOR_TRANSFORMERS = (
    *FLOATS,
    *(
        Setting("openvino", f"int8-group{size}", "int8", "weights", {"DYNAMIC_QUANTIZATION_GROUP_SIZE": size})
        for size in (32, 64, 128)
    ),
    Setting("openvino", "int8-static", "int8", "static"),
)
SETTINGS = {
    TEXT: FOR_TRANSFORMERS,
    VIT: FOR_TRANSFORMERS,
    CNN: (*FLOATS, Setting("openvino", "int8-static", "int8", "mixed", {"INFERENCE_PRECISION_HINT": "f32"})),
}


def convert(conversion: str, case: AnyCase, cache: Cache) -> Path:
    """The files keep their free axes, so that one serves every case. `load` fixes them before compiling."""
    onnx_file = case.model.onnx_file(cache)
    if calibrate := {"static": write_static, "mixed": write_mixed}.get(conversion):
        return cache.converted(f"{conversion}.xml", PACKAGES, calibrate, onnx_file, case.calibration_inputs())
    write = {"plain": write_plain, "weights": write_weights}[conversion]
    return cache.converted(f"{conversion}.xml", PACKAGES, write, onnx_file)


def write_plain(target: Path, onnx_file: Path) -> None:
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(onnx_file), target, compress_to_fp16=False)


def write_weights(target: Path, onnx_file: Path) -> None:
    import nncf
    import openvino

    model = nncf.compress_weights(openvino.Core().read_model(onnx_file), mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(model, target, compress_to_fp16=False)


def write_static(target: Path, onnx_file: Path, calibration: list[Inputs]) -> None:
    import nncf

    write_quantized(target, onnx_file, calibration, model_type=nncf.ModelType.TRANSFORMER)


def write_mixed(target: Path, onnx_file: Path, calibration: list[Inputs]) -> None:
    """Symmetric weights and asymmetric activations."""
    import nncf

    write_quantized(target, onnx_file, calibration, preset=nncf.QuantizationPreset.MIXED)


def write_quantized(target: Path, onnx_file: Path, calibration: list[Inputs], **recipe: object) -> None:
    import nncf
    import openvino

    model = nncf.quantize(
        openvino.Core().read_model(onnx_file),
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.DISABLE),
        **recipe,
    )
    openvino.save_model(model, target, compress_to_fp16=False)


def load(job: Job) -> Loaded:
    core, has_bf16 = import_openvino().Core(), "bf16" in precisions()
    if job.setting.precision == "bf16" and not has_bf16:
        raise UnavailableError("this processor has no bf16")
    floats = "bf16" if has_bf16 and job.setting.precision != "fp32" else "fp32"

    model = core.read_model(job.source)
    model.reshape({name: list(array.shape) for name, array in job.inputs.items()})
    config = {**latency_config(job.threads, floats), **job.setting.options}
    request = core.compile_model(model, "CPU", config).create_infer_request()

    def run(inputs: Inputs) -> Array:
        output: Array = request.infer(inputs, share_inputs=True, share_outputs=True)[0]
        return output

    return Loaded(run, floats)
