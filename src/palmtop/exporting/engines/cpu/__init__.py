"""The cpu backend's generated code, with the table from which its C half picks an instruction set."""

from pathlib import Path

from palmtop.backends import Settings, anatomy
from palmtop.backends.backend import Offer
from palmtop.backends.cpu import abi, host_isa
from palmtop.backends.cpu.compiler import compile_graph
from palmtop.backends.cpu.isa import NEON
from palmtop.backends.cpu.planner import Planner
from palmtop.backends.settings import PRECISIONS
from palmtop.exporting.engine import Engine
from palmtop.exporting.platforms import Platform
from palmtop.exporting.text import c_list, c_string
from palmtop.graph import Graph
from palmtop.machines.description import Description

_SOURCES = Path(__file__).parent / "cpu.c", Path(__file__).parent / "probe.c"


def offer(device: Description) -> Offer:
    """A core that lacks a precision's instructions does its arithmetic in a wider one."""
    return Offer((device.chip or device.processor.name,), PRECISIONS)


def build(graph: Graph, settings: Settings, platform: Platform) -> Engine:
    isa = NEON if platform.architecture == "aarch64" else host_isa()
    built = compile_graph(graph, settings, Planner(isa, platform.caches), platform.triple)
    code, described = bytearray(), bytearray()
    built.sections["code"].produce(code.extend)
    built.sections[anatomy.SECTION].produce(described.extend)
    layers, words = anatomy.Anatomy.from_section(bytes(described)), abi.Context(*built.manifest["context"])
    details = "".join(f"{key}={value}\n" for key, value in built.manifest["details"].items())
    features = f"(const char *const[]){c_list([*map(c_string, isa.features), 'NULL'])}"
    row = [c_string(isa.name), features, c_string(details), "measure, prepare, run, work, NULL, 0"]
    row += [words.inputs, words.outputs, words.length, len(layers.steps)]
    lookups = c_list(c_list(map(c_string, names)) for names in built.manifest["lookups"])
    text = f"""#include "cpu.h"
measure_function measure __asm__("{abi.MEASURE}");
prepare_function prepare __asm__("{abi.PREPARE}");
run_function run __asm__("{abi.RUN}");
work_function work __asm__("{abi.WORK}");
static const variant variants[] = {c_list([c_list(row)])};
static const lookup lookups[] = {lookups};
const program *palmtop_program(void) {{
    static const program model = {{variants, 1, lookups}};
    return &model;
}}
"""
    words_by_name = {"REPACKED": 0} | {word: value for word, value in vars(abi).items() if isinstance(value, int)}
    return Engine(
        _SOURCES,
        {"program.c": text},
        built.sections["weights"],
        [bytes(code)],
        options={"instruction_set": ""},
        defines=words_by_name,
        anatomies={isa.name: layers},
    )
