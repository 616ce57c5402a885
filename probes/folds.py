"""Ridge regression under nested cross-validation by group.

A row's prediction comes from a fit that never saw its group, with a penalty chosen on the other folds alone. The
inner folds are the other outer folds, so each pair of folds is left out once and serves both of its members.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from torch import Tensor

FOLDS = 5
# In units of the number of rows, for inputs of unit variance.
PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)


@dataclass(frozen=True)
class HeldOut:
    predictions: Float[Tensor, "target row output"]
    errors: Float[Tensor, "target fold"]
    """For each fold, the squared error on the other folds at the penalty chosen for it. It never saw that fold."""
    transferred: Float[Tensor, "other target row output"]
    """The same fits, applied to other inputs."""


def assign_folds(groups: ArrayLike, seed: int = 0, count: int = FOLDS) -> Int[Tensor, " row"]:
    """Whole groups go to the emptiest fold, the largest first and equals in a random order."""
    _, member, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    if len(sizes) < 3:
        raise ValueError(f"Cross-validation needs three groups or more, and there are {len(sizes)}.")
    filled, fold = np.zeros(min(count, len(sizes))), np.empty(len(sizes), dtype=np.int64)
    for group in np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes)):
        fold[group] = filled.argmin()
        filled[fold[group]] += sizes[group]
    return torch.from_numpy(fold[member])


def cross_fit(
    inputs: Float[Tensor, "row feature"],
    targets: Float[Tensor, "target row output"],
    folds: Int[Tensor, " row"],
    standardise: bool = True,
    others: Sequence[Float[Tensor, "row feature"]] = (),
) -> HeldOut:
    """Each target has its own penalty, and all share the factorisations, so a control costs almost nothing.

    Features are scaled on the training rows: each to unit variance or, without `standardise`, all by one factor.
    """
    count, penalties = int(folds.max()) + 1, torch.tensor(PENALTIES) * len(inputs)
    errors = torch.zeros(count, len(penalties), len(targets))
    for first, second in combinations(range(count), 2):
        held = (folds == first) | (folds == second)
        guesses = _predict(inputs[~held], targets[:, ~held], inputs[held], penalties, standardise)
        squared = (guesses - targets[:, held]).square().sum(-1)
        errors[first] += squared[..., folds[held] == second].sum(-1)
        errors[second] += squared[..., folds[held] == first].sum(-1)
    least, chosen = errors.min(1)
    predictions = targets.new_empty(1 + len(others), *targets.shape)
    for fold in range(count):
        held, (needed, place) = folds == fold, chosen[fold].unique(return_inverse=True)
        tests = torch.cat([each[held] for each in (inputs, *others)])
        guesses = _predict(inputs[~held], targets[:, ~held], tests, penalties[needed], standardise)
        own = guesses[place, range(len(targets))]
        predictions[:, :, held] = own.unflatten(1, (len(predictions), -1)).transpose(0, 1)
    return HeldOut(predictions[0], least.T, predictions[1:])


def _predict(
    inputs: Tensor, targets: Tensor, tests: Tensor, penalties: Tensor, standardise: bool
) -> Float[Tensor, "penalty target test output"]:
    mean, level = inputs.mean(0), targets.mean(1, keepdim=True)
    inputs = inputs - mean
    variance = inputs.square().mean(0)
    # What varies by no more than the rounding of its mean is constant.
    varies = variance > 1e-10 * mean.square()
    scale = (variance if standardise else variance.mean()).rsqrt().where(varies, 0)
    inputs, tests = inputs.mul_(scale), (tests - mean).mul_(scale)
    centred = (targets - level).transpose(0, 1).flatten(1)
    # The system is solved on the smaller side: rows or features.
    wide = len(inputs) < inputs.shape[1]
    gram, right = (inputs @ inputs.T, centred) if wide else (inputs.T @ inputs, inputs.T @ centred)
    solutions = torch.cat([_solve(gram, right, penalty) for penalty in penalties], dim=1)
    guesses = tests @ (inputs.T @ solutions if wide else solutions)
    return guesses.unflatten(1, (len(penalties), len(targets), -1)).permute(1, 2, 0, 3) + level


def _solve(gram: Tensor, right: Tensor, penalty: Tensor) -> Tensor:
    shifted = gram.clone()
    shifted.diagonal().add_(penalty)
    factor = torch.linalg.cholesky(shifted.mT)
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)
