"""Intervals, by resampling whole groups."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000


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
        spec = spec or ".3f"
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
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sizes), size=len(sizes)) for _ in range(RESAMPLES))
    means = np.stack([sums[:, drawn].sum(1) / sizes[drawn].sum() for drawn in draws], axis=1)
    low, high = np.quantile(statistic(*means), [0.025, 0.975])
    return Estimate(float(statistic(*table.mean(1))), float(low), float(high))
