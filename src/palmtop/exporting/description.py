"""Generates the C tables that describe one model to the C API: its signature, weights and default settings.

The tables' types are in c/api.h.
"""

from __future__ import annotations

import numpy as np

from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.c_literals import c_list, c_size_step, c_string
from palmtop.backends.signature import InputSpec, OutputSpec, Signature
from palmtop.errors import UnsupportedError

MAX_RANK = 8
TYPES = (
    None, "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "float32", "float64",
)  # fmt: skip
"""NumPy's names for the element types, in the order of the C enum `palmtop_type`."""


def check_interface(signature: Signature) -> None:
    """Refuse a model with an input or output that a `palmtop_tensor` cannot hold."""
    inputs = [(spec.name, spec.dtype.name, spec.shape) for spec in signature.inputs]
    for name, type_name, shape in (*inputs, *signature.outputs):
        if len(shape) > MAX_RANK or type_name not in TYPES:
            raise UnsupportedError(
                f"{name} is a {type_name} tensor of rank {len(shape)}, but an exported model takes and gives integers "
                f"and IEEE floats of rank {MAX_RANK} or less. Cast or reshape it in the model."
            )


def describe(signature: Signature, native: NativeBuild, identity: bytes, checksum: int, threads: int) -> str:
    """The text of `description.c`, which defines `palmtop_description()`."""
    symbols = list(signature.limits)
    tables = {
        "palmtop_spec input_specs": c_list(map(_input_spec, signature.inputs)),
        "palmtop_spec output_specs": c_list(_output_spec(spec, signature) for spec in signature.outputs),
        "input_rule inputs": c_list(_input_rule(spec, symbols) for spec in signature.inputs),
        "output_rule outputs": c_list(c_list([c_list(spec.shape)]) for spec in signature.outputs),
        "symbol_rule symbols": c_list(
            c_list([c_string(name), low, "INT64_MAX" if high is None else high])
            for name, (low, high) in signature.limits.items()
        ),
        "size_step sizes": c_list(map(c_size_step, signature.sizes)),
        "requirement_rule requirements": c_list(
            c_list([symbols.index(symbol), size, c_string(rule), int(is_formula)])
            for symbol, size, rule, is_formula in signature.requirements
        ),
        "char *const options": c_list([*(c_string(f"{name}={x}") for name, x in native.options.items()), "NULL"]),
    }
    details = "".join(f"{name}={' '.join(value.splitlines())}\n" for name, value in native.details.items())
    arrays = "".join(f"static const {name}[] = {rows};\n" for name, rows in tables.items())
    return f"""#include "api.h"

{arrays}
const description *palmtop_description(void) {{
    static const description model = {{
        .signature = {{{len(signature.inputs)}, {len(signature.outputs)}, input_specs, output_specs}},
        .inputs = inputs, .outputs = outputs,
        .symbols = symbols, .symbol_count = {len(symbols)},
        .sizes = sizes, .size_count = {len(signature.sizes)},
        .requirements = requirements, .requirement_count = {len(signature.requirements)},
        .weights_bytes = {native.weights.size}, .identity = {c_list(identity)}, .checksum = {checksum}u,
        .threads = {threads}, .options = options, .details = {c_string(details)},
    }};
    return &model;
}}
"""


def c_type(type_name: object) -> str:
    """The `palmtop_type` for a NumPy type or its name."""
    return f"PALMTOP_{str(type_name).upper()}"


def _input_spec(spec: InputSpec) -> str:
    """A `palmtop_spec`, in which a size that varies is -1."""
    shape = c_list(dim if isinstance(dim, int) else -1 for dim in spec.shape)
    return c_list([c_string(spec.name), c_type(spec.dtype), len(spec.shape), shape])


def _output_spec(spec: OutputSpec, signature: Signature) -> str:
    steps = (signature.sizes[index] for index in spec.shape)
    shape = c_list(value if kind == "number" else -1 for kind, value, _ in steps)
    return c_list([c_string(spec.name), c_type(spec.type), len(spec.shape), shape])


def _input_rule(spec: InputSpec, symbols: list[str]) -> str:
    axes = c_list(symbols.index(dim) if isinstance(dim, str) else -1 for dim in spec.shape)
    default_bits = int.from_bytes(np.array(spec.default or 0, spec.dtype).tobytes(), "little")
    return c_list([c_string(spec.describe()), axes, int(spec.default is not None), f"{default_bits}u"])
