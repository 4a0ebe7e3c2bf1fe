"""Measures or guesses how large each channel of a layer's input is, which `rotation` needs for its smoothing scales.

A transformer parks unused attention on one token, such as [SEP], whose row is nearly all in one or two channels. The
rounding errors that those channels cause swamp the rest of that row, and in a text of one word it is a third of the
answer. Training leaves marks on such channels, so they can be scaled down with no data. A wrong guess costs a little
precision in that channel, and never changes what the layer means.

The constants were fitted on BERT-base with texts of one to three words. Nearby values do as well.
"""

import numpy as np

from palmtop.graph import Array

VARIANCE_FLOOR = 0.02
"""The share of the mean variance that is added to each channel's, since one that was quiet may not always be."""

MAX_GUESS = 30
"""No channel is guessed to be more than this many times as large as an ordinary one."""
GAMMA_WEIGHT = 10
USUAL_BETA = 1.5  # times the median beta
USUAL_PEAK = 6  # times the median of each channel's largest weight

_TINY = 1e-30


def measured(deviations: Array) -> Array:
    """Return the magnitudes from each channel's standard deviation on real inputs."""
    variance = np.square(deviations, dtype=np.float64)
    return np.asarray(np.sqrt(variance / max(variance.mean(), _TINY) + VARIANCE_FLOOR))


def guess_from_norm(gamma: Array, beta: Array) -> Array:
    """Guess for the result of a LayerNorm. A huge channel has an unusually small or large gamma, or a large beta."""
    by_gamma = 1 + GAMMA_WEIGHT * np.square(np.log(_over_median(gamma)))
    by_beta = _over_median(beta) / USUAL_BETA
    return np.asarray(np.minimum(np.maximum(by_gamma, by_beta), MAX_GUESS))


def guess_from_weights(weight: Array) -> Array:
    """Guess for any other input. The few channels with huge activations are those that meet a huge weight."""
    peaks = np.maximum(weight.max(0), -weight.min(0))
    return np.asarray(np.minimum(1 + np.square(_over_median(peaks) / USUAL_PEAK), MAX_GUESS))


def _over_median(values: Array) -> Array:
    """Return each magnitude as a multiple of the median of those that are not zero. A zero gives 1."""
    sizes = np.abs(values, dtype=np.float64)
    return np.where(sizes > 0, sizes / np.median(sizes[sizes > 0]), 1) if (sizes > 0).any() else np.ones(len(sizes))
