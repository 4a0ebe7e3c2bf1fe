"""Rewrites a graph until a backend has a kernel for every node, and reports the nodes for which that cannot be done.

A backend states what it takes as a `KernelTable`. The other modules of this package hold rewrites that several
backends list in their tables.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

from palmtop.errors import UnsupportedError
from palmtop.graph import Constant, Graph, Input, Node, Op, Rule, ops, rewrite
from palmtop.passes.fold import folding_rules

OpKey: TypeAlias = Op | type[Op]
"""A key in a table of kernels: one op, such as `ops.add`, or every op of a class, such as `ops.Slice`.

A class matches only the ops of exactly that class. Each of its subclasses needs a key of its own.
"""

Check: TypeAlias = Callable[[Graph], Mapping[Node, str]]
"""Returns the nodes of a rewritten graph that their kernels cannot take, each with the reason."""

Kernel = TypeVar("Kernel")


@dataclass(frozen=True)
class KernelTable:
    """What a backend takes.

    `kernels` should be the very mapping that the backend's lowering dispatches on, so that the two cannot disagree.
    Inputs and constants need no entry. An op without one is replaced by its decomposition.
    """

    kernels: Container[OpKey]
    check: Check | None = None  # for limits on types, ranks and sizes
    passes: Sequence[Callable[[Graph], Graph]] = ()  # run once each, in order, before any rule
    rules: Sequence[Rule] = ()  # tried on each node before its own decomposition, until none fires
    folds_constants: bool = False  # whether to compute now what the rewrites leave depending only on constants

    def has_kernel(self, op: Op) -> bool:
        """A fused op has a kernel only if every op inside it has one too."""
        if isinstance(op, Input | Constant):
            return True
        return is_listed(self.kernels, op) and all(self.has_kernel(term.op) for term in _fused_terms(op))


class Legalized(NamedTuple):
    """`graph` is the rewritten graph. `unsupported` is keyed by nodes of the graph that `legalize` was given."""

    graph: Graph
    unsupported: dict[Node, str]

    def require(self, backend: str) -> Graph:
        """Return the rewritten graph, or raise one error that names every kind of unsupported node."""
        if self.unsupported:
            lines = [f"The {backend} backend cannot run this model:", *describe_unsupported(self.unsupported)]
            raise UnsupportedError("\n  ".join(lines))
        return self.graph


def legalize(graph: Graph, table: KernelTable) -> Legalized:
    """Decompose the graph's ops until the table covers each node, or nothing is left to decompose."""
    rewritten = _rewrite_for(graph, table)
    return Legalized(rewritten, _trace_unsupported(graph, table) if _find_unsupported(rewritten, table) else {})


def is_listed(kernels: Container[OpKey], op: Op) -> bool:
    return type(op) in kernels or op in kernels


def kernel_for(kernels: Mapping[OpKey, Kernel], op: Op) -> Kernel:
    """Look up an op that is listed in a table of kernels. An entry for the op itself comes before one for its class."""
    return kernels[op] if op in kernels else kernels[type(op)]


def check_each(why_unsupported: Callable[[Node], str | None]) -> Check:
    """Make a `Check` from a function that judges one node at a time."""
    return lambda graph: {node: reason for node in graph.nodes if (reason := why_unsupported(node))}


def describe_unsupported(unsupported: Mapping[Node, str]) -> list[str]:
    """Return one line for each kind of op and reason, which names the first such node and counts the others."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node, reason in unsupported.items():
        groups.setdefault((node.op.kind, reason), []).append(node)
    lines = []
    for (kind, reason), (first, *others) in groups.items():
        more = f" and {len(others)} more" if others else ""
        lines.append(f"{kind} at {first.name!r}{more}: {reason}")
    return lines


def _fused_terms(op: Op) -> Sequence[ops.Term]:
    match op:
        case ops.Formula():
            return op.terms
        case ops.ReduceFormula():
            return op.formula.terms
        case ops.WeightedLayer():
            return op.epilogue.terms
    return ()


def _rewrite_for(graph: Graph, table: KernelTable) -> Graph:
    def decompose(node: Node) -> Node | None:
        if table.has_kernel(node.op):
            return None
        if isinstance(node.op, ops.WeightedLayer) and node.op.epilogue.terms:  # the layer alone may have a kernel
            return node.op.split_epilogue(node)
        return node.op.decompose(*node.inputs)

    for run_pass in table.passes:
        graph = run_pass(graph)
    folding = folding_rules() if table.folds_constants else ()
    return rewrite(graph, *table.rules, *folding, decompose)


def _find_unsupported(rewritten: Graph, table: KernelTable) -> dict[Node, str]:
    beyond_limits = table.check(rewritten) if table.check else {}
    missing = {x: f"there is no kernel for {x.op.kind}" for x in rewritten.nodes if not table.has_kernel(x.op)}
    return {**beyond_limits, **missing}


def _trace_unsupported(graph: Graph, table: KernelTable) -> dict[Node, str]:
    """Find which of the graph's own nodes each unsupported node of the rewritten graph came from.

    Passes do not record where their nodes come from, but all of them keep a graph's outputs. So the graph is rewritten
    again with every node as an output. A new node then comes from the earliest node whose value depends on it.
    """
    keys = {node: str(number) for number, node in enumerate(graph.nodes)}
    exposed = _rewrite_for(replace(graph, outputs={key: node for node, key in keys.items()}), table)
    outputs = {name: exposed.outputs[keys[node]] for name, node in graph.outputs.items()}
    reasons = _find_unsupported(replace(exposed, outputs=outputs), table)

    unsupported: dict[Node, str] = {}
    new_nodes = iter(exposed.nodes)  # in the order of the outputs that first need them
    seen: set[Node] = set()
    for node, key in keys.items():
        while exposed.outputs[key] not in seen:
            new_node = next(new_nodes)
            seen.add(new_node)
            if new_node in reasons:
                unsupported.setdefault(node, reasons[new_node])
    assert unsupported, "exposing the nodes of a graph must not make it supported"
    return unsupported
