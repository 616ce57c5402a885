"""The words that a decoding is made of: the target model's tokens, and the topics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from nla.autoencoder.description import Description
from nla.autoencoder.geometry import whitening
from nla.models.model import Model
from nla.models.tokens import encode, spell

LONGEST_CODE = 768


@dataclass(frozen=True)
class Slots:
    """A description as a row of ids: the topic, the quote from the current token backwards, the expected tokens."""

    quoted: int = 5
    expected: int = 3

    TOPIC = 0
    CURRENT = 1

    def __len__(self) -> int:
        return 1 + self.quoted + self.expected

    @property
    def quote(self) -> slice:
        return slice(1, 1 + self.quoted)

    @property
    def expectation(self) -> slice:
        return slice(1 + self.quoted, len(self))


class Lexicon(nn.Module):
    """Each token has a code: its embedding, whitened and at unit length. The id `blank` stands for no token."""

    projections: Tensor

    def __init__(self, model: Model, topics: Sequence[str], slots: Slots) -> None:
        super().__init__()
        self.model, self.topics, self.slots = model, list(topics), slots
        heads = (model.module.get_input_embeddings(), model.module.get_output_embeddings())
        self.blank = min(len(model.tokenizer), *(len(head.weight) for head in heads))
        self._tables = [weight.detach()[: self.blank] for weight in dict.fromkeys(head.weight for head in heads)]
        self.width = min(self._tables[0].shape[1], LONGEST_CODE)
        self.register_buffer("projections", torch.zeros(len(self._tables), self._tables[0].shape[1], self.width))

    def fit(self) -> None:
        self.projections.copy_(torch.stack([whitening(table.float(), self.width) for table in self._tables]))

    @cached_property
    def _codes(self) -> list[Tensor]:
        centred = (table.float() - table.float().mean(0) for table in self._tables)
        with torch.autocast(self.projections.device.type, enabled=False):
            codes = [normalize(rows @ axes, dim=-1) for rows, axes in zip(centred, self.projections, strict=True)]
        return [pad(table, (0, 0, 0, 1)) for table in codes]

    def codes(self, slot: int) -> Float[Tensor, "token code"]:
        """Tokens that were read are coded by their input embeddings, and expected ones by their output embeddings."""
        return self._codes[-1 if slot >= self.slots.expectation.start else 0]

    def spell(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return spell(self.model.tokenizer, [[token for token in row if token != self.blank] for row in rows])

    @cached_property
    def spellings(self) -> list[str]:
        return self.spell([[token] for token in range(self.blank + 1)])

    @cached_property
    def _ids(self) -> dict[str, int]:
        # Where spellings coincide, the later id is the word and the earlier one its fallback byte.
        return {spelling: token for token, spelling in enumerate(self.spellings)}

    def token_of(self, word: str) -> int:
        """The token that spells `word`, or else the first of those that do."""
        if word in self._ids:
            return self._ids[word]
        return min([*encode(self.model.tokenizer, [word], opening=False)[0][:1], self.blank])

    def topic_of(self, words: str) -> int | None:
        """The topic with the longest name that `words` contain."""
        words = words.casefold()
        named = [topic for topic, name in enumerate(self.topics) if name.casefold() in words]
        return max(named, key=lambda topic: len(self.topics[topic]), default=None)

    def describe(self, rows: Int[Tensor, "row slot"]) -> list[Description]:
        quotes = self.spell(rows[:, self.slots.quote].flip(1).tolist())
        return [
            Description(
                self.topics[row[Slots.TOPIC]],
                # A quote may begin inside a character.
                quote.lstrip("\ufffd") or quote,
                tuple(self.spellings[token] for token in row[self.slots.expectation] if token != self.blank),
            )
            for row, quote in zip(rows.tolist(), quotes, strict=True)
        ]
