"""An n-gram model with stupid backoff (Brants et al., 2007), as an auxiliary of divergence decoding."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from nla.errors import NLAError, require_at_least
from nla.models.tokens import Text, encode

ORDER = 3
MOST_CONTEXTS = 10_000_000
BACKOFF = 0.4


class NGram:
    """Counts of some texts' tokens. Its scores are relative frequencies, and do not sum to one."""

    def __init__(self, tokenizer: Any, texts: Iterable[Text], order: int = ORDER) -> None:
        require_at_least(1, order=order)
        self.tokenizer, self.order, rows = tokenizer, order, encode(tokenizer, list(texts))
        if (contexts := sum(len(ids) * min(order, len(ids)) for ids in rows)) > MOST_CONTEXTS:
            raise NLAError(f"{contexts:,} n-grams are more than {MOST_CONTEXTS:,}. Lower the order, or use a model.")
        self._after: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for ids in rows:
            for place, token in enumerate(ids):
                for start in range(max(0, place - order + 1), place + 1):
                    self._after[tuple(ids[start:place])][token] += 1
        if not self._after:
            raise NLAError("An n-gram model needs some text.")
        self._alone = self._fill(torch.zeros(len(tokenizer)), ())

    def scores(self, contexts: Sequence[Sequence[int]]) -> Float[Tensor, "context vocabulary"]:
        """A token's frequency after the longest context that it has followed, discounted for each token dropped."""
        table = self._alone.repeat(len(contexts), 1)
        for row, context in zip(table, contexts, strict=True):
            for length in range(1, min(self.order - 1, len(context)) + 1):
                self._fill(row.mul_(BACKOFF), tuple(context[-length:]))
        return table

    def _fill(self, row: Tensor, context: tuple[int, ...]) -> Tensor:
        if counts := self._after.get(context):
            row[list(counts)] = torch.tensor(list(counts.values())) / counts.total()
        return row
