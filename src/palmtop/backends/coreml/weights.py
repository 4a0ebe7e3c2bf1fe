"""Stores a layer's weight in int8 or int4. Core ML expands it to fp16 before it multiplies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from palmtop.graph import Node
from palmtop.passes.legalize.low_precision import quantise_rows

if TYPE_CHECKING:
    from palmtop.backends.coreml.builder import MilBuilder, Var

INT4_GROUP = 32
"""The number of input channels that share a scale in int4."""


def layer_weight(build: MilBuilder, weight: Node) -> Var:
    from coremltools.converters.mil.mil import types

    is_depthwise = weight.rank == 4 and weight.shape[1] == 1  # it has few weights, and each matters too much to round
    if build.precision not in ("int8", "int4") or build.float_type != "fp16" or is_depthwise:
        return build.value(weight)
    values = weight.load()
    rows, depth = values.shape[:2]
    if build.precision == "int8":
        quantised, scales = quantise_rows(values.reshape(rows, -1), 127)
        return build.op(
            "constexpr_affine_dequantize",
            quantized_data=quantised.reshape(values.shape),
            scale=scales.reshape(rows),
            zero_point=np.int8(0),
            axis=0,
        )
    groups = 1 if depth % INT4_GROUP else depth // INT4_GROUP
    quantised, scales = quantise_rows(values.reshape(rows * groups, -1), 7)
    return build.op(
        "constexpr_blockwise_shift_scale",
        data=quantised.reshape(values.shape).astype(types.np_int4_dtype),
        scale=scales.reshape(rows, groups, *[1] * (weight.rank - 2)),
    )
