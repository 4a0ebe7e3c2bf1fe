"""The opencl backend for a device: its plan, as the C tables that runtime.c replays. Their types are in opencl.h."""

from pathlib import Path

from palmtop.backends import layer_table
from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.c_literals import c_list, c_size_step, c_string
from palmtop.backends.settings import Settings
from palmtop.backends.shaders.compiler import compile_graph
from palmtop.backends.shaders.plan import LOOP_FAULT, MAX_SIZE, Port, ShaderPlan
from palmtop.backends.shaders.target import MAX_BINDINGS, Target
from palmtop.graph import Graph

TARGET = Target("opencl")
"""The GPU is not known yet, so the plan has the default tiles and needs no extension."""

_ON_ANDROID = ("libOpenCL.so", "libGLES_mali.so", "libPVROCL.so")
_LIBRARIES = ("libOpenCL.so.1", *_ON_ANDROID, "/vendor/lib64/libOpenCL.so", "/vendor/lib64/egl/libGLES_mali.so")
_SOURCES = [Path(__file__).parent / f"{name}.c" for name in ("driver", "program", "runtime")]


def build(graph: Graph, settings: Settings) -> NativeBuild:
    manifest, sections = compile_graph(graph, settings, TARGET)
    return NativeBuild(
        _SOURCES,
        {"plan.c": _tables(manifest["plan"])},
        sections["weights"],
        options={"accelerator": settings.accelerator or "", "cache_dir": ""},
        details=manifest["details"],
        defines={
            "MAX_BINDINGS": MAX_BINDINGS,
            "MAX_SIZE": MAX_SIZE,
            "LOOP_FAULT": LOOP_FAULT,
            "LIBRARIES": ",".join(map(c_string, _LIBRARIES)),
        },
        drivers=_ON_ANDROID,
        layer_tables={"": layer_table.LayerTable.from_section(sections[layer_table.SECTION].read())},
    )


def _port(port: Port) -> str:
    return c_list([port["buffer"], port["bytes"], port["row_bytes"]])


def _tables(plan: ShaderPlan) -> str:
    """The text of `plan.c`. The fields are in the order of the struct `plan`."""
    tables: dict[str, tuple[str, list[object]]] = {
        "size": ("size_step", [*map(c_size_step, plan["sizes"])]),
        "uniform": ("int", [*plan["uniform"]]),
        "shader": (
            "shader",
            [c_list([c_string(x["name"]), x["threads"]]) for x in plan["shaders"]],
        ),
        "buffer": ("buffer", [c_list([x["bytes"], *(x["weights"] or (0, 0))]) for x in plan["buffers"]]),
        "dispatch": (
            "dispatch",
            [
                c_list([x["shader"], len(x["buffers"]), c_list(x["buffers"]), c_list(x["groups"])])
                for x in plan["dispatches"]
            ],
        ),
        "input": ("port", [*map(_port, plan["inputs"])]),
        "output": ("port", [*map(_port, plan["outputs"])]),
        "lookup": ("lookup", [c_list(map(c_string, names)) for names in plan["lookups"]]),
    }
    arrays = "".join(f"static const {kind} {name}_table[] = {c_list(rows)};\n" for name, (kind, rows) in tables.items())
    fields = [
        *(c_list([f"{name}_table", len(rows)]) for name, (_, rows) in tables.items()),
        c_string("".join(x["source"] for x in plan["shaders"])),
        plan["uniform_bytes"],
        plan["fault"],
        -1 if plan["batch"] is None else plan["batch"],
    ]
    return f"""#include "opencl.h"
{arrays}const plan *palmtop_opencl_plan(void) {{
    static const plan model = {c_list(fields)};
    return &model;
}}
"""
