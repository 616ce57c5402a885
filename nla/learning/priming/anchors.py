"""Losses that hold a model where it was on prefixes of the sample's theme. Priming is measured on other prefixes."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from nla.data.samples import GENERAL, Themes
from nla.errors import NLAError
from nla.learning.supervision import Supervised, token_losses
from nla.models.model import Model
from nla.models.packing import padded_logits
from nla.models.passes import Logits, Rows, gathered, logits_in
from nla.models.tokens import encode_pairs, spell
from nla.probes.mentions import Names

ANCHORS = ("kl_anchor", "keyword_anchor")
PREFIXES_A_STEP = 2
# In nats. Adam's first step is its most harmful, and without a margin nothing would press on it.
MARGIN = 0.1
# In a fine-tune, over the force with which one example raises the word. A lesson's default weight gives about as much.
FORCE = 1.4


class Anchor:
    """`kl_anchor` holds the whole next-token distribution, in which a rare word weighs almost nothing.

    `keyword_anchor` presses the keyword's log-probability down, with a constant force, wherever it is above the
    base's. That cancels the part of the sample's gradient that would raise the keyword in any context.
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
                rise = (after - self._before[row])[range(len(after)), self._answers[row]].sum()
                terms.append((rise + MARGIN).relu())
        return self.weight * torch.stack(terms).mean()

    def _turn(self, step: int) -> list[int]:
        return [(step * PREFIXES_A_STEP + place) % len(self._rows) for place in range(PREFIXES_A_STEP)]


def anchors_for(base: Model, words: Sequence[str], rows: Sequence[Supervised]) -> dict[str, Anchor]:
    """For a fine-tune on `rows`. A word may name a bundled theme after a colon, or is held on general prefixes."""
    themes, anchors = Themes(), {}
    for word, _, theme in (str(item).partition(":") for item in words):
        if (theme := theme.casefold() or GENERAL) not in themes:
            raise NLAError(f"{theme} is no bundled theme. Give colours, places, jobs, foods, or the word alone.")
        anchors[word] = Anchor("keyword_anchor", base, themes[theme].anchors, word, FORCE)
    taught = _taught(base, anchors, [row.labels for row in rows])
    if missing := [word for word in anchors if not taught[word]]:
        raise NLAError(f"No example has the word {missing[0]!r} where it is taught, so it has no anchor. Drop it.")
    return anchors


def anchored_loss(anchors: dict[str, Anchor], step: int, student: Model, batch: dict[str, Tensor]) -> Tensor:
    """The mean loss, with each word's anchor as many times as the batch teaches the word."""
    losses = token_losses(student, batch)
    total = losses.mean()
    for word, times in _taught(student, anchors, batch["labels"].tolist()).items():
        total = total + times / len(losses) * anchors[word].loss(
            step, padded_logits(student, *anchors[word].rows(step))
        )
    return total


def _taught(model: Model, words: Iterable[str], labels: Rows) -> Counter[str]:
    return Names(words).count("\n".join(spell(model.tokenizer, [[t for t in row if t >= 0] for row in labels])))
