"""The fraction of variance explained (FVE) by reconstructions.

FVE = 1 - mean |unit(prediction) - unit(v)|^2 / mean |unit(v) - m|^2, where m is the mean of the unit vectors and
is not rescaled.
"""

import numpy as np
from numpy.typing import ArrayLike

from nla.probes.bootstrap import Estimate, bootstrap


def fve(predictions: ArrayLike, vectors: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    return bootstrap([errors(predictions, vectors), spread(vectors)], groups, lambda error, total: 1 - error / total)


def fve_gain(after: ArrayLike, before: ArrayLike, vectors: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """The paired difference in FVE between two sets of predictions of the same vectors."""
    return bootstrap([errors(before, vectors) - errors(after, vectors), spread(vectors)], groups, np.divide)


def errors(predictions: ArrayLike, vectors: ArrayLike) -> np.ndarray:
    if np.shape(predictions) != np.shape(vectors):
        raise ValueError(
            f"Predictions of shape {np.shape(predictions)} do not pair with vectors of {np.shape(vectors)}."
        )
    return np.square(_unit(predictions) - _unit(vectors)).sum(-1)


def spread(vectors: ArrayLike) -> np.ndarray:
    units = _unit(vectors)
    if units.ndim != 2 or (units == units[:1]).all():
        raise ValueError("FVE needs [rows, width] vectors that are not all the same.")
    return np.square(units - units.mean(0)).sum(-1)


def _unit(vectors: ArrayLike) -> np.ndarray:
    array = np.asarray(vectors).astype(float)
    return array / np.linalg.norm(array, axis=-1, keepdims=True)
