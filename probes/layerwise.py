"""Linear probes for one target over many cells, such as layers and positions, each beside shuffled labels."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import one_hot

from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.folds import HeldOut, assign_folds, cross_fit
from nla.probes.scores import mean_placement, placements, r_squared

Cell = TypeVar("Cell", bound=Hashable)

MOST_WORDS = 2000


class Target:
    """Labels or numbers, their groups and folds, and a shuffled copy as the control."""

    def __init__(
        self, values: ArrayLike, groups: ArrayLike | None = None, classify: bool = True, seed: int = 0
    ) -> None:
        values = np.asarray(values)
        self.groups = (
            np.arange(len(values)) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        )
        if len(self.groups) != len(values):
            raise ValueError(f"There are {len(self.groups)} groups for {len(values)} rows; give one for each row.")
        if len(np.unique(values)) < 2:
            raise ValueError("The target has one value in every row, so there is nothing to predict.")
        self.folds, self.classes = assign_folds(self.groups, seed), []
        if classify:
            classes, numbers = np.unique(values, return_inverse=True)
            self.classes, coded = classes.tolist(), one_hot(torch.from_numpy(numbers)).float()
        else:
            self._level, self._unit = values.astype(float).mean(), values.astype(float).std()
            coded = torch.from_numpy((values.astype(float) - self._level) / self._unit).float()[:, None]
        self._coded = torch.stack([coded, coded[np.random.default_rng(seed).permutation(len(coded))]])

    @property
    def measure(self) -> str:
        return {0: "R²", 2: "AUC"}.get(len(self.classes), "accuracy")

    @property
    def chance(self) -> float:
        """The score of always giving the commonest class, or the mean."""
        return {0: 0.0, 2: 0.5}.get(len(self.classes), float(self._coded[0].mean(0).max()))

    def fit(self, inputs: ArrayLike, standardise: bool = True, others: Sequence[Tensor] = ()) -> HeldOut:
        table = torch.as_tensor(np.asarray(inputs), dtype=torch.float32).reshape(len(self.groups), -1)
        if not table.isfinite().all():
            raise ValueError("A probe's inputs hold NaN or infinity.")
        return cross_fit(table, self._coded, self.folds, standardise, others)

    def fit_words(self, texts: Sequence[str]) -> HeldOut:
        return self.fit(bag_of_words(texts), standardise=False)

    def score(self, fit: HeldOut, shuffled: bool = False) -> Estimate:
        if not self.classes:
            return r_squared(fit.predictions[int(shuffled), :, 0], self._coded[int(shuffled), :, 0], self.groups)
        return self._mean(self._merits(fit, shuffled), shuffled)

    def accuracy(self, fit: HeldOut, shuffled: bool = False) -> Estimate:
        return bootstrap(self._right(fit, shuffled), self.groups)

    def gain(self, fit: HeldOut, over: HeldOut) -> Estimate:
        """The paired difference of two probes' scores."""
        return self._mean(self._merits(fit, False) - self._merits(over, False), False)

    def predicted(self, fit: HeldOut) -> np.ndarray:
        if self.classes:
            return np.array(self.classes)[fit.predictions[0].argmax(-1).numpy()]
        return fit.predictions[0, :, 0].numpy() * self._unit + self._level

    def _right(self, fit: HeldOut, shuffled: bool) -> np.ndarray:
        return (fit.predictions[int(shuffled)].argmax(-1) == self._coded[int(shuffled)].argmax(-1)).double().numpy()

    def _merits(self, fit: HeldOut, shuffled: bool) -> np.ndarray:
        guesses, truth = fit.predictions[int(shuffled)], self._coded[int(shuffled)]
        if len(self.classes) == 2:
            # Ranked across folds, a probe that learned nothing would score under a half: its intercept is lowest for
            # the fold with the most positives.
            return placements(guesses[:, 1], truth[:, 1], self.folds)
        return self._right(fit, shuffled) if self.classes else -(guesses - truth)[:, 0].square().numpy()

    def _mean(self, merits: np.ndarray, shuffled: bool) -> Estimate:
        if len(self.classes) == 2:
            return mean_placement(merits, self._coded[int(shuffled), :, 1], self.groups)
        return bootstrap(merits, self.groups)


@dataclass(frozen=True)
class Sweep(Generic[Cell]):
    target: Target
    fits: dict[Cell, HeldOut]

    def scores(self, shuffled: bool = False) -> dict[Cell, Estimate]:
        return {cell: self.target.score(fit, shuffled) for cell, fit in self.fits.items()}

    @property
    def best(self) -> Cell:
        return min(self.fits, key=lambda cell: float(self.fits[cell].errors[0].sum()))

    @property
    def chosen(self) -> HeldOut:
        """For each fold, the cell that did best on the other folds. The best of the cells' own scores would flatter."""
        fits = list(self.fits.values())
        errors, winners = torch.stack([fit.errors for fit in fits]).min(0)
        owners = winners[:, self.target.folds][None, ..., None]
        predictions = torch.stack([fit.predictions for fit in fits]).take_along_dim(owners, dim=0)[0]
        return HeldOut(predictions, errors, predictions[None][:0])


def sweep(target: Target, cells: Iterable[tuple[Cell, ArrayLike | Sequence[str]]]) -> Sweep[Cell]:
    """A probe for each cell, from its vectors or from the words of its texts. One cell is in memory at a time."""
    fits = {}
    for cell, inputs in cells:
        worded = isinstance(inputs, list | tuple) and isinstance(inputs[0], str)
        fits[cell] = target.fit_words(inputs) if worded else target.fit(inputs)  # type: ignore[arg-type]
    return Sweep(target, fits)


def bag_of_words(texts: Sequence[str]) -> Float[np.ndarray, "row word"]:
    """TF-IDF of the commonest words and pairs of words. No label shapes it."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    counter = TfidfVectorizer(
        token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), max_features=MOST_WORDS, sublinear_tf=True
    )
    if not any(text.strip() for text in texts):
        return np.zeros((len(texts), 1))
    return counter.fit_transform(texts).toarray()
