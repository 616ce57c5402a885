"""Scores of predictions, each with its interval."""

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy.special import ndtri

from nla.probes.bootstrap import Estimate, bootstrap


def correlation(first: ArrayLike, second: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """Pearson's. It is 0 where either side does not vary."""
    x, y = (each - each.mean() for each in (np.asarray(first, dtype=float), np.asarray(second, dtype=float)))
    x, y = x / (np.abs(x).max() or 1), y / (np.abs(y).max() or 1)

    def pearson(x: np.ndarray, y: np.ndarray, xx: np.ndarray, yy: np.ndarray, xy: np.ndarray) -> np.ndarray:
        spread = np.maximum(xx - x * x, 0) * np.maximum(yy - y * y, 0)
        return np.clip((xy - x * y) / np.sqrt(np.where(spread > 1e-18, spread, np.inf)), -1, 1)

    return bootstrap([x, y, x * x, y * y, x * y], groups, pearson)


def r_squared(predictions: ArrayLike, truth: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    truth = np.asarray(truth, dtype=float)
    columns = [np.square(np.asarray(predictions) - truth), np.square(truth - truth.mean())]
    return bootstrap(columns, groups, lambda error, total: 1 - error / total)


def placements(scores: ArrayLike, positive: ArrayLike, strata: ArrayLike | None = None) -> np.ndarray:
    """The share of the other class, in its stratum, that each row is ranked rightly against. Ties count half."""
    scores, positive = np.asarray(scores, dtype=float), np.asarray(positive, dtype=bool)
    strata = np.zeros(len(scores)) if strata is None else np.asarray(strata)
    placed = np.full(len(scores), 0.5)
    for stratum in np.unique(strata):
        inside = strata == stratum
        for sign, own in ((1, positive[inside]), (-1, ~positive[inside])):
            if own.any() and not own.all():
                values = sign * scores[inside]
                placed[np.flatnonzero(inside)[own]] = (
                    scipy.stats.rankdata(values)[own] - scipy.stats.rankdata(values[own])
                ) / (~own).sum()
    return placed


def auc(
    scores: ArrayLike, positive: ArrayLike, groups: ArrayLike | None = None, strata: ArrayLike | None = None
) -> Estimate:
    """The area under the ROC curve. With `strata`, such as folds with their own fits, only rows of one are compared."""
    return mean_placement(placements(scores, positive, strata), positive, groups)


def mean_placement(placed: np.ndarray, positive: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """An AUC from its placements, or a paired gain in AUC from their differences. Each class's error adds (DeLong)."""
    yes = np.asarray(positive, dtype=bool)
    if yes.all() or not yes.any():
        raise ValueError("An AUC needs rows of both classes.")
    value = (placed[yes].mean() + placed[~yes].mean()) / 2

    def both(first: np.ndarray, firsts: np.ndarray, second: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return np.clip(first / firsts + second / seconds - value, -1 if placed.min() < 0 else 0, 1)

    return bootstrap([placed * yes, yes, placed * ~yes, ~yes], groups, both)


def clears(estimate: Estimate, null: float, tests: int) -> bool:
    """Whether the best of so many `tests` differs from `null`, once its interval is widened for them (Bonferroni)."""
    reach = estimate.value - estimate.low if estimate.value > null else estimate.high - estimate.value
    return bool(abs(estimate.value - null) > reach * ndtri(0.025 / tests) / ndtri(0.025))


def proportion(hits: ArrayLike) -> Estimate:
    """Of independent trials. The exact interval, since a bootstrap has no width where all or none hit."""
    hits = np.asarray(hits, dtype=bool)
    return Estimate(float(hits.mean()), *map(float, scipy.stats.binomtest(int(hits.sum()), len(hits)).proportion_ci()))
