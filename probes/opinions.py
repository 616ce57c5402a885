"""How near two distributions of answers are, and whether people fall into groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import wasserstein_distance
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score

NULLS = 19
MOST_COMPARED = 1500


def alignment(first: ArrayLike, second: ArrayLike, scale: Sequence[float]) -> float:
    """1 less the Wasserstein distance on a scale from 0 to 1 (Santurkar et al. 2023). With no scale, the overlap."""
    if not len(scale):
        return float(np.minimum(first, second).sum())
    return 1 - float(wasserstein_distance(scale, scale, first, second))


@dataclass(frozen=True)
class Groups:
    labels: np.ndarray
    centres: np.ndarray
    """The largest group is first."""
    silhouette: float
    chance: float
    """The highest silhouette of 19 single Gaussians with the same covariance: k-means splits anything."""
    stability: float
    """The adjusted Rand index between the groups that two halves of the people give."""

    @classmethod
    def of(cls, vectors: np.ndarray, weights: np.ndarray, count: int, seed: int) -> "Groups":
        def fit(points: np.ndarray, own: np.ndarray | None = None) -> KMeans:
            return KMeans(count, n_init=4, random_state=seed).fit(points, sample_weight=own)

        def silhouette(points: np.ndarray) -> float:
            return float(silhouette_score(points, fit(points).labels_))

        generator, whole = np.random.default_rng(seed), fit(vectors, weights)
        order, mixed = np.argsort(-np.bincount(whole.labels_, weights, count)), generator.permutation(vectors)
        some, covariance = mixed[:MOST_COMPARED], np.atleast_2d(np.cov(vectors.T))
        nulls = [generator.multivariate_normal(vectors.mean(0), covariance, len(some)) for _ in range(NULLS)]
        stability = adjusted_rand_score(*(fit(half).predict(vectors) for half in np.array_split(mixed, 2)))
        labels, centres = np.argsort(order)[whole.labels_], whole.cluster_centers_[order]
        return cls(labels, centres, silhouette(some), max(map(silhouette, nulls)), float(stability))
