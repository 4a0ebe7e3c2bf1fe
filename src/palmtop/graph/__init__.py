"""The typed graph that importers build, passes rewrite and backends run."""

from palmtop.graph.dims import Dim, Shape, Sizes, symbol
from palmtop.graph.graph import Graph, Rule, rewrite, substitute
from palmtop.graph.interpreter import interpret
from palmtop.graph.node import BOOL, FLOAT32, INT64, Array, Constant, DType, GraphError, Input, Node, Op, constant

__all__ = [
    "BOOL", "FLOAT32", "INT64", "Array", "Constant", "DType", "Dim", "Graph", "GraphError", "Input", "Node", "Op",
    "Rule", "Shape", "Sizes", "constant", "interpret", "rewrite", "substitute", "symbol",
]  # fmt: skip
