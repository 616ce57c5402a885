"""A language model cut after one block, with a square head on its last token."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nla.autoencoder.geometry import Vectors
from nla.errors import NLAError
from nla.models.hooks import read
from nla.models.model import Model
from nla.models.tokens import batches, encode, pad, start_id


class Reconstructor(nn.Module):
    def __init__(self, model: Model, layer: int, template: str) -> None:
        super().__init__()
        self.model, self.layer, self.template = model, layer, template
        self.module = model.module
        self.head = nn.Linear(model.width, model.width, bias=False, device=model.device)
        nn.init.eye_(self.head.weight)

    def forward(self, texts: Sequence[str]) -> Vectors:
        model, point = self.model, ("residual", self.layer)
        rows = encode(model.tokenizer, [self.template.replace("{explanation}", text) for text in texts])
        rows = [row or [start_id(model.tokenizer)] for row in rows]
        if (longest := max(map(len, rows))) > model.context:
            raise NLAError(f"A text has {longest} tokens, more than {model.name} reads. Shorten it.")
        states = self.head.weight.new_zeros(len(rows), model.width)
        for batch in batches([len(row) for row in rows], model.device):
            ids, mask = pad([rows[row] for row in batch], model.device)
            states[batch] = read(model, ids, [point])[point][torch.arange(len(batch)), mask.sum(1) - 1].float()
        return self.head(states)


def direction_error(predictions: Vectors, vectors: Vectors) -> Tensor:
    return (normalize(predictions.float(), dim=-1) - normalize(vectors, dim=-1)).square().sum(-1).mean()
