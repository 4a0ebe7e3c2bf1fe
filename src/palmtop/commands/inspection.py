"""What a model is made of, what it would need, and which backends can take it. Nothing is timed."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from palmtop import hardware, importers
from palmtop.backends.backend import find_backend
from palmtop.backends.explanation import OpPlan
from palmtop.backends.layer_table import bytes_read, unique_names
from palmtop.backends.registry import BROWSER_BACKENDS, backend_names, exists_on
from palmtop.backends.settings import Settings
from palmtop.backends.signature import Signature
from palmtop.backends.web.browser.backend import find_browser_backend
from palmtop.commands.browser_support import browser_availability, browser_facts, planned_in_browser
from palmtop.commands.survey import availability, with_accelerators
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
from palmtop.profiling.executors.session import model_name, outside_this_process
from palmtop.profiling.modes.memory import largest_tensors
from palmtop.profiling.request import UserRequest
from palmtop.records.devices import Availability, CacheSizes
from palmtop.records.inspection import BackendSupport, InspectedOp, InspectedPlan, InspectedTensor, Inspection


def inspect_model(request: UserRequest, executor: Executor, progress: Progress) -> Inspection:
    name, settings = model_name(request.model), request.settings_for(executor.default_threads)
    progress("Reading the model")
    imported = importers.load(request.model).graph
    graph = imported if settings.no_optimize else optimize(imported)
    signature = Signature.of(graph)
    feed = _zeros(request, signature)
    sizes = sizes_of(signature, feed)
    names = unique_names(node for node in graph.nodes if node.inputs)
    operations = [_operation(layer, node, sizes) for node, layer in names.items()]
    device, plan, why_no_plan = executor.description, None, None
    try:
        plan = _plan(graph, settings, sizes, _caches(request.platform, device))
    except UnsupportedError as error:
        why_no_plan = str(error)
    progress("Asking each backend")
    if isinstance(executor, BrowserExecutor):
        browser, support = (
            browser_facts(executor),
            [_in_browser(executor, x, graph, settings) for x in executor.backends],
        )
    else:
        others = [x for x in backend_names() if exists_on(request.platform, x) and x not in BROWSER_BACKENDS]
        offers = {other: availability(other, device) for other in others}
        if device:
            with outside_this_process(request.model) as (_, source):
                offers[settings.backend] = with_accelerators(offers[settings.backend], executor, progress, source, feed)
        browser, support = {}, [_support(offer, graph, settings) for offer in offers.values()]
    return Inspection(
        model_name=name,
        machine=executor.machine,
        backend=settings.backend,
        precision=settings.precision,
        threads=settings.threads,
        inputs=[_port(x.name, node, sizes, x.default) for x, node in zip(signature.inputs, graph.inputs, strict=True)],
        outputs=[_port(name, node, sizes) for name, node in graph.outputs.items()],
        parameters=_parameters(imported.nodes),
        operations=sum(operation.operations for operation in operations),
        bytes=sum(operation.bytes for operation in operations),
        ops=operations,
        plan=plan,
        why_no_plan=why_no_plan,
        support=support,
        browser=browser,
    )


def _zeros(request: UserRequest, signature: Signature) -> Feed:
    interface = Interface.of(signature)
    usual = usual_image_sizes(interface, request.sizes, partial(importers.load_preprocessing, request.model))
    shapes = interface.shapes(request.sizes, usual)
    feed = {spec.name: np.zeros(shapes[spec.name], spec.dtype) for spec in signature.inputs}
    interface.check_obeyed(request.sizes, [feed])
    return feed


def _caches(platform: str, device: Description | None) -> hardware.Caches:
    if device:
        return device.processor.caches
    return hardware.CACHE_PROFILES[platform] if platform in ("android", "ios") else hardware.host().caches


def _port(name: str, node: Node, sizes: Sizes, default: int | None = None) -> InspectedTensor:
    declared = tuple(dim if isinstance(dim, int) else str(dim) for dim in node.shape)
    shape = dims.concrete(node.shape, sizes)
    return InspectedTensor(name=name, dtype=node.dtype.name, declared_shape=declared, shape=shape, default=default)


def _operation(name: str, node: Node, sizes: Sizes) -> InspectedOp:
    weights = node.inputs[1:3] if isinstance(node.op, ops.WeightedLayer) else ()
    moved = bytes_read(node) + sum(x.size * x.dtype.itemsize for x in (node, *weights))
    return InspectedOp(
        name=name,
        kind=node.op.kind,
        shape=dims.concrete(node.shape, sizes),
        operations=dims.evaluate(node.op.cost(node), sizes),
        bytes=0 if isinstance(node.op, ops.VIEWS) else dims.evaluate(moved, sizes),
    )


def _parameters(nodes: Sequence[Node]) -> int:
    """Scalars belong to formulas, and wide integers and booleans are indices and masks."""
    constants = (node for node in nodes if node.is_constant and node.rank and node.dtype.kind != "b")
    return sum(dims.fixed(x.size) for x in constants if x.dtype.kind not in "iu" or x.dtype.itemsize < 4)


def _plan(graph: Graph, settings: Settings, sizes: Sizes, caches: hardware.Caches) -> InspectedPlan:
    if settings.backend in BROWSER_BACKENDS:
        layer_table, steps = planned_in_browser(graph, settings).at(sizes, settings.threads), list[OpPlan]()
    else:
        layer_table, steps = find_backend(settings.backend).explain(graph, settings, sizes, caches)
    return InspectedPlan(
        weight_bytes=layer_table.weight_bytes,
        arena_bytes=layer_table.arena_bytes,
        largest_tensors=largest_tensors(layer_table),
        caches=CacheSizes(**caches._asdict()),
        steps=steps,
    )


def _in_browser(executor: BrowserExecutor, name: str, graph: Graph, settings: Settings) -> BackendSupport:
    offer = browser_availability(executor, name)
    own = None if offer.obstacle else find_browser_backend(name).unsupported_ops_in
    support = _support(offer, graph, settings, partial(own, info=executor.backend_features(name)) if own else None)
    supported = "not" if support.obstacle else "partly" if support.refusals else "fully"
    return support.model_copy(update={"supported": supported, "facts": offer.facts})


def _support(
    offer: Availability,
    graph: Graph,
    asked: Settings,
    refuse: Callable[[Graph, Settings], dict[Node, str]] | None = None,
) -> BackendSupport:
    name, obstacle = offer.backend, offer.obstacle
    if not obstacle and asked.precision not in offer.precisions:
        obstacle = f"It has no {asked.precision}. Use one of: {', '.join(offer.precisions)}."
    settings = asked.with_backend(name)
    try:
        refusals = describe_unsupported((refuse or find_backend(name).unsupported_ops)(graph, settings))
    except PalmtopError as error:
        return BackendSupport(backend=name, refusals=None, obstacle=obstacle or str(error))
    return BackendSupport(backend=name, refusals=refusals, obstacle=obstacle, accelerators=offer.accelerators)
