"""What WebNN takes in any browser: its kernel table, and the rewrites that fit a graph to it."""

from functools import partial

from palmtop.backends.web.webnn.emit import EMITTERS
from palmtop.backends.web.webnn.extremes import guard_extremes
from palmtop.backends.web.webnn.quantised import split_inexact_layer
from palmtop.graph import BOOL, Node, ops
from palmtop.passes.legalize import KernelTable, check_each, idioms
from palmtop.passes.legalize.conventional import unfused
from palmtop.passes.legalize.low_precision import decompose_attention
from palmtop.passes.legalize.ranks import merge_axes
from palmtop.passes.legalize.scalars import (
    emulate_rint_and_bools,
    guard_division,
    multiply_and_sum,
    propagate_nan,
    widen_to_int64,
)  # fmt: skip

_TYPES = ("float32", "float16", "int64", "int32", "uint32", "int8", "uint8")


def kernel_table(precision: str) -> KernelTable:
    attention = partial(decompose_attention, in_fp16=precision == "fp16")
    integer_rules = (split_inexact_layer, widen_to_int64, guard_division)
    return KernelTable(
        EMITTERS,
        check=check_each(why_unsupported),
        passes=(unfused, propagate_nan, idioms.recognise_idioms, guard_extremes),
        rules=(attention, _replace_missing_method, emulate_rint_and_bools, *integer_rules, merge_axes),
        folds_constants=True,
    )


def why_unsupported(node: Node) -> str | None:
    for x in (node, *node.inputs):
        if x.dtype != BOOL and x.dtype.name not in _TYPES:
            return f"WebNN has no arithmetic in {x.dtype}"
    if node.dtype != BOOL and node.op in (ops.bit_and, ops.bit_or, ops.bit_xor, ops.bit_not):
        return "WebNN has no bitwise ops on integers"
    return None


def _replace_missing_method(node: Node) -> Node | None:
    """A rewrite rule for the ops that WebNN lacks, or has only for floats or in their simple form."""
    op, inputs = node.op, node.inputs
    match op:
        case idioms.silu:
            return ops.mul(inputs[0], idioms.sigmoid(inputs[0]))
        case ops.absolute if node.dtype.kind != "f":
            return ops.maximum(inputs[0], ops.neg(inputs[0])) if node.dtype.kind == "i" else inputs[0]
        case ops.Pool(window=window) if node.dtype.kind != "f" or any(axis.dilation > 1 for axis in window):
            return op.decompose(*inputs)
        case ops.WeightedLayer() if inputs[1].size == 0:
            return ops.Broadcast(node.shape)(inputs[2])
        case ops.MatMul() if node.dtype.kind != "f":
            return multiply_and_sum(node)
    return None
