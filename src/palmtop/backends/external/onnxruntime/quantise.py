"""ONNX Runtime's dynamic int8: weights scaled by channel, and activations by tensor as they are computed."""

from pathlib import Path

import onnx

from palmtop.backends.external.common.engine import quiet_logging
from palmtop.backends.external.onnxruntime.library import import_onnxruntime
from palmtop.errors import UnsupportedError

_PRODUCTS = ("MatMul", "Attention")  # Conv is left out, as its dynamic int8 kernels are slower than its float ones.


def quantise(source: Path, target: Path, *, external: bool = False) -> dict[str, str]:
    """Write an int8 copy of a model, and return details for a report.

    With `external`, the weights go in a file beside `target`, whose name is the target's with `.data` added.
    """
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(source)  # Given a path instead, `quantize_dynamic` would write beside the user's file.
    before = _count_quantised(model)
    with quiet_logging():
        quantize_dynamic(
            model,
            target,
            op_types_to_quantize=list(_PRODUCTS),
            per_channel=True,
            weight_type=QuantType.QInt8,
            use_external_data_format=external,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "MatMulConstBOnly": True},
        )
    result = onnx.load(target, load_external_data=False)
    if _count_quantised(result) == before:
        raise UnsupportedError(
            "ONNX Runtime's int8 applies to linear layers with float32 weights, and none was found in this model. "
            "Use fp32."
        )
    details = {"products": "int8, dynamic"}
    if any(node.op_type == "Conv" for node in result.graph.node):
        details["convolutions"] = "fp32"
    return details


def _count_quantised(model: onnx.ModelProto) -> int:
    return sum(node.op_type in ("MatMulInteger", "QAttention") for node in model.graph.node)
