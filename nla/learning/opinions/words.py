"""Whether virtual tokens lie near words."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from nla.learning.opinions.respondent import Tokens, word_vectors
from nla.models.model import Model
from nla.models.tokens import spell

NULLS = 999
NEIGHBOURS = 5
ROWS_AT_ONCE = 256


class Vocabulary:
    """Cosines are taken about the words' mean, which every word shares."""

    def __init__(self, model: Model) -> None:
        self.model, self.vectors = model, word_vectors(model)
        self._mean = self.vectors.mean(0)
        self._units = normalize(self.vectors - self._mean, dim=-1)

    def nearest(self, tokens: Tokens, count: int = 1) -> tuple[Tensor, Tensor]:
        """The cosines and ids of each token's nearest words."""
        parts = [
            (normalize(own - self._mean, dim=-1) @ self._units.T).topk(count) for own in tokens.split(ROWS_AT_ONCE)
        ]
        return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])

    def replaced(self, tokens: Tokens) -> Tokens:
        return self.vectors[self.nearest(tokens)[1][:, 0]]

    def read(self, tokens: Tokens, seed: int) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Each token's nearest words, and the nearest cosines of what it is compared with.

        Those are `random` directions of the tokens' lengths, random vectors `shaped` with the words' covariance, and
        `words` themselves, each with its nearest other. `p` is the share of random ones that are as near a word.
        """
        generator, centred = torch.Generator().manual_seed(seed), self.vectors - self._mean
        noise = torch.randn(NULLS, self.model.width, generator=generator).to(tokens)
        variances, axes = torch.linalg.eigh(centred.T.cov())
        drawn = torch.randperm(len(centred), generator=generator)[:NULLS]
        cosines = {
            "random": self.nearest(normalize(noise, dim=-1) * tokens.norm(dim=-1).mean())[0][:, 0],
            "shaped": self.nearest(noise * variances.clamp(min=0).sqrt() @ axes.T + self._mean)[0][:, 0],
            "words": self.nearest(self.vectors[drawn], 2)[0][:, 1],
        }
        nulls, (values, ids) = (
            {name: own.cpu().numpy() for name, own in cosines.items()},
            self.nearest(tokens, NEIGHBOURS),
        )
        table = pd.DataFrame(
            {
                "cosine": values[:, 0].tolist(),
                "norm": (tokens.norm(dim=-1) / self.vectors.norm(dim=-1).median()).tolist(),
            }
        )
        table["words"] = [spell(self.model.tokenizer, own) for own in ids[..., None].tolist()]
        table["p"] = [(1 + (nulls["random"] >= cosine).sum()) / (1 + NULLS) for cosine in table["cosine"]]
        return table, nulls
