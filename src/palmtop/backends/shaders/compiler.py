"""Compiles a graph into a plan of shader dispatches, and its packed weights."""

from dataclasses import replace
from functools import partial

from palmtop.backends import layer_table
from palmtop.backends.cache import Build, Section
from palmtop.backends.lowering.fusion import fuse_for_kernels
from palmtop.backends.lowering.plan import Plan
from palmtop.backends.settings import Settings
from palmtop.backends.shaders import support
from palmtop.backends.shaders.emit import ShaderEmitter
from palmtop.backends.shaders.kernels.general import CheckLoops
from palmtop.backends.shaders.layer_table import describe, details
from palmtop.backends.shaders.lowering import lower
from palmtop.backends.shaders.lowering.builder import FAULT, ShaderStep, possible_conditions
from palmtop.backends.shaders.serialise import serialise
from palmtop.backends.shaders.target import MAX_SAFE_ITERATIONS, PRECISIONS, Target
from palmtop.errors import UnsupportedError
from palmtop.graph import Graph, ops, rewrite
from palmtop.passes.legalize import legalize
from palmtop.passes.precision import set_precisions


def compile_graph(graph: Graph, settings: Settings, target: Target) -> Build:
    """The manifest's `plan` is the `ShaderPlan` that a runtime replays."""
    emitter = ShaderEmitter(target)
    plan = _with_loop_check(lower(prepare(graph, settings, target), target), emitter)
    sections = {
        "weights": Section(plan.weights.size, plan.weights.write),
        layer_table.SECTION: describe(plan).to_section(),
    }
    return Build({"details": details(plan, target), "plan": serialise(plan, emitter, target)}, sections)


def prepare(graph: Graph, settings: Settings, target: Target) -> Graph:
    """Legalize the graph, set its precisions and fuse it. With `auto`, each product already has its precision."""
    graph = legalize(graph, support.kernel_table(target)).require(settings.backend)
    asked = settings.precision
    if asked not in PRECISIONS:
        raise UnsupportedError(
            f"The {settings.backend} backend cannot run {asked}. Use one of: {', '.join(PRECISIONS)}."
        )
    if asked != "auto":
        graph = set_precisions(graph, partial(support.recipe, asked))
        in_use = {node.op.precision for node in graph.nodes if isinstance(node.op, ops.WeightedLayer)}
        if asked != "fp32" and asked not in in_use:
            raise UnsupportedError(
                f"This model has no linear or convolution layer with float32 weights for {asked} to apply to. Use fp32."
            )
    return graph if settings.no_fuse else rewrite(fuse_for_kernels(graph), support.unfuse_if_crowded)


def _with_loop_check(plan: Plan[ShaderStep], emitter: ShaderEmitter) -> Plan[ShaderStep]:
    """Append a step that tests the driver, at those input sizes at which some shader loops for unusually long."""
    too_long = possible_conditions(emitter.shader_for(step).iterations - MAX_SAFE_ITERATIONS for step in plan.steps)
    if not too_long:
        return plan
    check = ShaderStep(node=plan.steps[-1].node, kernel=CheckLoops(), operands=(FAULT,), only_if=too_long)
    return replace(plan, steps=[*plan.steps, check])
