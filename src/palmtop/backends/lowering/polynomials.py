"""Polynomials that stand in for functions, fitted while kernels are generated."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from palmtop.graph import Array

FINE = 2e-7
"""An error that float32 barely shows."""


def fit(function: Callable[[Any], Any], low: float, high: float, tolerance: float) -> Array:
    """Coefficients, constant first, of the shortest Chebyshev interpolant that is within `tolerance`."""
    points = np.linspace(low, high, 201)
    candidates = (Chebyshev.interpolate(function, degree, (low, high)) for degree in range(1, 30))
    best = next(curve for curve in candidates if np.abs(curve(points) - function(points)).max() <= tolerance)
    return np.asarray(best.convert(kind=Polynomial).coef)
