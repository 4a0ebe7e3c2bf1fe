"""Finds chains of image layers whose intermediate results would overflow the cache, and lowers each as one step.

The step cuts the image into bands of rows, and takes each band through all the layers while it is in cache. A tensor's
level is the number of windows that come before it in the chain: tensors of one level have bands of the same height.
"""

from collections.abc import Sequence
from dataclasses import replace

from palmtop.backends.cpu.kernels.depth_first import ROW_MULTIPLE, DepthFirst, InnerOperand, padding_at, rows_at
from palmtop.backends.cpu.lowering import layers
from palmtop.backends.cpu.lowering.builder import CpuBuilder
from palmtop.backends.cpu.lowering.winograd import chosen_tile
from palmtop.backends.cpu.plan import CpuStep
from palmtop.backends.cpu.planner import Planner, usual_size
from palmtop.backends.lowering.arena import plan_arena
from palmtop.backends.lowering.buffers import Buffer, Storage, View
from palmtop.backends.lowering.builder import Group
from palmtop.backends.lowering.layout import Layout
from palmtop.backends.lowering.nodes import is_depthwise
from palmtop.graph import Dim, Graph, Input, Node, dims, ops

MAX_LAYERS = 4


def find_chains(graph: Graph, planner: Planner) -> list[Group]:
    chain_of: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if _can_run_in_bands(node, planner):
            chain = chain_of.get(node.inputs[0], [])
            if _can_extend(chain, node, graph, planner):
                chain.append(node)
            else:
                chain = [node]
            chain_of[node] = chain
    return [Group(chain, _lower_chain) for node, chain in chain_of.items() if chain[0] is node and len(chain) > 1]


def _can_run_in_bands(node: Node, planner: Planner) -> bool:
    if not isinstance(node.op, ops.WeightedLayer | ops.Pool) or node.rank != 4:
        return False
    if isinstance(node.inputs[0].op, ops.LayerNorm):  # it may write its result only as this layer's quantised rows
        return False
    tile = chosen_tile(node, planner)
    return not tile or ROW_MULTIPLE % (tile.vertical.output_size * tile.vertical.window.dilation) == 0


def _can_extend(chain: Sequence[Node], node: Node, graph: Graph, planner: Planner) -> bool:
    source, vertical = node.inputs[0], _vertical_axis(node)
    # Where windows overlap, neighbouring bands both compute the rows that they share. Only a cheap layer is worth that.
    overlaps = vertical.input_span(1) > vertical.stride
    is_cheap = not overlaps or is_depthwise(node) or isinstance(node.op, ops.Pool)
    is_only_reader = graph.only_user(source) is node and source not in node.inputs[1:]
    return (
        0 < len(chain) < MAX_LAYERS
        and is_cheap
        and is_only_reader
        and planner.keeps_in_bands(_usual_bytes(source), _weight_bytes([*chain, node]))
    )


def _lower_chain(build: CpuBuilder, chain: Sequence[Node]) -> View:
    """Lower the layers as a body that works on one band of symbolic height. `DepthFirst` calls its kernels."""
    last = chain[-1]
    is_layer = isinstance(last.op, ops.WeightedLayer)
    result = layers.product_result(build, last, last.shape) if is_layer else build.result(last)
    windows = tuple(node.op.window.vertical for node in chain if isinstance(node.op, ops.Conv | ops.Pool))
    graph, sources = _graph_of_one_band(build, chain)
    images = [(result, len(windows)), *sources]

    # To the body, the images are the caller's buffers, numbered as the step's operands are.
    result_band, *source_bands = (
        View(Buffer(Storage.INPUT if number else Storage.OUTPUT, position=number), _band_layout(view, level))
        for number, (view, level) in enumerate(images)
    )
    body = build.lower_graph(graph, source_bands, [result_band])
    arena = plan_arena(body)
    operands = [view for view, _ in images]

    def locate(view: View) -> InnerOperand:
        if view.buffer.storage is Storage.ARENA:
            return InnerOperand(None, arena.slot_of[view.buffer], view.offset)
        if view.buffer.storage is Storage.WEIGHTS:
            operands.append(view)
            return InnerOperand(len(operands) - 1, None, 0)
        return InnerOperand(view.buffer.position, None, view.offset)

    kernel = DepthFirst(
        tuple((step.kernel, tuple(map(locate, step.operands))) for step in body),
        tuple(map(tuple, arena.slots)),
        windows,
        chain[0].inputs[0].shape[1],
        tuple((view.layout, level) for view, level in images),
        build.planner.band_rows(_bytes_per_row(chain), ROW_MULTIPLE),
    )
    residuals = tuple(view for view, level in sources if level == len(windows))
    build.add_step(CpuStep(node=last, kernel=kernel, operands=(*operands,), overwritable=residuals, body=(*body,)))
    return result


def _graph_of_one_band(build: CpuBuilder, chain: Sequence[Node]) -> tuple[Graph, list[tuple[View, int]]]:
    """Return the chain as a graph over one band and, for each of its inputs, the whole image and its level."""
    inputs: list[Node] = []
    sources: list[tuple[View, int]] = []

    def band_input(node: Node, image: View, level: int) -> Node:
        sources.append((image, level))
        inputs.append(Input(f"image {len(sources)}", node.dtype, _band_layout(image, level).shape)())
        return inputs[-1]

    level = 0
    x = band_input(chain[0].inputs[0], build.view(chain[0].inputs[0]), level)
    for node in chain:
        op = node.op
        if isinstance(op, ops.Conv | ops.Pool):
            vertical = op.window.vertical._replace(output_size=rows_at(level + 1), pad_before=padding_at(level))
            op = replace(op, window=op.window._replace(vertical=vertical))
            level += 1
        extras = [band_input(extra, build.broadcast(extra, node.shape), level) for extra in node.inputs[3:]]
        x = op(x, *node.inputs[1:3], *extras, name=node.name)
    return Graph(tuple(inputs), {"result": x}), sources


def _band_layout(image: View, level: int) -> Layout:
    return replace(image.layout, shape=(1, rows_at(level), *image.layout.shape[2:]))


def _vertical_axis(node: Node) -> ops.WindowAxis:
    return node.op.window.vertical if isinstance(node.op, ops.Conv | ops.Pool) else ops.WindowAxis(node.shape[1])


def _usual_bytes(image: Node) -> int:
    return usual_size(dims.product(image.shape[1:])) * image.dtype.itemsize


def _weight_bytes(chain: Sequence[Node]) -> int:
    return sum(dims.fixed(weight.size) * weight.dtype.itemsize for node in chain for weight in node.inputs[1:2])


def _bytes_per_row(chain: Sequence[Node]) -> Dim:
    """Return the bytes that each further row of the result adds to the intermediate bands."""
    total: Dim = 0
    rows = 1
    for node in reversed(chain[1:]):
        rows *= _vertical_axis(node).stride
        total += rows * dims.product(node.inputs[0].shape[2:]) * node.inputs[0].dtype.itemsize
    return total
