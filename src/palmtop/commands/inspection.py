"""The work of `palmtop inspect`: a model's ops and costs, its memory plan, and which backends can run it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from palmtop import hardware, importers
from palmtop.backends.backend import find_backend
from palmtop.backends.layer_table import bytes_read, unique_names
from palmtop.backends.registry import BROWSER_BACKENDS, backend_names, exists_on
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.commands.availability import availability, browser_availability, with_accelerators
from palmtop.commands.browser_support import browser_facts
from palmtop.errors import PalmtopError, UnsupportedError
from palmtop.graph import Graph, Node, Sizes, dims, ops
from palmtop.inputs import Feed
from palmtop.inputs.sizes import Interface, sizes_of
from palmtop.inputs.workload import usual_image_sizes
from palmtop.machines.description import Description
from palmtop.machines.process import Progress
from palmtop.passes import optimize
from palmtop.passes.legalize import describe_unsupported
from palmtop.profiling.executors.browser import BrowserExecutor
from palmtop.profiling.executors.executor import Executor
from palmtop.profiling.model_source import model_name, outside_this_process
from palmtop.profiling.modes.memory import largest_tensors
from palmtop.profiling.request import UserRequest
from palmtop.records.devices import Availability, CacheSizes
from palmtop.records.inspection import BackendSupport, InspectedOp, InspectedPlan, InspectedTensor, Inspection


def inspect_model(request: UserRequest, executor: Executor, progress: Progress) -> Inspection:
    settings = request.settings_for(executor.default_threads)
    progress("Reading the model")
    imported = importers.load(request.model).graph
    graph = imported if settings.no_optimize else optimize(imported)
    signature = Signature.of(graph)
    feed = _zero_inputs(request, signature)
    sizes = sizes_of(signature, feed)
    names = unique_names(node for node in graph.nodes if node.inputs)
    inspected_ops = [_op(name, node, sizes) for node, name in names.items()]

    plan = why_no_plan = None
    try:
        plan = _plan(graph, settings, sizes, _caches(request.platform, executor.description))
    except UnsupportedError as error:
        why_no_plan = str(error)

    progress("Asking each backend")
    if isinstance(executor, BrowserExecutor):
        browser = browser_facts(executor)
        support = [_browser_support(executor, name, graph, settings) for name in executor.backends]
    else:
        browser = {}
        availabilities = _availabilities(request, executor, feed, progress)
        support = [_support(available, graph, settings) for available in availabilities]

    inputs = zip(signature.inputs, graph.inputs, strict=True)
    return Inspection(
        model_name=model_name(request.model),
        machine=executor.machine,
        backend=settings.backend,
        precision=settings.precision,
        threads=settings.threads,
        inputs=[_tensor(spec.name, node, sizes, spec.default) for spec, node in inputs],
        outputs=[_tensor(name, node, sizes) for name, node in graph.outputs.items()],
        parameters=_count_parameters(imported.nodes),
        operations=sum(op.operations for op in inspected_ops),
        bytes=sum(op.bytes for op in inspected_ops),
        ops=inspected_ops,
        plan=plan,
        why_no_plan=why_no_plan,
        support=support,
        browser=browser,
    )


def _zero_inputs(request: UserRequest, signature: Signature) -> Feed:
    """Inputs of the sizes that the user asked for, or else of the model's usual sizes."""
    interface = Interface.of(signature)
    usual = usual_image_sizes(interface, request.sizes, partial(importers.load_preprocessing, request.model))
    shapes = interface.shapes(request.sizes, usual)
    feed = {spec.name: np.zeros(shapes[spec.name], spec.dtype) for spec in signature.inputs}
    interface.check_obeyed(request.sizes, [feed])
    return feed


def _caches(platform: str, device: Description | None) -> hardware.Caches:
    """The caches to plan for: the device's, or those typical of a phone platform, or this machine's."""
    if device:
        return device.processor.caches
    return hardware.CACHE_PROFILES[platform] if platform in ("android", "ios") else hardware.host().caches


def _tensor(name: str, node: Node, sizes: Sizes, default: int | None = None) -> InspectedTensor:
    declared = tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape)
    shape = dims.concrete(node.shape, sizes)
    return InspectedTensor(name=name, dtype=node.dtype.name, declared_shape=declared, shape=shape, default=default)


def _op(name: str, node: Node, sizes: Sizes) -> InspectedOp:
    weights = node.inputs[1:3] if isinstance(node.op, ops.WeightedLayer) else ()
    moved = bytes_read(node) + sum(x.size * x.dtype.itemsize for x in (node, *weights))
    return InspectedOp(
        name=name,
        kind=node.op.kind,
        shape=dims.concrete(node.shape, sizes),
        operations=dims.evaluate(node.op.cost(node), sizes),
        bytes=0 if isinstance(node.op, ops.VIEWS) else dims.evaluate(moved, sizes),
    )


def _count_parameters(nodes: Sequence[Node]) -> int:
    """Count the model's weights.

    Three kinds of constant are left out: scalars belong to formulas, booleans are masks, and integers of 32 bits or
    more are indices.
    """
    constants = (node for node in nodes if node.is_constant and node.rank and node.dtype.kind != "b")
    return sum(dims.fixed(x.size) for x in constants if x.dtype.kind not in "iu" or x.dtype.itemsize < 4)


def _plan(graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> InspectedPlan:
    layer_table, steps = find_backend(settings.backend).explain(graph, settings, sizes, caches)
    return InspectedPlan(
        weight_bytes=layer_table.weight_bytes,
        arena_bytes=layer_table.arena_bytes,
        largest_tensors=largest_tensors(layer_table),
        caches=CacheSizes(**caches._asdict()),
        steps=steps,
    )


def _availabilities(request: UserRequest, executor: Executor, feed: Feed, progress: Progress) -> list[Availability]:
    """The availability of each of the platform's backends that needs no browser.

    On a device, the backend that the user chose also lists its accelerators, with the model's ops that each takes.
    """
    names = [name for name in backend_names() if exists_on(request.platform, name) and name not in BROWSER_BACKENDS]
    found = {name: availability(name, executor.description) for name in names}
    if executor.description:
        chosen = request.settings.backend
        with outside_this_process(request.model) as (_, source):
            found[chosen] = with_accelerators(found[chosen], executor, progress, source, feed)
    return list(found.values())


def _browser_support(executor: BrowserExecutor, name: str, graph: Graph, settings: Settings) -> BackendSupport:
    available = browser_availability(executor, name)
    if available.obstacle:
        support = _support(available, graph, settings)
    else:
        in_this_browser = partial(find_browser_backend(name).unsupported_ops_in, info=executor.backend_features(name))
        support = _support(available, graph, settings, in_this_browser)
    if support.obstacle:
        supported = "not"
    elif support.refusals:
        supported = "partly"
    else:
        supported = "fully"
    return support.model_copy(update={"supported": supported, "facts": available.facts})


def _support(
    available: Availability,
    graph: Graph,
    settings: Settings,
    find_unsupported: Callable[[Graph, Settings], dict[Node, str]] | None = None,
) -> BackendSupport:
    """Whether one backend can run the model. Its unsupported ops are listed even if it cannot run on this device."""
    name = available.backend
    obstacle = available.obstacle
    if not obstacle and settings.precision not in available.precisions:
        obstacle = f"It has no {settings.precision}. Use one of: {', '.join(available.precisions)}."
    try:
        find_unsupported = find_unsupported or find_backend(name).unsupported_ops
        unsupported = describe_unsupported(find_unsupported(graph, settings.with_backend(name)))
    except PalmtopError as error:
        return BackendSupport(backend=name, refusals=None, obstacle=obstacle or str(error))
    return BackendSupport(backend=name, refusals=unsupported, obstacle=obstacle, accelerators=available.accelerators)
