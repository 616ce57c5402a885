"""Vectors as tokens. An id past the vocabulary stands for a row of a bank, so vectors travel with their prompts."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn


class VectorEmbedding(nn.Module):
    """Embeds ordinary ids as the model does, and id `first_id + row` as that row of `bank`, unscaled."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.embedding = embedding
        self.first_id = embedding.num_embeddings
        # A plain attribute, so that it is never saved.
        self.bank: Float[Tensor, "row width"] = torch.empty(0, embedding.embedding_dim)

    @property
    def weight(self) -> Tensor:
        return self.embedding.weight

    def forward(self, ids: Int[Tensor, "row token"]) -> Float[Tensor, "row token width"]:
        is_vector = ids >= self.first_id
        if not len(self.bank):
            return self.embedding(ids)
        embedded = self.embedding(ids.masked_fill(is_vector, 0))
        # Indexing by a mask would wait for the GPU.
        return self.bank.to(embedded)[(ids - self.first_id).clamp(min=0)].where(is_vector[..., None], embedded)
