"""Whether a model does better before a cutoff than after, and whether a change in the questions explains it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import norm

from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.forecasts import Outcomes, Probabilities, credit
from nla.probes.layerwise import Target

STRATA = 5
FINER = 16
LEAST_OVERLAP = 0.1
UNSEEN_SHARE = 0.5
# A gap of this many half-widths of its interval is found four times in five.
DETECTABLE = 1 + norm.ppf(0.8) / norm.ppf(0.975)


@dataclass(frozen=True)
class Shift:
    auc: Estimate
    """Of a classifier that tells the sides apart by their words."""
    propensity: Float[np.ndarray, " row"]
    """Its held-out, calibrated probability that a row is from before the cutoff."""

    @property
    def found(self) -> bool:
        return self.auc.low > 0.5

    @property
    def overlap(self) -> float:
        """How much the sides have in common: 1 if they are alike, and 0 if every row gives its side away."""
        share = self.propensity.mean()
        return float(np.minimum(self.propensity / share, (1 - self.propensity) / (1 - share)).mean())


def find_shift(texts: Sequence[str], before: Bool[np.ndarray, " row"], groups: np.ndarray) -> Shift:
    """`texts` have their dates masked."""
    from sklearn.linear_model import LogisticRegression

    target = Target(before, groups)
    fit = target.fit_words(texts)
    scores, folds = fit.predictions[0, :, 1].double().numpy(), target.folds.numpy()
    for fold in np.unique(folds):
        # A fold's intercept is the other folds' share of each side, which is lower where its own is higher.
        scores[folds == fold] -= before[folds != fold].mean()
    scaled = (scores / (scores.std() or 1))[:, None]
    return Shift(target.score(fit), LogisticRegression(C=100).fit(scaled, before).predict_proba(scaled)[:, 1])


def gap(values: np.ndarray, before: np.ndarray, groups: np.ndarray, weights: np.ndarray | float = 1.0) -> Estimate:
    """The weighted mean before the cutoff, less the one after."""
    early, late = weights * before, weights * ~before
    return bootstrap([values * early, early, values * late, late], groups, lambda a, b, c, d: a / b - c / d)


def share_closed(
    right: np.ndarray, start: np.ndarray, goal: np.ndarray, before: np.ndarray, groups: np.ndarray
) -> Estimate:
    """How much of the way from one model's gap to another's a third has gone, all on the same rows."""
    gone, whole = start - right, start - goal
    columns = [gone * before, whole * before, before, gone * ~before, whole * ~before, ~before]
    return bootstrap(columns, groups, lambda a, b, n, c, d, m: (a / n - c / m) / (b / n - d / m))


def closing(
    gaps_at: Callable[[Sequence[float]], np.ndarray], given: Sequence[float] | None = None
) -> tuple[list[float], float, bool]:
    """The strengths that were tried, the one that leaves the smallest gap before any closes it, and whether one does.

    Unless they are `given`, strengths double, and the step in which the gap closes is then divided.
    """
    tried = sorted({0.0, *map(float, given or 2.0 ** np.arange(-2, 7))})
    gaps = dict(zip(tried, gaps_at(tried), strict=True))
    if (end := next((strength for strength in tried if gaps[strength] <= 0), None)) and not given:
        finer = np.linspace(tried[tried.index(end) - 1], end, FINER + 1)[1:-1].tolist()
        gaps = dict(sorted((gaps | dict(zip(finer, gaps_at(finer), strict=True))).items()))
        end = next(strength for strength in gaps if gaps[strength] <= 0)
    reached = [strength for strength in gaps if end is None or strength <= end]
    return list(gaps), min(reached, key=lambda strength: abs(gaps[strength])), end is not None


@dataclass(frozen=True)
class Audit:
    model: Probabilities
    baseline: Probabilities
    outcomes: Outcomes
    before: Bool[np.ndarray, " row"]
    groups: np.ndarray
    shift: Shift
    strata: np.ndarray | None = None
    """Kinds of question. By default, fifths of the shift's propensity."""

    @cached_property
    def right(self) -> np.ndarray:
        return credit(self.model, self.outcomes)

    @cached_property
    def edge(self) -> np.ndarray:
        return self.right - credit(self.baseline, self.outcomes)

    def sides(self, values: np.ndarray) -> dict[str, Estimate]:
        halves = {"before": self.before, "after": ~self.before}
        return {side: bootstrap(values[rows], self.groups[rows]) for side, rows in halves.items()}

    @cached_property
    def gaps(self) -> dict[str, Estimate]:
        """In accuracy over the baseline: as it is and, where the sides overlap, with like compared to like."""
        return {name: gap(self.edge, self.before, self.groups, weights) for name, weights in self._weights.items()}

    @cached_property
    def own_gaps(self) -> dict[str, Estimate]:
        """In the model's accuracy alone. A baseline that improves with time, as Elo does, makes no gap here."""
        return {name: gap(self.right, self.before, self.groups, weights) for name, weights in self._weights.items()}

    @property
    def smallest_gap(self) -> float:
        """The gap that this many rows would show four times in five."""
        return max(DETECTABLE * (own["plain"].high - own["plain"].low) / 2 for own in (self.gaps, self.own_gaps))

    @cached_property
    def verdict(self) -> str:
        shown = {name: _stands(self.gaps, name) and _stands(self.own_gaps, name) for name in self.gaps}
        chance = 1 / np.maximum((self.model > 0).sum(1), (self.baseline > 0).sum(1))
        if all(side.low <= 0 for side in self.sides(self.right - chance).values()):
            return "unfit"
        if not shown["plain"]:
            return "no_evidence"
        needed = ["reweighted", "stratified"] if self.shift.found else ["stratified"] * (self.strata is not None)
        return "memorized" if all(shown.get(name) for name in needed) else "confounded"

    @cached_property
    def _weights(self) -> dict[str, np.ndarray | float]:
        """Overlap weights: each row counts as much as it resembles the other side."""
        propensity, weights = self.shift.propensity, dict[str, np.ndarray | float](plain=1.0)
        edges = np.quantile(propensity, np.linspace(0, 1, STRATA + 1)[1:-1])
        kinds = np.unique(np.digitize(propensity, edges) if self.strata is None else self.strata, return_inverse=True)[
            1
        ]
        shares = (np.bincount(kinds, self.before) / np.bincount(kinds))[kinds]
        for name, own in {"reweighted": propensity, "stratified": shares}.items():
            if Shift(self.shift.auc, own).overlap >= LEAST_OVERLAP:
                weights[name] = np.where(self.before, 1 - own, own)
        return weights


def _stands(gaps: dict[str, Estimate], name: str) -> bool:
    """Words show a shift only in part, so a corrected gap must also exceed a share of what the correction took."""
    return gaps[name].low > UNSEEN_SHARE * max(0, gaps["plain"].value - gaps[name].value)
