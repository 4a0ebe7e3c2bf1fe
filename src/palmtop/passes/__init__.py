"""Graph to graph, with the same outputs."""

from palmtop.passes.optimize import optimize

__all__ = ["optimize"]
