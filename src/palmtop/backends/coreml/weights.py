"""A layer's weight in int8 or int4. Core ML expands it to fp16 before it multiplies."""

import numpy as np
from coremltools.converters.mil.mil import types

from palmtop.backends.coreml.builder import Builder, Var
from palmtop.graph import Node
from palmtop.passes.legalize.halves import round_rows

INT4_GROUP = 32


def layer_weight(b: Builder, weight: Node) -> Var:
    is_depthwise = weight.rank == 4 and weight.shape[1] == 1  # few weights, each of which counts for much
    if b.precision not in ("int8", "int4") or b.floats != "fp16" or is_depthwise:
        return b.value(weight)
    values = weight.load()
    rows, depth = values.shape[:2]
    if b.precision == "int8":
        steps, scales = round_rows(values.reshape(rows, -1), 127)
        data, scale = steps.reshape(values.shape), scales.reshape(rows)
        return b.op("constexpr_affine_dequantize", quantized_data=data, scale=scale, zero_point=np.int8(0), axis=0)
    groups = 1 if depth % INT4_GROUP else depth // INT4_GROUP
    steps, scales = round_rows(values.reshape(rows * groups, -1), 7)
    data, scale = steps.reshape(values.shape), scales.reshape(rows, groups, *[1] * (weight.rank - 2))
    return b.op("constexpr_blockwise_shift_scale", data=data.astype(types.np_int4_dtype), scale=scale)
