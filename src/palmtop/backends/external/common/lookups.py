"""Finds the tables that a model's inputs index, in a graph of any format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from palmtop.backends.signature import Signature
from palmtop.graph import INT64, Graph, Node, ops

Tensor = TypeVar("Tensor")


class Table(NamedTuple):
    name: str
    least: int  # negative if an index may count from the end
    rows: int


def describe_inputs(
    signature: Signature, sources: Sequence[Tensor], follow: Callable[[Tensor], Iterable[Tensor | Table]]
) -> dict[str, Any]:
    """The `signature` and `lookups` of a manifest.

    `follow` gives the tables that a tensor indexes, and the tensors that hold all its values unchanged.
    """
    specs, lookups = [], []
    for place, (spec, source) in enumerate(zip(signature.inputs, sources, strict=True)):
        tables, pending = [], [source] * (spec.dtype.kind in "iu")
        while pending:
            for found in follow(pending.pop()):
                if isinstance(found, Table):
                    tables.append(found)
                else:
                    pending.append(found)
        lookups += [(place, spec.name, *table) for table in dict.fromkeys(tables)]
        rows = filter(None, (spec.table_rows, *(table.rows for table in tables)))
        specs.append(spec._replace(table_rows=min(rows, default=None)))
    return {"signature": signature._replace(inputs=tuple(specs)).to_json(), "lookups": lookups}


def describe_graph(graph: Graph) -> dict[str, Any]:
    def follow(node: Node) -> Iterator[Node | Table]:
        for user in graph.users[node]:
            if isinstance(user.op, ops.Gather) and user.inputs[1] is node:
                if isinstance(rows := user.inputs[0].shape[user.op.axis], int):
                    yield Table(user.inputs[0].name or user.name, user.op.min_index(rows), rows)
            elif isinstance(user.op, ops.Reshape | ops.Transpose | ops.Broadcast) or user.op == ops.Cast(INT64):
                yield user

    return describe_inputs(Signature.of(graph), graph.inputs, follow)
