"""Forecasts as arrays: probabilities of each row's options, padded with zeros, and the true option's place."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.folds import assign_folds

Probabilities = Float[np.ndarray, "row option"]
Outcomes = Int[np.ndarray, " row"]

# Elo's usual step of 24 points in 400, in log odds.
ELO_STEP = 24 * np.log(10) / 400
FLOOR = 1e-6
CALIBRATION_BINS = 6


def padded(rows: Sequence[ArrayLike]) -> Probabilities:
    table = np.zeros((len(rows), max(map(np.size, rows))))
    for place, row in zip(table, rows, strict=True):
        place[: np.size(row)] = row
    return table


def credit(probabilities: Probabilities, outcomes: Outcomes) -> Float[np.ndarray, " row"]:
    """1 where the likeliest option is true. Options that tie share it."""
    best = np.isclose(probabilities, probabilities.max(1, keepdims=True), rtol=0, atol=1e-9)
    return best[np.arange(len(best)), outcomes] / best.sum(1)


def elo(days: ArrayLike, options: Sequence[Sequence[Hashable]], outcomes: Outcomes) -> Probabilities:
    """Each row's forecast from the ratings that the rows of earlier days left. Fixed options get their base rate."""
    days, ratings = np.asarray(days), dict.fromkeys((name for own in options for name in own), 0.0)
    forecasts: dict[int, np.ndarray] = {}
    for _, same_day in groupby(np.argsort(days, kind="stable"), key=days.__getitem__):
        fresh = {row: softmax([ratings[name] for name in options[row]]) for row in same_day}
        for row, chances in fresh.items():
            for place, name in enumerate(options[row]):
                ratings[name] += ELO_STEP * ((place == outcomes[row]) - chances[place])
        forecasts |= fresh
    return padded([forecasts[row] for row in range(len(days))])


def added_skill(model: Probabilities, baseline: Probabilities, outcomes: Outcomes, groups: np.ndarray) -> Estimate:
    """The held-out log loss that is saved, in nats, by weighing the model in with the recalibrated baseline."""
    offered = np.where((model > 0) | (baseline > 0), 0, -np.inf)
    logs, folds = np.log(np.stack([baseline, model], axis=-1).clip(FLOOR)), assign_folds(groups).numpy()

    def losses(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chances = log_softmax(logs[rows, :, : len(weights)] @ weights + offered[rows], axis=1)
        return -chances[np.arange(len(chances)), outcomes[rows]]

    saved = np.zeros(len(outcomes))
    for held in (folds == fold for fold in np.unique(folds)):
        for sign, count in ((1, 1), (-1, 2)):
            # The penalty keeps a forecast that is always right from an infinite weight.
            fit = minimize(lambda w, rows: losses(w, rows).sum() + w @ w / 8, np.zeros(count), args=(~held,))
            saved[held] += sign * losses(fit.x, held)
    return bootstrap(saved, groups)


@dataclass(frozen=True)
class Calibration:
    confidence: list[float]
    accuracy: list[Estimate]


def calibration(probabilities: Probabilities, outcomes: Outcomes) -> Calibration:
    """How often the likeliest option is true, in equally large bins of its probability."""
    confidence, right = probabilities.max(1), credit(probabilities, outcomes)
    bins = np.array_split(np.argsort(confidence, kind="stable"), max(1, min(CALIBRATION_BINS, len(right) // 10)))
    return Calibration([float(confidence[rows].mean()) for rows in bins], [bootstrap(right[rows]) for rows in bins])


def look_ahead(
    probabilities: Probabilities, outcomes: Outcomes, membership: np.ndarray, groups: np.ndarray
) -> Estimate:
    """The coefficient of forecast times membership, where the outcome is regressed on both and their product.

    Each option of a row is an observation. `membership` is standardised. (Gao, Jiang and Yan, arXiv 2512.23847.)
    """
    rows, places = np.nonzero(probabilities > 0)
    even = 1 / (probabilities > 0).sum(1)[rows]
    forecast, truth, known = probabilities[rows, places] - even, (places == outcomes[rows]) - even, membership[rows]
    inputs = np.stack([np.ones(len(rows)), forecast, known, forecast * known])

    def product(*means: np.ndarray) -> np.ndarray:
        moments = np.moveaxis(np.reshape(means, (4, 5, -1)), -1, 0)
        return (np.linalg.pinv(moments[..., :4]) @ moments[..., 4:])[:, 3, 0].reshape(np.shape(means[0]))

    return bootstrap((inputs[:, None] * np.vstack([inputs, truth])).reshape(20, -1), groups[rows], product)
