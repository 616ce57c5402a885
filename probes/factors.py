"""Collaborative filtering: factor analysis of a table with gaps, by expectation maximisation."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

ROUNDS = 40
# Of a column's variance. Without a floor, a factor can take one column for its own and predict no other.
LEAST_NOISE = 0.1
ROWS_AT_ONCE = 4096

Table = Float[np.ndarray, "row column"]
"""With NaN in its gaps."""


@dataclass(frozen=True)
class Factors:
    means: Float[np.ndarray, " column"]
    loadings: Float[np.ndarray, "column factor"]
    noise: Float[np.ndarray, " column"]

    @classmethod
    def fit(cls, table: Table, size: int, seed: int) -> "Factors":
        seen = ~np.isnan(table)
        counts = seen.sum(0).clip(1)
        means = np.nansum(table, 0) / counts
        centred = np.nan_to_num(table - means)
        variances = np.square(centred).sum(0) / counts + 1e-4
        factors = cls(means, np.random.default_rng(seed).normal(0, 0.05, (len(means), size)), variances)
        for _ in range(ROUNDS):
            first, second = np.zeros((len(means), size)), np.zeros((len(means), size, size))
            for rows in _parts(len(table)):
                vectors, spreads = factors._posterior(table[rows])
                first += centred[rows].T @ vectors
                second += np.tensordot(
                    seen[rows].astype(float), spreads + vectors[:, :, None] * vectors[:, None], (0, 0)
                )
            loadings = np.linalg.solve(second + np.eye(size), first[..., None])[..., 0]
            left = variances - (loadings * first).sum(1) / counts
            factors = cls(means, loadings, np.maximum(left, LEAST_NOISE * variances))
        return factors

    def embed(self, table: Table) -> Float[np.ndarray, "row factor"]:
        """Each row from its own cells alone. The fewer it has, the nearer it lies to zero, which is the mean row."""
        return np.concatenate([self._posterior(table[rows])[0] for rows in _parts(len(table))])

    def predict(self, vectors: Float[np.ndarray, "row factor"]) -> Table:
        return self.means + vectors @ self.loadings.T

    def _posterior(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        trust, outer = ~np.isnan(table) / self.noise, self.loadings[:, :, None] * self.loadings[:, None]
        spreads = np.linalg.inv(np.eye(self.loadings.shape[1]) + np.tensordot(trust, outer, 1))
        return np.einsum("rfg,rg->rf", spreads, (np.nan_to_num(table - self.means) * trust) @ self.loadings), spreads


def _parts(rows: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, rows, ROWS_AT_ONCE)]
