"""Writes NNAPI plans as the C tables that the native runtime replays. The tables' types are in nnapi.h."""

from hashlib import sha256
from itertools import accumulate
from pathlib import Path

import numpy as np

from palmtop.backends.native.build import NativeBuild
from palmtop.backends.native.c_literals import c_list, c_size_step, c_string
from palmtop.backends.nnapi.compiler import lower
from palmtop.backends.nnapi.options import read_options
from palmtop.backends.nnapi.plan import LEVELS, MAX_RANK, OPERATIONS, NnapiPlan, Operand, Port
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.backends.size_table import SizeTable
from palmtop.graph import Graph

LITTLE_MEMORY_KB = 1 << 20
"""With less than this free, the preference `auto` is low power."""

_SOURCES = [Path(__file__).parent / f"{name}.c" for name in ("runtime", "setup", "graph", "execution")]
_CAVEAT = (
    "It runs through NNAPI, so creating the model fails before Android 10 (API level 29). Android 15 deprecates\n"
    "NNAPI. palmtop's NNAPI code has been tested against a stand-in, and never on a real phone.\n\n"
    "Give it the weights by their path, after copying the asset to a file once. From an asset or a buffer, NNAPI\n"
    "copies them into memory for each set of sizes."
)


def build(graph: Graph, settings: Settings) -> NativeBuild:
    options = read_options(settings)
    lowered = lower(graph, settings)
    numbers = SizeTable(Signature.of(graph).limits)
    plans = c_list(_plan(level, plan, numbers) for level, plan in lowered.plans.items())
    kinds = c_list(c_list([code, c_string(name)]) for name, code in OPERATIONS.items())
    steps = c_list(map(c_size_step, numbers.steps))
    digest = np.frombuffer(sha256(repr((plans, steps, lowered.relaxed)).encode()).digest(), np.uint64)
    text = f"""#include "nnapi.h"
static const plan plans[] = {plans};
static const struct kind kinds[] = {kinds};
static const size_step steps[] = {steps};
const program *palmtop_nnapi_program(void) {{
    static const program model = {{
        plans, {len(lowered.plans)}, {len(numbers.steps)}, steps, kinds, {lowered.relaxed:d},
        {c_list(f"{word}u" for word in digest)}, {LITTLE_MEMORY_KB},
    }};
    return &model;
}}
"""
    arithmetic = "fp32, relaxed to fp16" if lowered.relaxed else "fp32"
    details = {"api": "deprecated since Android 15", "arithmetic": arithmetic}
    defines = {"MAX_RANK": MAX_RANK}
    return NativeBuild(_SOURCES, {"program.c": text}, lowered.weights, (), options, details, defines, caveat=_CAVEAT)


def _plan(level: int, plan: NnapiPlan, numbers: SizeTable) -> str:
    kinds = list(OPERATIONS)
    starts = accumulate((len(step.inputs) for step in plan.operations), initial=0)
    tables = {
        "operand": (_operand(operand, numbers) for operand in plan.operands),
        "operation": (
            c_list([kinds.index(step.name), len(step.inputs), start, step.output, c_string(step.layer)])
            for step, start in zip(plan.operations, starts, strict=False)
        ),
        "uint32_t": (index for step in plan.operations for index in step.inputs),
        "port": (_port(port, numbers) for port in (*plan.inputs, *plan.outputs)),
    }
    arrays = (f"\n(const {kind}[]){c_list(rows)}" for kind, rows in tables.items())
    counts = len(plan.operands), len(plan.operations), len(plan.inputs), len(plan.outputs)
    return c_list([LEVELS[level], *counts, *arrays])


def _operand(operand: Operand, numbers: SizeTable) -> str:
    shape, values = (c_list(map(numbers.size, part)) for part in (operand.shape, operand.values))
    offset = -1 if operand.offset is None else operand.offset
    return c_list([operand.type.value, len(operand.shape), len(operand.values), shape, values, offset])


def _port(port: Port, numbers: SizeTable) -> str:
    row: list[object] = [port.operand, -1 if port.tensor is None else port.tensor]
    if guard := port.guard:
        table = "NULL" if guard.table is None else c_string(guard.table)
        row += [numbers.size(guard.min), numbers.size(guard.end), c_string(guard.name), table]
    return c_list(row)
