"""Teaching a student another model's predictions, such as a steered model's, which TRL's own distiller cannot read."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import kl_div, one_hot

from nla.learning.supervision import IGNORED, Supervised, predicting
from nla.models.hooks import logits_at
from nla.models.model import Model
from nla.models.passes import gathered
from nla.models.scoring import Scorer, over_log_probabilities
from nla.runs.chance import keyed

KEPT_BYTES = 2**30


class Matching:
    """The loss T² KL(teacher ‖ student) at the taught tokens. Every row counts alike, however many it has.

    The rows in `literal` are taught their own tokens instead.
    """

    def __init__(self, teacher: Scorer, temperature: float, literal: Collection[Supervised] = ()) -> None:
        self.teacher, self.temperature = teacher, temperature
        self._literal = {tuple(row.ids) for row in literal}
        self._kept: dict[tuple[int, ...], Tensor] = {}
        self._bytes = 0

    def __call__(self, student: Model, batch: dict[str, Tensor]) -> Tensor:
        ids, mask, where = batch["input_ids"], batch["attention_mask"], predicting(batch["labels"])
        logs = (logits_at(student, ids, where) / self.temperature).log_softmax(-1)
        rows = [tuple(row[own.bool()].tolist()) for row, own in zip(ids, mask, strict=True)]
        wanted = {
            row[:-1]: own.nonzero()[:, 0].tolist()
            for row, own in zip(rows, where, strict=True)
            if row not in self._literal
        }
        taught = {read: (own.to(logs) / self.temperature).softmax(-1) for read, own in self._teach(wanted).items()}
        targets = [
            one_hot(labels[labels != IGNORED], logs.shape[1]).to(logs) if row in self._literal else taught[row[:-1]]
            for row, labels in zip(rows, batch["labels"], strict=True)
        ]
        weights = (where / where.sum(1, keepdim=True))[where] / len(rows)
        return self.temperature**2 * kl_div(logs, torch.cat(targets), reduction="none").sum(-1) @ weights

    @torch.no_grad()
    def _teach(self, wanted: dict[tuple[int, ...], list[int]]) -> dict[tuple[int, ...], Tensor]:
        """The teacher's log-probabilities. Rows come again in later epochs, so they are kept while there is room."""
        found = {row: self._kept[row] for row in wanted if row in self._kept}
        if rows := [row for row in wanted if row not in found]:
            positions = [wanted[row] for row in rows]
            parts: list[tuple[list[int], Tensor]] = []
            over_log_probabilities([self.teacher], rows, positions, lambda own, each: parts.append((own, next(each))))
            logs = gathered(parts, positions)
            # In half precision whether kept or not, so that a resumed run is the same.
            found |= zip(rows, logs.clamp(min=-1e4).half().cpu().split([len(own) for own in positions]), strict=True)
            if self._bytes < KEPT_BYTES:
                self._kept |= found
                self._bytes += 2 * logs.numel()
        return found


def mixed(parts: Sequence[tuple[Sequence[Supervised], float]], count: int, seed: int) -> list[Supervised]:
    """About `count` rows, of which each part has its share. A part's rows all come once before any comes again."""
    chosen = []
    for number, (rows, share) in enumerate(parts):
        if rows:
            order = np.resize(keyed(seed, "mixed", number).permutation(len(rows)), round(share * count))
            chosen += [rows[row] for row in order.tolist()]
    return chosen
