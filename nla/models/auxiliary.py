"""A small model's opinion of the next token, in a larger model's vocabulary, whichever tokenizer it has."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from nla.errors import NLAError
from nla.models.hooks import logits_at
from nla.models.model import Model
from nla.models.ngram import NGram
from nla.models.passes import Logits, Rows, attention_cache, gathered, logits_in
from nla.models.tokens import common_length, encode, opening_ids, pad, spell, start_id

Following = Callable[[Rows, Sequence[int]], Logits]
"""Takes each unfinished row's ids so far, and its number among those that began."""

UNMAPPED = -1


class Auxiliary:
    """Gives log-probabilities or an n-gram model's raw scores, and NaN for a token that it has no counterpart of."""

    def __init__(self, model: Model | NGram, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer
        theirs, ours = model.tokenizer.get_vocab(), tokenizer.get_vocab()
        added = {*model.tokenizer.get_added_vocab(), *tokenizer.get_added_vocab()}
        # Either may have added tokens. Ids that this one lacks are dealt with where they occur.
        self._same = opening_ids(tokenizer) == opening_ids(model.tokenizer) and all(
            theirs.get(name) == ours.get(name) for name in {*theirs, *ours} - added
        )
        self._foreign = {token for name, token in ours.items() if theirs.get(name) != token} if self._same else set()

    def at(self, rows: Rows, positions: Rows) -> Logits:
        """For the token after each of the positions of each row."""
        if isinstance(self.model, NGram):
            reach = self.model.order * (1 if self._same else 4)
            ends = [row[max(0, p + 1 - reach) : p + 1] for row, own in zip(rows, positions, strict=True) for p in own]
            return self._mapped(self.model.scores(self._translated(ends)))
        if self._same and self._foreign.isdisjoint(token for row in rows for token in row):
            return self._mapped(gathered(logits_in(self.model, rows, positions), positions).log_softmax(-1))
        # Each beginning is tokenised alone, or the next token would show in how it ends. Most still begin the next.
        contexts = self._translated([row[: p + 1] for row, own in zip(rows, positions, strict=True) for p in own])
        reads: list[Sequence[int]] = []
        wanted: list[list[int]] = []
        for context in contexts:
            if reads and len(context) > len(reads[-1]) == common_length(context, reads[-1]):
                reads[-1] = context
                wanted[-1].append(len(context) - 1)
            else:
                reads.append(context)
                wanted.append([len(context) - 1])
        return self._mapped(gathered(logits_in(self.model, reads, wanted), wanted).log_softmax(-1))

    def follow(self) -> Following:
        """For one batch of generation, with a cache where the model can keep one."""
        cache = None if isinstance(self.model, NGram) else attention_cache(self.model)
        # A token that is tokenised anew leaves a gap in the cache, which a sliding window would count.
        if cache is None or any(type(layer) is not DynamicLayer for layer in cache.layers):
            return lambda rows, _: self.at(rows, [[len(row) - 1] for row in rows])
        follower = _Follower(self.model)  # type: ignore[arg-type]
        return lambda rows, numbers: self._mapped(follower(self._translated(rows), numbers).log_softmax(-1))

    def _translated(self, rows: Rows) -> Rows:
        if self._same and self._foreign.isdisjoint(token for row in rows for token in row):
            return rows
        opening, own = opening_ids(self.tokenizer), self.model.tokenizer
        bare = [list(row[len(opening) :] if list(row[: len(opening)]) == opening else row) for row in rows]
        texts = self.tokenizer.backend_tokenizer.decode_batch(bare, skip_special_tokens=False)
        return [ids or [start_id(own)] for ids in encode(own, texts)]

    def _mapped(self, values: Logits) -> Logits:
        counterparts = self._counterparts.to(values.device)
        unknown = (counterparts == UNMAPPED) | (counterparts >= values.shape[1])
        return values[:, counterparts.masked_fill(unknown, 0)].masked_fill_(unknown, torch.nan)

    @cached_property
    def _counterparts(self) -> Int[Tensor, " token"]:
        """For each of the larger model's tokens, the first of this one's tokens that spell it."""
        size, own = len(self.tokenizer), self.model.tokenizer
        if self._same:
            return torch.tensor([UNMAPPED if token in self._foreign else token for token in range(size)])
        ours, theirs = spell(self.tokenizer, [[n] for n in range(size)]), spell(own, [[n] for n in range(len(own))])
        whole, found = {spelling: token for token, spelling in enumerate(theirs)}, []
        for spelling, ids in zip(ours, encode(own, ours, opening=False), strict=True):
            first = whole.get(spelling, ids[0] if ids else UNMAPPED)
            # Part of a character has no spelling, and some tokenizers put a space before any text.
            sound = (
                first != UNMAPPED and theirs[first] and spelling.startswith(theirs[first]) and "\ufffd" not in spelling
            )
            found.append(first if sound else UNMAPPED)
        return torch.tensor(found)


class _Follower:
    """Next-token logits for rows that grow, and whose last tokens may change. What changed is masked and read anew."""

    _cache: Any
    _mask: Tensor
    _rows: list[Sequence[int]]

    def __init__(self, model: Model) -> None:
        self.model = model
        self._numbers: list[int] = []

    def __call__(self, rows: Rows, numbers: Sequence[int]) -> Logits:
        model = self.model
        if (longest := max(map(len, rows))) > model.context:
            raise NLAError(f"The text has {longest} tokens, and the auxiliary {model.name} reads {model.context}.")
        kept = [0] * len(rows)
        if self._numbers:
            if len(numbers) < len(self._numbers):
                going = [self._numbers.index(number) for number in numbers]
                self._cache.reorder_cache(torch.tensor(going))
                self._mask, self._rows = self._mask[going], [self._rows[row] for row in going]
            kept = [min(common_length(old, new), len(new) - 1) for old, new in zip(self._rows, rows, strict=True)]
        if (
            not self._numbers
            or self._mask.shape[1] + max(len(r) - n for r, n in zip(rows, kept, strict=True)) > model.context
        ):
            self._cache, kept = attention_cache(model), [0] * len(rows)
            self._mask = torch.zeros(len(rows), 0, dtype=torch.long, device=model.device)
        ids, fresh = pad([row[count:] for row, count in zip(rows, kept, strict=True)], model.device, left=True)
        standing = self._mask * (self._mask.cumsum(1) <= self._mask.new_tensor(kept)[:, None])
        self._mask, self._rows, self._numbers = torch.cat([standing, fresh], dim=1), list(rows), list(numbers)
        places = (self._mask.cumsum(1) - 1).clamp_(min=0)[:, -ids.shape[1] :]
        last = torch.arange(ids.shape[1], device=model.device).expand_as(ids) == ids.shape[1] - 1
        held = {"attention_mask": self._mask, "position_ids": places, "past_key_values": self._cache, "use_cache": True}
        return logits_at(model, ids, last, **held)
