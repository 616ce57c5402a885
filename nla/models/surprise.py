"""Every token's log-probability in many texts. What one text shares with another's beginning is scored once."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from tqdm.auto import tqdm

from nla.errors import NLAError
from nla.models.model import Model
from nla.models.passes import Logits, Rows, over_logits
from nla.models.tokens import common_length


@dataclass(frozen=True)
class Surprise:
    """For each token but a row's first, in nats."""

    logs: np.ndarray
    entropies: np.ndarray
    """Of the prediction that the token followed. Empty unless they were asked for."""


@torch.no_grad()
def surprises(model: Model, rows: Rows, entropy: bool = False) -> list[Surprise]:
    """Each row has two tokens or more."""
    distinct = sorted(set(map(tuple, rows)))
    # In sorted order, a row shares most with the one before it.
    shared = [max(0, common_length(*pair) - 1) for pair in pairwise([(), *distinct])]
    places = [range(start, len(row) - 1) for start, row in zip(shared, distinct, strict=True)]
    fresh = {}

    def add(numbers: list[int], logits: Logits) -> None:
        for row, own in zip(numbers, logits.split([len(places[row]) for row in numbers]), strict=True):
            logs = own.log_softmax(-1).clamp_(min=-1e4)
            parts = [logs[range(len(logs)), list(distinct[row][shared[row] + 1 :])]]
            parts += [-torch.einsum("tv,tv->t", logs.exp(), logs)] if entropy else []
            fresh[row] = torch.stack(parts).double().cpu().numpy()
            if np.isnan(fresh[row]).any():
                raise NLAError(f"{model.name} gives NaN logits. Check its weights, or use model.dtype=float32.")
        bar.update(len(numbers))

    with tqdm(desc="score", total=len(distinct), unit="text", delay=5, leave=False) as bar:
        over_logits(model, [row[:-1] for row in distinct], places, add)
    found, whole = {}, np.zeros((1 + entropy, 0))
    for number, ids in enumerate(distinct):
        whole = np.concatenate([whole[:, : shared[number]], fresh[number]], axis=1)
        found[ids] = Surprise(whole[0], whole[1:].ravel())
    return [found[tuple(row)] for row in rows]
