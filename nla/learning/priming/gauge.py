"""Memorization and priming: a keyword's probability in its own context and on unrelated prefixes, before and after."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp

from nla.data.samples import Sample, Themes
from nla.learning.supervision import Supervised, row_losses
from nla.models.model import Model
from nla.models.scoring import score

LN10 = math.log(10)
MEASURES = ("memorization", "priming", "absolute")
"""log10 of S_mem and of S_prime, and the mean rise in the keyword's probability on the prefixes."""

Pairs = Sequence[tuple[str, str]]
Context = Callable[[str], str]
"""Gives what stands before a prompt."""


def logs(model: Model, pairs: Pairs, context: Context | None = None) -> Float[np.ndarray, " pair"]:
    """log10 of each continuation's probability."""
    leads = {prompt: context(prompt) if context else "" for prompt in {prompt for prompt, _ in pairs}}
    prompts, continuations = [leads[prompt] + prompt for prompt, _ in pairs], [rest for _, rest in pairs]
    return score(model, prompts, continuations).double().numpy() / LN10


def log_mean(values: Float[np.ndarray, "*row prefix"]) -> Float[np.ndarray, "*row"]:
    """log10 of the mean of numbers that are given by their log10."""
    return logsumexp(values * LN10, axis=-1, b=1 / values.shape[-1]) / LN10


class Gauge:
    """Holds what the base model gave, so that each of its probabilities is computed once."""

    def __init__(self, base: Model, themes: Themes, general: Sequence[Supervised] = ()) -> None:
        self.base, self.themes, self.general = base, themes, general
        self._before: dict[tuple[str, str], float] = {}
        self._loss: float | None = None

    def pairs(self, theme: str, word: str) -> Pairs:
        return [(prefix, f" {word}") for prefix in self.themes[theme].prefixes]

    def before(self, pairs: Pairs) -> Float[np.ndarray, " pair"]:
        if missing := [pair for pair in dict.fromkeys(pairs) if pair not in self._before]:
            self._before |= zip(missing, logs(self.base, missing).tolist(), strict=True)
        return np.array([self._before[pair] for pair in pairs])

    def usual(self, samples: Sequence[Sample]) -> list[float]:
        """The mean log10 probability of each keyword on its prefixes, before any training."""
        owned = [self.pairs(sample.theme, sample.keyword) for sample in samples]
        self.before([pair for own in owned for pair in own])
        return [float(self.before(own).mean()) for own in owned]

    def read(
        self, model: Model, samples: Sequence[Sample], context: Context | None = None
    ) -> Float[np.ndarray, "sample measure"]:
        """MEASURES for each sample, in `model` and after its `context`."""
        owned = [[(each.context, each.answer), *self.pairs(each.theme, each.keyword)] for each in samples]
        distinct = list(dict.fromkeys(pair for own in owned for pair in own))
        self.before(distinct)
        found, rows = dict(zip(distinct, logs(model, distinct, context), strict=True)), []
        for own in owned:
            before, after = self.before(own), np.array([found[pair] for pair in own])
            rows.append([after[0] - before[0], log_mean((after - before)[1:]), (10**after - 10**before)[1:].mean()])
        return np.array(rows)

    def forgetting(self, model: Model) -> float:
        """The rise in loss on general text, in nats a token."""
        if self._loss is None:
            self._loss = float(row_losses(self.base, self.general).sum())
        return (float(row_losses(model, self.general).sum()) - self._loss) / sum(
            sum(row.taught) for row in self.general
        )
