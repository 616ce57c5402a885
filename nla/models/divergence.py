"""Divergence decoding (Merchant and Levy, arXiv 2512.06607): steer a model by the difference of two small ones."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import pad

from nla.errors import NLAError, require_at_least
from nla.models.auxiliary import Auxiliary
from nla.models.model import Model, as_model
from nla.models.ngram import ORDER, NGram
from nla.models.passes import Logits, Rows, logits_in


class Divergence:
    """`base` without what `forget` knows and `retain` does not. It goes wherever a Model is scored or sampled.

    The linear form adds `alpha` times retain's log-probabilities less forget's. With `rank`, the so many tokens that
    forget favours most are banned instead. An auxiliary is a Model or, given as texts, n-grams of that `order`.
    """

    def __init__(
        self,
        base: Model | Any,
        retain: Any,
        forget: Any,
        alpha: float = 1.5,
        rank: int | None = None,
        order: int = ORDER,
    ) -> None:
        self.base = as_model(base)
        self.tokenizer, self.device, self.context = self.base.tokenizer, self.base.device, self.base.context
        self.name = f"{self.base.name}, steered"
        models = [self._auxiliary(given, order) for given in (retain, forget)]
        if isinstance(models[0], NGram) != isinstance(models[1], NGram):
            raise NLAError("An n-gram's scores and a model's do not subtract. Give two auxiliaries of one kind.")
        self.retain, self.forget = (Auxiliary(model, self.tokenizer) for model in models)
        added = self.tokenizer.added_tokens_decoder.items()
        self._special = sorted({*self.tokenizer.all_special_ids, *(token for token, own in added if own.special)})
        self._set(alpha, rank)

    def __repr__(self) -> str:
        return f"Divergence({self.base.name}, {f'rank={self.rank}' if self.rank else f'alpha={self.alpha}'})"

    def at(self, alpha: float = 1.5, rank: int | None = None) -> "Divergence":
        """The same three models at another strength."""
        other = copy.copy(self)
        other._set(alpha, rank)
        return other

    def parts_in(self, rows: Rows, positions: Rows) -> Iterator[tuple[list[int], Logits, Logits]]:
        """As `logits_in`, with the auxiliaries' difference beside the base's logits, ready to `mix`."""
        for numbers, logits in logits_in(self.base, rows, positions):
            own = [rows[row] for row in numbers], [positions[row] for row in numbers]
            yield numbers, logits, self._difference(self.retain.at(*own), self.forget.at(*own), logits)

    def follow(self) -> Callable[[Rows, Sequence[int], Logits], Logits]:
        """Steers one batch of generation, given each step's rows, their numbers and the base's logits."""
        retain, forget = self.retain.follow(), self.forget.follow()

        def steer(rows: Rows, numbers: Sequence[int], logits: Logits) -> Logits:
            difference = self._difference(retain(rows, numbers), forget(rows, numbers), logits)
            return self.mix(logits.float(), difference, banning=True)

        return steer

    def mix(self, logits: Logits, difference: Logits, banning: bool = False) -> Logits:
        """Log-probabilities. Special tokens keep the base's, so that text still ends where it would.

        To score, the rank form gives its tokens the base's k-th largest logit, as a ban would make a score infinite.
        """
        if self.rank is None:
            steered = logits.add(difference, alpha=self.alpha)
        else:
            favoured, tokens = (-difference).topk(self.rank)
            level = torch.full_like(favoured, -torch.inf) if banning else logits.topk(self.rank).values[:, -1:]
            steered = logits.scatter(1, tokens, level.where(favoured > 0, logits.gather(1, tokens)))
        special = logits[:, self._special] - logits.logsumexp(-1, keepdim=True)
        steered[:, self._special] = -torch.inf
        logs = steered.log_softmax(-1).add_((-special.exp().sum(-1, keepdim=True)).clamp(min=-1 + 1e-7).log1p())
        logs[:, self._special] = special
        return logs

    def _difference(self, retained: Logits, forgotten: Logits, logits: Logits) -> Logits:
        # A head may have more rows than its tokenizer has tokens, or fewer.
        difference = pad((retained - forgotten).nan_to_num_(0, 0, 0), (0, logits.shape[1] - retained.shape[1]))
        difference[:, self._special] = 0
        return difference.to(logits.device)

    def _auxiliary(self, given: Any, order: int) -> Model | NGram:
        if isinstance(given, str):
            raise NLAError("An auxiliary is a loaded Model, or a list of texts. Load it with nla.Model.load.")
        return NGram(self.tokenizer, given, order) if isinstance(given, list | tuple) else as_model(given)

    def _set(self, alpha: float, rank: int | None) -> None:
        require_at_least(1, rank=rank)
        if not math.isfinite(alpha) or (rank or 0) >= len(self.tokenizer) - len(self._special):
            raise NLAError(f"alpha={alpha} must be finite, and rank={rank} must leave some tokens.")
        self.alpha, self.rank = alpha, rank
