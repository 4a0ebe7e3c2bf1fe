"""Writes a graph as a standard ONNX model, for `export` and for the engines that read ONNX."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from palmtop.backends.onnx_writer.builder import Builder
from palmtop.backends.onnx_writer.forms import write_node
from palmtop.graph import Graph, rewrite, substitute
from palmtop.passes.fold import folding_rules
from palmtop.passes.legalize.conventional import conventional, unfused
from palmtop.passes.legalize.scalars import guard_division, keep_nan, widen

OPSET = 20  # the first with Gelu
IR_VERSION = 10
MAX_INLINE_BYTES = 1 << 30  # A protobuf holds 2 GB, and is read whole.


def to_onnx(graph: Graph, *, for_timing: bool = False) -> ir.Model:
    """Weights are read only when the model is saved.

    `for_timing` leaves a NaN in a largest or smallest value to the engine, which is then not charged a search for it.
    """
    graph = graph if for_timing else substitute(unfused(graph), keep_nan)
    graph = rewrite(conventional(graph), *folding_rules(), widen, guard_division)
    builder = Builder(graph)
    for node in graph.nodes:
        if node not in graph.inputs and not node.is_constant:
            builder.write(node, write_node)
    written = builder.finish()
    written.opset_imports[""] = OPSET
    model = ir.Model(written, ir_version=IR_VERSION, producer_name="palmtop")
    RemoveUnusedNodesPass()(model)
    return model


def save(model: ir.Model, path: Path, *, external: bool = False) -> list[Path]:
    """The files written. With `external`, and for a large model, the weights are in a second one."""
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)
    if not external and size <= MAX_INLINE_BYTES:
        ir.save(model, path)
        return [path]
    weights = path.with_name(f"{path.name}.data")
    ir.save(model, path, external_data=weights.name, size_threshold_bytes=1024)
    return [path, weights]
