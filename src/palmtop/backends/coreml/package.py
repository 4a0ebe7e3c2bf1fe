"""Writes a graph as an .mlpackage. It needs no Mac."""

import io
import re
from collections.abc import Iterable, Mapping
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

from palmtop.backends.backend import require_precision
from palmtop.backends.coreml import support
from palmtop.backends.coreml.emit import EMITTERS
from palmtop.backends.coreml.integers import guard_integers
from palmtop.backends.coreml.library import ENGINE, PRECISIONS, import_coremltools, outer_type
from palmtop.backends.coreml.ranges import SizeRange, choose_ranges
from palmtop.backends.external.common.engine import quiet_logging
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph, Node
from palmtop.passes.legalize import kernel_for, legalize

_REPORTED = {"linear": "products", "conv": "products", "matmul": "products", "layer_norm": "norms"}
_DROPPED_PASSES = {
    "common::guard_negative_gather_indices",  # it would let a negative id count from a table's end
    "common::fuse_pad_conv",  # these fail on padding that depends on a size
    "common::merge_consecutive_paddings",
}


class Package(NamedTuple):
    """A package that was written.

    Core ML allows only identifiers as names, so `inputs` and `outputs` map the model's own names to the package's.
    """

    path: Path
    inputs: dict[str, str]
    outputs: dict[str, str]
    ranges: dict[str, SizeRange]
    details: dict[str, str]


def write_package(
    graph: Graph, settings: Settings, path: Path, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Package:
    """Write the package at `path`. Core ML prepares it for `shapes`, which are those of typical inputs."""
    require_precision(settings, PRECISIONS)
    signature = Signature.of(graph)
    ct = import_coremltools()
    ranges = choose_ranges(signature, settings.options, shapes or {})
    graph = legalize(graph, support.kernel_table(settings.precision)).require("coreml")
    graph = guard_integers(graph, {name: x.max for name, x in ranges.items()})

    taken: set[str] = set()
    inputs = _identifiers((spec.name for spec in signature.inputs), taken)
    outputs = _identifiers(graph.outputs, taken)
    sizes = {name: x.min if x.min == x.max else ct.RangeDim(*x) for name, x in ranges.items()}
    features = [
        ct.TensorType(inputs[spec.name], [sizes.get(str(dim), dim) for dim in spec.shape] or [1], _outer_type(node))
        for spec, node in zip(signature.inputs, graph.inputs, strict=True)
    ]
    target = ct.target.iOS18 if settings.precision == "int4" else ct.target.iOS17
    with ENGINE.loading(), quiet_logging(), redirect_stderr(io.StringIO()):  # it draws progress bars
        program = _program(graph, settings.precision, features, outputs, target)
        details = _details(program, settings.precision)
        pipeline = ct.PassPipeline()
        pipeline.remove_passes(_DROPPED_PASSES)
        # FLOAT32 keeps the types that the program has. By default, every op would be lowered to fp16.
        model = ct.convert(
            program,
            inputs=features,
            minimum_deployment_target=target,
            compute_precision=ct.precision.FLOAT32,
            pass_pipeline=pipeline,
            skip_model_load=True,
        )
    model.save(str(path))
    needs = "iOS 18 or macOS 15" if settings.precision == "int4" else "iOS 17 or macOS 14"
    return Package(path, inputs, outputs, ranges, details | {"needs": needs})


def _outer_type(node: Node) -> Any:
    from coremltools.converters.mil.mil import types

    return types.numpy_type_to_builtin_type(outer_type(node.dtype))


def _identifiers(names: Iterable[str], taken: set[str]) -> dict[str, str]:
    """Give each name an identifier that is not in `taken`, and add it there."""
    from coremltools.converters.mil.mil.passes.defs.preprocess import NameSanitizer

    identifiers = {}
    for name in names:
        identifier = NameSanitizer(prefix="var_").sanitize_name(re.sub(r"\W", "_", name, flags=re.ASCII) or "_")
        while identifier in taken:
            identifier += "_"
        taken.add(identifier)
        identifiers[name] = identifier
    return identifiers


def _program(graph: Graph, precision: str, features: list[Any], outputs: Mapping[str, str], target: Any) -> Any:
    from coremltools.converters.mil import Builder as Mil
    from coremltools.converters.mil.mil import Function, Program, types

    from palmtop.backends.coreml.builder import MilBuilder

    placeholders = {x.name: Mil.placeholder(x.shape.symbolic_shape, x.dtype) for x in features}
    with Function(placeholders, opset_version=target) as function:
        builder = MilBuilder(graph, dict(zip(graph.inputs, function.inputs.values(), strict=True)), precision)
        for node in graph.nodes:
            if node not in graph.inputs and not node.is_constant:
                builder.write(node, kernel_for(EMITTERS, node.op))
        results = []
        for name, node in graph.outputs.items():
            value = builder.value(node, types.builtin_to_string(_outer_type(node)))
            value = value if node.rank else builder.op("expand_dims", x=value, axes=[0])
            results.append(Mil.identity(x=value, name=outputs[name]))
        function.set_outputs(results)
    program = Program()
    program.add_function("main", function)
    return program


def _details(program: Any, precision: str) -> dict[str, str]:
    """Return the types that the program really uses for weights, products and norms."""
    from coremltools.converters.mil.mil import types

    used: dict[str, set[str]] = {}
    for op in program.functions["main"].operations:
        if op.op_type.startswith("constexpr_"):
            used["weights"] = {precision}
        elif op.op_type in _REPORTED:
            used.setdefault(_REPORTED[op.op_type], set()).add(types.builtin_to_string(op.outputs[0].dtype))
    if precision != "fp32" and not any(precision in found for found in used.values()):
        raise UnsupportedError(
            f"{precision} applies to linear and convolution layers, and this model has none. Use fp32."
        )
    return {kind: ", ".join(sorted(found)) for kind, found in used.items()}
