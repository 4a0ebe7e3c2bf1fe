"""Graph rewrites that keep a model's outputs the same. `optimize` runs the ones that every backend wants."""

from palmtop.passes.optimize import optimize

__all__ = ["optimize"]
