"""Polynomial approximations of functions such as exp and erf, fitted while the kernels are generated."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from palmtop.graph import Array

FINE = 2e-7
"""A tolerance close to the rounding error of float32."""


def fit(function: Callable[[Any], Any], low: float, high: float, tolerance: float) -> Array:
    """Return the coefficients, constant first, of the lowest-degree Chebyshev interpolant within `tolerance`."""
    points = np.linspace(low, high, 201)
    candidates = (Chebyshev.interpolate(function, degree, (low, high)) for degree in range(1, 30))
    best = next(curve for curve in candidates if np.abs(curve(points) - function(points)).max() <= tolerance)
    return np.asarray(best.convert(kind=Polynomial).coef)
