"""Losses that hold a model where it was on prefixes of the sample's theme. Priming is measured on other prefixes."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from nla.models.model import Model
from nla.models.passes import Logits, Rows, gathered, logits_in
from nla.models.tokens import encode_pairs

ANCHORS = ("kl_anchor", "keyword_anchor")
PREFIXES_A_STEP = 2


class Anchor:
    """`kl_anchor` holds the whole next-token distribution, in which a rare word weighs almost nothing.

    `keyword_anchor` holds the keyword's log-probability, by the square of its change, however rare it is.
    """

    def __init__(self, kind: str, base: Model, prefixes: Sequence[str], keyword: str, weight: float) -> None:
        self.kind, self.weight = kind, weight
        contexts, answers = encode_pairs(base.tokenizer, prefixes, [f" {keyword}"] * len(prefixes))
        self._answers = [answer[:1] if kind == "kl_anchor" else answer for answer in answers]
        self._rows = [context + answer[:-1] for context, answer in zip(contexts, self._answers, strict=True)]
        self._places = [range(len(context) - 1, len(row)) for context, row in zip(contexts, self._rows, strict=True)]
        with torch.no_grad():
            logs = gathered(logits_in(base, self._rows, self._places), self._places).log_softmax(-1)
        self._before = logs.split([len(own) for own in self._places])

    def rows(self, step: int) -> tuple[Rows, Rows]:
        """The rows to add to a step's batch, and the positions whose logits `loss` takes."""
        return [self._rows[row] for row in self._turn(step)], [self._places[row] for row in self._turn(step)]

    def loss(self, step: int, logits: Logits) -> Tensor:
        turn, terms = self._turn(step), []
        for row, after in zip(
            turn, logits.log_softmax(-1).split([len(self._places[row]) for row in turn]), strict=True
        ):
            if self.kind == "kl_anchor":
                terms.append(kl_div(after, self._before[row], reduction="sum", log_target=True))
            else:
                terms.append((after - self._before[row])[range(len(after)), self._answers[row]].sum().square())
        return self.weight * torch.stack(terms).mean()

    def _turn(self, step: int) -> list[int]:
        return [(step * PREFIXES_A_STEP + place) % len(self._rows) for place in range(PREFIXES_A_STEP)]
