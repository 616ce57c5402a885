"""Sentence embeddings: the mean of an encoder's last states, at unit length."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from nla.errors import NLAError, first_line
from nla.models.hub import located
from nla.models.tokens import batches, pad


class Embedder:
    def __init__(self, name: str, device: torch.device) -> None:
        name = located(name)
        try:
            self.module = AutoModel.from_pretrained(
                name, dtype=torch.float32, device_map=device, use_safetensors=True, trust_remote_code=False
            )
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise NLAError(
                f"Cannot load the embedder {name}: {first_line(error)}. Give a Hub id or a folder."
            ) from error

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Float[Tensor, "text width"]:
        """A text longer than the encoder's context is embedded by its beginning."""
        limit = self.module.config.max_position_embeddings
        rows = [row or [0] for row in self.tokenizer(list(texts), truncation=True, max_length=limit).input_ids]
        sums = torch.zeros(len(rows), self.module.config.hidden_size)
        for batch in batches([len(row) for row in rows], self.module.device, scale=2, passes=4):
            ids, mask = pad([rows[row] for row in batch], self.module.device)
            states = self.module(input_ids=ids, attention_mask=mask).last_hidden_state
            sums[batch] = (states * mask[..., None]).sum(1).cpu()
        return torch.nn.functional.normalize(sums, dim=-1)
