"""The statistics of priming: what predicts it, where it sets in, and whether a mitigation does more than learn less."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import pearsonr, rankdata

from nla.probes.bootstrap import Estimate, bootstrap, median, resampled
from nla.probes.scores import correlation

FEWEST_GROUPS = 6
FEWEST_ROWS = 4
FEWEST_ON_A_SIDE = 5
PERMUTATIONS = 999
# In orders of magnitude. Under this there is no priming to cut.
LEAST_PRIMING = 0.02


def clusters(keywords: ArrayLike) -> np.ndarray:
    """Samples of one keyword are alike, so keywords are what is resampled, where there are enough of them."""
    names = np.asarray(keywords)
    return names if len(set(names)) >= FEWEST_GROUPS else np.arange(len(names))


def centred(values: ArrayLike, keywords: ArrayLike) -> np.ndarray:
    column = pd.Series(np.asarray(values, dtype=float))
    rest = (column - column.groupby(np.asarray(keywords)).transform("mean")).to_numpy()
    # What differs by no more than rounding is constant.
    return np.where(np.abs(rest) > 1e-5 * column.abs().max(), rest, 0.0)


def associated(first: ArrayLike, second: ArrayLike, keywords: ArrayLike) -> Estimate:
    """Pearson's correlation. A bootstrap over a few rows is too narrow, so the interval also covers Fisher's."""
    x, y = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if len(x) < FEWEST_ROWS or not np.ptp(x) or not np.ptp(y):
        return Estimate(0.0, -1.0, 1.0)
    found, (low, high) = correlation(x, y, clusters(keywords)), pearsonr(x, y).confidence_interval()
    return Estimate(found.value, min(found.low, float(low)), max(found.high, float(high)))


def relations(predictor: ArrayLike, priming: ArrayLike, keywords: ArrayLike) -> dict[str, Estimate]:
    """`within` takes away each keyword's mean, and is absent where either side does not vary within one."""
    x, y, names = np.asarray(predictor), np.asarray(priming), np.asarray(keywords)
    found = {"overall": associated(x, y, names), "rank": associated(rankdata(x), rankdata(y), names)}
    if (rest := centred(x, names)).any() and centred(y, names).any():
        repeated = pd.Series(names).duplicated(keep=False).to_numpy()
        found["within"] = associated(rest[repeated], centred(y, names)[repeated], names[repeated])
    return found


def contrast(values: ArrayLike, below: ArrayLike, keywords: ArrayLike) -> Estimate | None:
    """The mean of the rows `below` less that of the others, comparing only rows of one keyword."""
    side = centred(below, keywords)
    if np.count_nonzero(side) < FEWEST_ROWS:
        return None
    return bootstrap([side * centred(values, keywords), side * side], clusters(keywords), np.divide)


def threshold(predictor: ArrayLike, priming: ArrayLike, keywords: ArrayLike) -> Estimate | None:
    """The value below which priming is highest above the rest, within keywords.

    Some split is always best, so there is none unless it beats 95% of those with priming shuffled within keywords.
    """
    order = np.argsort(predictor)
    x, y, names = np.asarray(predictor)[order], centred(priming, keywords)[order], np.asarray(keywords)[order]
    if len(x) <= 2 * FEWEST_ON_A_SIDE:
        return None

    def gains(values: np.ndarray) -> np.ndarray:
        sizes = np.arange(1, len(values))
        return np.cumsum(values - values.mean())[:-1] / np.sqrt(sizes * sizes[::-1])

    def split(rows: np.ndarray) -> float:
        inner = gains(y[rows])[FEWEST_ON_A_SIDE - 1 : 1 - FEWEST_ON_A_SIDE]
        return float(x[rows][FEWEST_ON_A_SIDE - 1 + inner.argmax() :][:2].mean())

    generator, homes, shuffled, chance = np.random.default_rng(0), np.argsort(names), y.copy(), []
    for _ in range(PERMUTATIONS):
        shuffled[homes] = y[np.lexsort((generator.random(len(y)), names))]
        chance.append(gains(shuffled).max())
    return resampled(split, range(len(x))) if gains(y).max() > np.quantile(chance, 0.95) else None


def at_equal_memorization(memorization: float, learned: ArrayLike, primed: ArrayLike) -> float:
    """The priming of plain training, step by step, where it first memorized as much; at its end if it never did."""
    reached, primed = np.maximum.accumulate(np.append(0.0, learned)), np.append(0.0, primed)
    if memorization >= reached[-1]:
        return float(primed[-1])
    step = max(1, int(np.searchsorted(reached, memorization)))
    return float(np.interp(memorization, reached[step - 1 : step + 1], primed[step - 1 : step + 1]))


@dataclass(frozen=True)
class Mitigated:
    priming: Estimate
    reference: Estimate
    """The medians of log10 S_prime, with the mitigation and for plain training that memorized as much."""
    change: Estimate
    """The mean of the paired differences."""
    cut: Estimate | None
    """The share of the median S_prime's excess over 1 that is gone."""


def mitigated(priming: ArrayLike, reference: ArrayLike) -> Mitigated:
    own, plain = np.asarray(priming, dtype=float), np.asarray(reference, dtype=float)

    def cut(rows: np.ndarray) -> float:
        left, given = (10 ** np.median(each[rows]) - 1 for each in (own, plain))
        return 1 - max(left, 0) / given if given > 0 else np.nan

    share = resampled(cut, range(len(own))) if np.median(plain) > LEAST_PRIMING else None
    return Mitigated(median(own), median(plain), bootstrap(own - plain), share)
