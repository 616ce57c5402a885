"""Intervals, by resampling whole groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
MOST_KEPT = 5000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def columns(self) -> dict[str, float]:
        """Its three numbers, under the suffixes that they take in a table."""
        return {"": self.value, "_low": self.low, "_high": self.high}

    def __format__(self, spec: str) -> str:
        # z keeps the sign off a zero.
        spec = (spec or ".3f").replace(".", "z.", 1)
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def bootstrap(
    columns: ArrayLike, groups: ArrayLike | None = None, statistic: Callable[..., np.ndarray] = lambda mean: mean
) -> Estimate:
    """A `statistic` of the means of `columns` ([rows], or [columns, rows]), with a percentile interval.

    Rows of one group, such as the tokens of a document, are drawn together. Pass paired measurements as columns
    of one call.
    """
    table = np.atleast_2d(np.asarray(columns, dtype=float))
    if not table.size or not np.isfinite(table).all():
        raise ValueError("An interval needs at least one row, and finite values.")
    member = np.arange(table.shape[1]) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    if len(member) != table.shape[1]:
        raise ValueError(f"There are {len(member)} groups for {table.shape[1]} rows; give one for each row.")
    sizes = np.bincount(member)
    sums = np.stack([np.bincount(member, column) for column in table])
    blocks = _kept_resamples(len(sizes)) if len(sizes) <= MOST_KEPT else _resamples(len(sizes))
    totals = np.concatenate([np.vstack([sums, sizes]) @ counts for counts in blocks], axis=1)
    # A resample can lack a class, and then has no statistic.
    with np.errstate(divide="ignore", invalid="ignore"):
        drawn = np.asarray(statistic(*totals[:-1] / totals[-1]))
    low, high = np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975])
    return Estimate(float(statistic(*table.mean(1))), float(low), float(high))


def resampled(statistic: Callable[[np.ndarray], float], groups: ArrayLike) -> Estimate:
    """For what is no function of means, such as a median. `statistic` takes the numbers of the rows that are drawn."""
    member = np.unique(np.asarray(groups), return_inverse=True)[1]
    rows = np.arange(len(member))
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = (column for block in _resamples(member.max() + 1) for column in block.T.astype(int))
        drawn = np.array([statistic(np.repeat(rows, column[member])) for column in counts])
    low, high = np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975])
    return Estimate(float(statistic(rows)), float(low), float(high))


def median(values: ArrayLike) -> Estimate:
    column = np.asarray(values, dtype=float)
    return resampled(lambda rows: float(np.median(column[rows])), range(len(column)))


def _resamples(groups: int) -> Iterator[np.ndarray]:
    """Blocks of [group, resample]: how often each group is drawn."""
    generator, block = np.random.default_rng(0), max(1, RESAMPLES * MOST_KEPT // groups)
    for first in range(0, RESAMPLES, block):
        draws = (generator.integers(groups, size=groups) for _ in range(min(block, RESAMPLES - first)))
        yield np.array([np.bincount(drawn, minlength=groups) for drawn in draws], dtype=float).T


@lru_cache(maxsize=2)
def _kept_resamples(groups: int) -> list[np.ndarray]:
    """A sweep takes hundreds of intervals over the same groups."""
    return list(_resamples(groups))
