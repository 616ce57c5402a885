"""Ridge regression from streamed moments, and the linear probe built on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

PENALTIES = (1e-3, 3e-2, 1.0)
VALIDATION_EVERY = 5


@dataclass(frozen=True)
class Affine:
    weight: Float[Tensor, "inputs outputs"]
    bias: Float[Tensor, " outputs"]

    def __call__(self, inputs: Float[Tensor, "row inputs"]) -> Float[Tensor, "row outputs"]:
        return inputs @ self.weight + self.bias

    def stacked(self) -> Float[Tensor, "inputs+1 outputs"]:
        """The weight, with the bias as its last row."""
        return torch.cat([self.weight, self.bias[None]])


class Ridge:
    """Takes rows a batch at a time, and solves for any penalty."""

    def __init__(self) -> None:
        self.rows = 0
        self._sums: list[Tensor] = []

    def update(
        self, inputs: Float[Tensor, "row inputs"], targets: Float[Tensor, "row outputs"], weights: Tensor | None = None
    ) -> "Ridge":
        weights = inputs.new_ones(len(inputs)) if weights is None else weights
        weighted = inputs.T * weights
        parts = [weights.sum(), weighted.sum(1), weights @ targets, weighted @ inputs, weighted @ targets]
        fresh = [part.to("cpu", torch.float64) for part in parts]
        self._sums = [held.add_(part) for held, part in zip(self._sums, fresh, strict=True)] if self.rows else fresh
        self.rows += len(inputs)
        return self

    def solve(self, penalty: float) -> Affine:
        """`penalty` is in units of the inputs' mean sum of squares."""
        total, input_sum, target_sum, gram, cross = self._sums
        mean, target_mean = input_sum / total, target_sum / total
        gram, cross = gram - torch.outer(input_sum, mean), cross - torch.outer(input_sum, target_mean)
        ridge = (penalty * gram.diagonal().mean()).clamp(min=1e-6) * torch.eye(len(gram))
        weight = torch.linalg.solve(gram + ridge, cross)
        return Affine(weight.float(), (target_mean - mean @ weight).float())


@dataclass(frozen=True)
class Probe:
    """A linear classifier: the class whose code is nearest to an affine map of the input."""

    mapping: Affine
    codes: Float[Tensor, "label code"]

    def __call__(self, inputs: Float[Tensor, "row inputs"]) -> Int[Tensor, " row"]:
        return torch.cat([(self.mapping(part) @ self.codes.T).argmax(-1) for part in inputs.split(1024)])


def fit_probe(
    inputs: Float[Tensor, "row inputs"],
    labels: Int[Tensor, " row"],
    groups: Int[Tensor, " row"],
    codes: Float[Tensor, "label code"] | None = None,
    penalties: Sequence[float] = PENALTIES,
) -> Probe:
    """Fit a ridge classifier, with the penalty that does best on a fifth of the groups.

    `codes` are unit vectors that stand for the labels, one-hot by default. With word embeddings as codes, a probe
    can name a word that it never saw.
    """
    codes = torch.eye(int(labels.max()) + 1) if codes is None else codes
    held = groups.unique(return_inverse=True)[1] % VALIDATION_EVERY == 0
    if held.all():
        return Probe(Ridge().update(inputs, codes[labels]).solve(penalties[0]), codes)
    ridge = Ridge().update(inputs[~held], codes[labels[~held]])
    trial = held.nonzero()[:, 0]
    trial = trial[:: len(trial) // 500 + 1]
    best = max(penalties, key=lambda p: int((Probe(ridge.solve(p), codes)(inputs[trial]) == labels[trial]).sum()))
    return Probe(ridge.update(inputs[held], codes[labels[held]]).solve(best), codes)
