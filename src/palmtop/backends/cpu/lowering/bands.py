"""Finds runs of image layers whose intermediate results would overflow the cache, and lowers each run as one step."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from palmtop.backends.cpu.kernels.depth_first import ROW_MULTIPLE, DepthFirst, InnerOperand, padding_at, rows_at
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import PlanBuilder
from palmtop.backends.cpu.lowering.squares import winograd_square
from palmtop.backends.cpu.plan import Plan, Step
from palmtop.backends.cpu.planner import Planner, usual_size
from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, View
from palmtop.backends.lowering.nodes import is_depthwise
from palmtop.graph import Dim, Graph, Input, Node, dims, ops

MAX_LAYERS = 4


def find_runs(graph: Graph, planner: Planner) -> list[list[Node]]:
    run_of: dict[Node, list[Node]] = {}
    for node in (node for node in graph.nodes if _can_be_cut(node, planner)):
        source = node.inputs[0]
        run = run_of.get(source, [])
        # Only a cheap window is worth computing its neighbours' rows again for.
        cheap = _slide(node).input_span(1) <= _slide(node).stride or is_depthwise(node) or isinstance(node.op, ops.Pool)
        alone = graph.only_user(source) is node and source not in node.inputs[1:]
        if (
            0 < len(run) < MAX_LAYERS
            and cheap
            and alone
            and planner.keeps_in_bands(_usual_bytes(source), _weight_bytes([*run, node]))
        ):
            run.append(node)
        else:
            run = [node]
        run_of[node] = run
    return [run for node, run in run_of.items() if run[0] is node and len(run) > 1]


def lower_run(build: PlanBuilder, run: Sequence[Node], lower_nodes: Callable[[PlanBuilder], None]) -> View:
    """The same layers are lowered for one band of symbolic height, and `DepthFirst` calls their kernels."""
    last = run[-1]
    result = (
        layers.product_result(build, last, last.shape) if isinstance(last.op, ops.WeightedLayer) else build.result(last)
    )
    slides = tuple(node.op.window.vertical for node in run if isinstance(node.op, ops.Conv | ops.Pool))
    images, others = [(result, len(slides))], list[View]()
    views: dict[Node, View] = {}

    def band_of(view: View, number: int, level: int) -> View:
        return View(
            Buffer("input", place=number), replace(view.layout, shape=(1, rows_at(level), *view.layout.shape[2:]))
        )

    def cut(node: Node, view: View, level: int) -> Node:
        band = band_of(view, len(images), level)
        images.append((view, level))
        views[stand_in := Input(f"image {len(images)}", node.dtype, band.layout.shape)()] = band
        return stand_in

    x = cut(run[0].inputs[0], build.view(run[0].inputs[0]), 0)
    level = 0
    for node in run:
        op = node.op
        if isinstance(op, ops.Conv | ops.Pool):
            level += 1
            down = op.window.vertical._replace(output_size=rows_at(level), pad_before=padding_at(level - 1))
            op = replace(op, window=op.window._replace(vertical=down))
        extras = [cut(extra, build.broadcast(extra, node.shape), level) for extra in node.inputs[3:]]
        x = op(x, *node.inputs[1:3], *extras, name=node.name)

    inner = PlanBuilder(Graph(tuple(views), {"result": x}), build.planner, Plan(weights=build.plan.weights))
    inner.views = views
    inner.write_output_to(x, band_of(result, 0, level))
    lower_nodes(inner)
    arena = plan_arena(inner.plan.steps)

    def place(view: View) -> InnerOperand:
        if view.buffer.region == "arena":
            return InnerOperand(None, arena.slot_of[view.buffer], view.offset)
        if view.buffer.region == "input":
            return InnerOperand(view.buffer.place, None, view.offset)
        others.append(view)
        return InnerOperand(len(images) + len(others) - 1, None, 0)

    kernel = DepthFirst(
        tuple((step.kernel, tuple(map(place, step.operands))) for step in inner.plan.steps),
        tuple(map(tuple, arena.slots)),
        slides,
        run[0].inputs[0].shape[1],
        tuple((view.layout, level) for view, level in images),
        build.planner.band_rows(_bytes_for_a_row(run), ROW_MULTIPLE),
    )
    operands = (*(view for view, _ in images), *others)
    residuals = tuple(view for view, level in images[1:] if level == len(slides))
    build.plan.steps.append(Step(last, kernel, operands, residuals, tuple(inner.plan.steps)))
    return result


def _can_be_cut(node: Node, planner: Planner) -> bool:
    """A LayerNorm may have quantised a layer's rows already, and then kept no others."""
    if (
        not isinstance(node.op, ops.WeightedLayer | ops.Pool)
        or node.rank != 4
        or isinstance(node.inputs[0].op, ops.LayerNorm)
    ):
        return False
    square = winograd_square(node, planner)
    return not square or ROW_MULTIPLE % (square.down.output_size * square.down.window.dilation) == 0


def _slide(node: Node) -> ops.WindowAxis:
    return node.op.window.vertical if isinstance(node.op, ops.Conv | ops.Pool) else ops.WindowAxis(node.shape[1])


def _usual_bytes(image: Node) -> int:
    return usual_size(dims.product(image.shape[1:])) * image.dtype.itemsize


def _weight_bytes(run: Sequence[Node]) -> int:
    return sum(dims.fixed(weight.size) * weight.dtype.itemsize for node in run for weight in node.inputs[1:2])


def _bytes_for_a_row(run: Sequence[Node]) -> Dim:
    """What each further row of the result adds to the intermediate bands."""
    total: Dim = 0
    rows = 1
    for node in reversed(run[1:]):
        rows *= _slide(node).stride
        total += rows * dims.product(node.inputs[0].shape[2:]) * node.inputs[0].dtype.itemsize
    return total
