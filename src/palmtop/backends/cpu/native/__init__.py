"""The cpu backend for a device: generated code, and the table from which cpu.c picks an instruction set."""

import json
from pathlib import Path

from palmtop.backends.cpu import abi, extensions
from palmtop.backends.cpu.variants import Variant, compile_variants
from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.c_literals import c_list, c_string
from palmtop.backends.native.platforms import Platform
from palmtop.backends.settings import Settings
from palmtop.graph import Graph

_SOURCES = Path(__file__).parent / "cpu.c", Path(__file__).parent / "probe.c"
_ENTRIES = abi.MEASURE, abi.PREPARE, abi.RUN, abi.WORK, abi.REPACK


def build(graph: Graph, settings: Settings, platform: Platform) -> NativeBuild:
    built = compile_variants(graph, settings, platform.triple, platform.caches, f"{platform.prefix}_generated")
    entries = {symbol: entry for variant in built.variants for entry, symbol in variant.symbols.items()}
    declarations = "".join(f"{entry.removeprefix('palmtop_')}_function {name};\n" for name, entry in entries.items())
    lookups = c_list(c_list(map(c_string, names)) for names in built.manifest["lookups"])
    text = f"""#include "cpu.h"
{declarations}
static const variant variants[] = {c_list(map(_variant_row, built.variants))};
static const lookup lookups[] = {lookups};
const program *palmtop_program(void) {{
    static const program model = {{variants, {len(built.variants)}, lookups}};
    return &model;
}}
"""
    probes = ((name, *probe) for name, probe in extensions.BY_ARCHITECTURE[platform.architecture].items())
    defines = {word: value for word, value in vars(abi).items() if isinstance(value, int)}
    return NativeBuild(
        _SOURCES,
        {"program.c": text},
        built.weights,
        [built.code],
        options={"instruction_set": ""},
        defines=defines | {"EXTENSIONS": c_list(c_list(map(json.dumps, row)) for row in probes)},
        layer_tables={variant.name: variant.layer_table for variant in built.variants},
    )


def _variant_row(variant: Variant) -> str:
    """An initialiser for the `variant` of cpu.h."""
    details = "".join(f"{key}={value}\n" for key, value in variant.details.items())
    features = f"(const char *const[]){c_list([*map(c_string, variant.features), 'NULL'])}"
    functions = (variant.symbols[entry] for entry in _ENTRIES)
    words = variant.context
    sizes = variant.repacked_bytes, words.inputs, words.outputs, words.length, len(variant.layer_table.steps)
    return c_list([c_string(variant.name), features, c_string(details), *functions, *sizes])
