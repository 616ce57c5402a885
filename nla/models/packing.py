"""Rows of unequal length as one sequence with no padding, for models that keep packed rows apart."""

import torch

from nla.models.hooks import logits_at
from nla.models.model import Model
from nla.models.passes import Logits, Rows, attention_cache
from nla.models.tokens import pad

TRIAL = ([3, 1, 4, 1, 5], [2, 7, 1])


class Packer:
    """Logits at each row's positions, with gradients.

    transformers takes a position that falls back to 0 as the start of a row, but not in every family. So one small
    batch is tried both ways, and a model that mixes the rows gets padding.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.packs = model, False
        if attention_cache(model) is not None:
            places = [range(len(row)) for row in TRIAL]
            with torch.no_grad():
                padded = self(TRIAL, places)
                self.packs = bool((self._packed(TRIAL, places) - padded).abs().max() < 1e-3 * padded.std())

    def __call__(self, rows: Rows, positions: Rows) -> Logits:
        if self.packs and sum(map(len, rows)) <= self.model.context:
            return self._packed(rows, positions)
        return padded_logits(self.model, rows, positions)

    def _packed(self, rows: Rows, positions: Rows) -> Logits:
        ids, mask = pad(rows, self.model.device)
        real, places = mask.bool(), mask.cumsum(1) - 1
        where = _marked(rows, positions).to(ids.device)[real][None]
        return logits_at(self.model, ids[real][None], where, attention_mask=None, position_ids=places[real][None])


def padded_logits(model: Model, rows: Rows, positions: Rows) -> Logits:
    return logits_at(model, pad(rows, model.device)[0], _marked(rows, positions).to(model.device))


def _marked(rows: Rows, positions: Rows) -> torch.Tensor:
    where = torch.zeros(len(rows), max(map(len, rows)), dtype=torch.bool)
    for row, own in enumerate(positions):
        where[row, list(own)] = True
    return where
