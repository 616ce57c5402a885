"""The date after which a model fits its data worse, with an interval, or none where chance would do as well."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nla.probes.bootstrap import Estimate, bootstrap, resampled

PERMUTATIONS = 999
LEVEL = 0.01
LASTING = 0.9


@dataclass(frozen=True)
class Cutoff:
    """Periods are numbered from 0, and the cutoff is the last that the model knows."""

    curve: list[Estimate]
    period: Estimate | None
    """None where no rise stands out."""
    rise: Estimate
    """After the best period or split, or else the middle. The best flatters; `p` allows for that."""
    p: float


def from_versions(losses: ArrayLike, seed: int = 0) -> Cutoff:
    """`losses` is [document, period], with NaN where a version is absent. Each document is centred on its own mean.

    The cutoff is the period that fits best, if the documents agree that later ones fit worse. A document's versions
    are not independent, so the null turns whole documents' curves upside down. A curve that is lowest at its end has
    no cutoff: the model may know later versions still.
    """
    table = np.asarray(losses, dtype=float)
    present, generator = ~np.isnan(table), np.random.default_rng(seed)
    table = np.nan_to_num(table - np.nanmean(table, axis=1, keepdims=True))

    def curve(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return np.where(seen.any(0), values.sum(0) / seen.sum(0).clip(1), np.nan)

    def rises(values: np.ndarray) -> np.ndarray:
        """Each document's, from the best period to the later ones."""
        best = _lowest(curve(values, present))
        own = present[:, best + 1 :].any(1) & present[:, best]
        return values[own, best + 1 :].sum(1) / present[own, best + 1 :].sum(1) - values[own, best]

    def agreement(values: np.ndarray) -> float:
        """Square roots keep one rewritten document from outweighing the rest."""
        roots = np.sign(gaps := rises(values).round(9)) * np.abs(gaps) ** 0.5
        return float(roots.sum() / (np.linalg.norm(roots) or 1))

    p = _p(agreement(table), lambda: agreement(table * generator.choice([-1, 1], (len(table), 1))))
    size = bootstrap(gaps) if len(gaps := rises(table)) else Estimate(0.0, 0.0, 0.0)
    found = p <= LEVEL and size.low > 0
    period = resampled(lambda rows: _lowest(curve(table[rows], present[rows])), range(len(table))) if found else None
    return Cutoff([bootstrap(table[own, n]) for n, own in enumerate(present.T)], period, size, p)


def from_unpaired(losses: ArrayLike, periods: ArrayLike, seed: int = 0) -> Cutoff:
    """Each row is a text or a question of its own. The cutoff is where the mean steps up most clearly.

    The step must last: nearly every later period fits worse than nearly every earlier one. News has seasons, and the
    end of one that a model finds easy is a clear step too.
    """
    values, periods = np.asarray(losses, dtype=float), np.asarray(periods)
    count, generator = periods.max() + 1, np.random.default_rng(seed)

    def steps(own: np.ndarray, homes: np.ndarray) -> np.ndarray:
        """For each split, the rise over its standard error; 0 if it does not last."""
        sums, sizes = (np.bincount(homes, each, count) for each in (own, None))
        means, before, seen = sums / sizes.clip(1), sizes.cumsum()[:-1], (sizes > 0).cumsum()[:-1]
        after, worse = len(own) - before, (means[:, None] < means) & np.outer(sizes, sizes).astype(bool)
        # Pairs of an earlier period and a later one that fits worse.
        pairs = np.triu(worse.cumsum(0), 1).sum(1)[:-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            rise = (sums.sum() - sums.cumsum()[:-1]) / after - sums.cumsum()[:-1] / before
            lasting = pairs / (seen * ((sizes > 0).sum() - seen)) >= LASTING
            return np.where(lasting, rise / np.sqrt(1 / before + 1 / after), 0)

    def best(rows: np.ndarray) -> float:
        return float(found.argmax()) if (found := steps(values[rows], periods[rows])).max() > 0 else np.nan

    clearest = steps(values, periods)
    p = _p(clearest.max(), lambda: steps(generator.permutation(values), periods).max())
    late = periods > (clearest.argmax() if clearest.max() > 0 else (count - 1) // 2)
    early = ~late
    size = bootstrap([values * early, early, values * late, late], None, lambda a, m, b, n: b / n - a / m)
    period = resampled(best, range(len(values))) if p <= LEVEL else None
    return Cutoff([bootstrap(values[periods == n]) for n in range(count)], period, size, p)


def _lowest(means: np.ndarray) -> int:
    """The last of equals: versions that did not change are all known."""
    return int(np.flatnonzero(means <= np.nanmin(means) + 1e-9)[-1])


def _p(observed: float, drawn: Callable[[], float]) -> float:
    return (1 + sum(drawn() >= observed - 1e-12 for _ in range(PERMUTATIONS))) / (1 + PERMUTATIONS)
