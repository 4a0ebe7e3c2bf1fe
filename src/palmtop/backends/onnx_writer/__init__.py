"""Writes a graph as a standard ONNX model, for `export` and for the engines that read ONNX."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from palmtop.backends.onnx_writer.builder import OnnxBuilder
from palmtop.backends.onnx_writer.emit import EMITTERS
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph
from palmtop.passes.legalize import KernelTable, describe_unsupported, kernel_for, legalize
from palmtop.passes.legalize.conventional import conventional, unfused
from palmtop.passes.legalize.scalars import guard_division, propagate_nan, widen_to_int64

OPSET = 20  # the first with Gelu
IR_VERSION = 10
MAX_INLINE_BYTES = 1 << 30  # A protobuf holds 2 GB, and is read whole.


def kernel_table(*, for_timing: bool = False) -> KernelTable:
    """With `for_timing`, a maximum or minimum may pass over a NaN, so that no engine is charged for the search."""
    passes = (conventional,) if for_timing else (unfused, propagate_nan, conventional)
    return KernelTable(EMITTERS, passes=passes, rules=(widen_to_int64, guard_division), folds_constants=True)


def to_onnx(graph: Graph, *, for_timing: bool = False) -> ir.Model:
    """Convert a graph to an ONNX model, whose weights are read only when it is saved. See `kernel_table`."""
    graph, unsupported = legalize(graph, kernel_table(for_timing=for_timing))
    if unsupported:
        raise UnsupportedError(
            "\n  ".join(["This model cannot be written as ONNX:", *describe_unsupported(unsupported)])
        )
    builder = OnnxBuilder(graph)
    for node in graph.nodes:
        if node not in graph.inputs and not node.is_constant:
            builder.write(node, kernel_for(EMITTERS, node.op))
    written = builder.finish()
    written.opset_imports[""] = OPSET
    model = ir.Model(written, ir_version=IR_VERSION, producer_name="palmtop")
    RemoveUnusedNodesPass()(model)
    return model


def save(model: ir.Model, path: Path, *, external: bool = False) -> list[Path]:
    """Save the model and return the files written. A large one, or any with `external`, has a file of weights too."""
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)
    if not external and size <= MAX_INLINE_BYTES:
        ir.save(model, path)
        return [path]
    weights = path.with_name(f"{path.name}.data")
    ir.save(model, path, external_data=weights.name, size_threshold_bytes=1024)
    return [path, weights]
