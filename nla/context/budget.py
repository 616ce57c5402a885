"""A limit on a prompt's tokens, counted on the text as the model gets it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nla.errors import NLAError
from nla.models.model import ModelConfig

TOKENS = 10_000


@dataclass(frozen=True)
class Budget:
    tokenizer: Any
    tokens: int

    @classmethod
    def of(cls, config: ModelConfig, tokens: int, reserved: int = 0) -> "Budget":
        """No more than the model's window leaves after `reserved` tokens for an answer. No weights are loaded."""
        tokenizer, context = config.tokenizing()
        if reserved >= context:
            raise NLAError(
                f"{config.name} reads {context} tokens, prompt and answer together. Ask for a shorter answer."
            )
        return cls(tokenizer, min(tokens, context - reserved))

    def count(self, text: str) -> int:
        """With whatever special tokens the tokenizer adds."""
        return len(self.tokenizer(text, return_attention_mask=False, verbose=False).input_ids)

    def sizes(self, texts: Sequence[str]) -> list[int]:
        """Of parts. Tokens can merge where parts join, so their sum is only a guess at the whole."""
        if not texts:
            return []
        return [len(ids) for ids in self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def require(self, bare: str) -> None:
        if (size := self.count(bare)) > self.tokens:
            raise NLAError(f"With no context in it, the prompt takes {size} tokens of {self.tokens}. Raise budget=.")

    def cut(self, text: str, end: str) -> str:
        """As much of the `text` as fits with `end` after it."""
        return text[: self.most(lambda characters: text[:characters] + end * bool(characters), len(text))] + end

    def notes(self, asked: int) -> list[str]:
        return [f"The model's window leaves {self.tokens:,} of the {asked:,} tokens in budget=."] * (
            self.tokens < asked
        )

    def most(self, rendered: Callable[[int], str], available: int) -> int:
        """The largest number of items, up to `available`, whose `rendered` text is within the budget."""
        if self.count(rendered(available)) <= self.tokens:
            return available
        self.require(rendered(0))
        # Bisection ends beside a number that it has tried, so this fits even if more items can take fewer tokens.
        return bisect_left(range(1, available), True, key=lambda count: self.count(rendered(count)) > self.tokens)
