"""Generates the C that tells the shell what a model takes and gives. Its types are in c/shell.h."""

from __future__ import annotations

import numpy as np

from palmtop.backends.external.common.lookups import describe_graph
from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.expressions import c_expression
from palmtop.backends.native.text import c_list, c_string
from palmtop.backends.signature import InputSpec, Signature, requirement_rule
from palmtop.errors import UnsupportedError
from palmtop.graph import DType, Graph

MAX_RANK = 8
TYPES = (
    None, "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "float32", "float64",
)  # fmt: skip
"""In the order of `palmtop_type`."""


def check_interface(graph: Graph) -> None:
    inputs = {spec.name: node for spec, node in zip(Signature.of(graph).inputs, graph.inputs, strict=True)}
    for name, node in (*inputs.items(), *graph.outputs.items()):
        if node.rank > MAX_RANK or node.dtype.name not in TYPES:
            raise UnsupportedError(
                f"{name} is a {node.dtype} tensor of rank {node.rank}, but an exported model takes and gives integers "
                f"and IEEE floats of rank {MAX_RANK} or less. Cast or reshape it in the model."
            )


def describe(graph: Graph, engine: NativeBuild, identity: bytes, checksum: int, threads: int) -> str:
    signature = Signature.of(graph)
    symbols, outputs = list(signature.limits), graph.outputs
    derived = [*signature.requirements.values(), *(dim for node in outputs.values() for dim in node.shape)]
    tables = {
        "palmtop_spec input_specs": [_spec(spec.name, spec.dtype, spec.shape) for spec in signature.inputs],
        "palmtop_spec output_specs": [_spec(name, node.dtype, node.shape) for name, node in outputs.items()],
        "input_rule inputs": [_input_rule(spec, symbols) for spec in signature.inputs],
        "symbol_rule symbols": [
            c_list([c_string(name), least, "INT64_MAX" if most is None else most])
            for name, (least, most) in signature.limits.items()
        ],
        "requirement_rule requirements": [
            c_list([symbols.index(name), c_string(requirement_rule(name, dim))])
            for name, dim in signature.requirements.items()
        ],
        "index_rule indices": [
            c_list([number, c_string(table), least, rows])
            for number, _, table, least, rows in describe_graph(graph)["lookups"]
        ],
        "char *const options": [*(c_string(f"{name}={value}") for name, value in engine.options.items()), "NULL"],
    }
    details = "".join(f"{name}={' '.join(value.splitlines())}\n" for name, value in engine.details.items())
    statements = "".join(f"    derived[{i}] = {c_expression(dim, symbols)};\n" for i, dim in enumerate(derived))
    arrays = "".join(f"static const {name}[] = {c_list(rows)};\n" for name, rows in tables.items())
    return f"""#include "shell.h"

{arrays}
static void derive(const double *sizes, double *derived) {{
{statements}}}

const description *palmtop_description(void) {{
    static const description model = {{
        .signature = {{{len(signature.inputs)}, {len(outputs)}, input_specs, output_specs}},
        .inputs = inputs,
        .symbols = symbols, .symbol_count = {len(symbols)},
        .requirements = requirements, .requirement_count = {len(signature.requirements)},
        .indices = indices, .index_count = {len(tables["index_rule indices"])},
        .derive = derive,
        .weights_bytes = {engine.weights.size}, .identity = {c_list(identity)}, .checksum = {checksum}u,
        .threads = {threads}, .options = options, .details = {c_string(details)},
    }};
    return &model;
}}
"""


def c_type(dtype: DType) -> str:
    return f"PALMTOP_{dtype.name.upper()}"


def _spec(name: str, dtype: DType, shape: tuple[object, ...]) -> str:
    sizes = c_list(dim if isinstance(dim, int) else -1 for dim in shape)
    return c_list([c_string(name), c_type(dtype), len(shape), sizes])


def _input_rule(spec: InputSpec, symbols: list[str]) -> str:
    axes = c_list(symbols.index(dim) if isinstance(dim, str) else -1 for dim in spec.shape)
    fill = int.from_bytes(np.array(spec.default or 0, spec.dtype).tobytes(), "little")
    return c_list([c_string(spec.describe()), axes, int(spec.default is not None), f"{fill}u"])
