"""A language model that is shown the vector in place of one marker token's embedding, and writes an explanation."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from nla.autoencoder.geometry import Vectors
from nla.errors import NLAError
from nla.models.hooks import logits_at
from nla.models.model import Model
from nla.models.sampling import sample, stop_ids
from nla.models.tokens import encode, pad
from nla.models.vectors import VectorEmbedding

EXPLANATION = re.compile(r"<explanation>(.*?)</explanation>", re.DOTALL)
ROWS_AT_ONCE = 128


class Verbalizer(nn.Module):
    """Takes over `model`'s embedding, so give it a model of its own."""

    scale: Tensor

    def __init__(self, model: Model, template: str, marker: str, scale: float, max_tokens: int) -> None:
        super().__init__()
        self.model, self.template, self.marker, self.max_tokens = model, template, marker, max_tokens
        self.module = model.module
        self.embedding = VectorEmbedding(model.module.get_input_embeddings())
        model.module.set_input_embeddings(self.embedding)
        self.register_buffer("scale", torch.tensor(float(scale), device=model.device))
        self.prompt, place = marked_prompt(model, template, marker)
        if place is None:
            raise NLAError(
                f"The marker {marker!r} is not one token that stands once in the prompt. Check the tokenizer."
            )
        self.marker_at = place

    def prompts(self, vectors: Vectors, samples: int = 1) -> list[list[int]]:
        """Put `vectors` in the bank, and return `samples` prompts for each."""
        self.embedding.bank = normalize(vectors, dim=-1) * self.scale
        before, after = self.prompt[: self.marker_at], self.prompt[self.marker_at + 1 :]
        return [[*before, self.embedding.first_id + row, *after] for row in range(len(vectors)) for _ in range(samples)]

    def complete(self, prompts: Sequence[list[int]], temperature: float) -> list[list[int]]:
        parts = (prompts[start : start + ROWS_AT_ONCE] for start in range(0, len(prompts), ROWS_AT_ONCE))
        return [row for part in parts for row in sample(self.model, part, self.max_tokens, temperature)]

    def explanations(self, completions: Sequence[list[int]]) -> list[str]:
        """What stands in the tags; empty where they are missing."""
        found = map(EXPLANATION.search, self.model.tokenizer.batch_decode(completions, skip_special_tokens=True))
        return [match[1].strip() if match else "" for match in found]

    def loss(self, vectors: Vectors, explanations: Sequence[str]) -> Tensor:
        tagged = encode(
            self.model.tokenizer, [f"<explanation>{text}</explanation>" for text in explanations], opening=False
        )
        end = self.model.tokenizer.eos_token_id
        end = min(stop_ids(self.model)) if end is None else end
        ids, mask = pad(
            [[*prompt, *row, end] for prompt, row in zip(self.prompts(vectors), tagged, strict=True)], vectors.device
        )
        answered = mask[:, 1:].bool()
        answered[:, : len(self.prompt) - 1] = False
        return cross_entropy(logits_at(self.model, ids[:, :-1], answered), ids[:, 1:][answered])


def marked_prompt(model: Model, template: str, marker: str) -> tuple[list[int], int | None]:
    """One user turn through the chat template, and where its marker stands: None unless once, between two tokens."""
    turn = [{"role": "user", "content": template.replace("{injection_char}", marker)}]
    chat = model.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    ids = encode(model.tokenizer, [chat], opening=False)[0]
    places = [place for place, token in enumerate(ids) if model.tokenizer.decode([token]) == marker]
    return ids, places[0] if len(places) == 1 and 0 < places[0] < len(ids) - 1 else None
