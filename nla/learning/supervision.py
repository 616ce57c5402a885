"""Texts, chats and answered prompts as rows of ids, with the tokens that a loss is taken on."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from nla.activations.passages import cut
from nla.data.examples import Example, Pair
from nla.errors import NLAError
from nla.models.hooks import logits_at
from nla.models.lanes import in_batches
from nla.models.model import Model
from nla.models.tokens import Messages, common_length, encode, encode_pairs, pad, render

LOSSES = ("auto", "text", "answer")
IGNORED = -100
PLACEHOLDER = "\ue000"


@dataclass(frozen=True)
class Supervised:
    example: int
    ids: Sequence[int]
    taught: Sequence[int]
    """Whether the loss counts each token. The first is never predicted."""

    @classmethod
    def of(cls, example: int, ids: Sequence[int], taught: Sequence[bool] | None = None) -> "Supervised":
        """In five bytes a token, where lists take nearly fifty. By default every token is taught that can be."""
        return cls(example, array("i", ids), bytes([False] + [True] * (len(ids) - 1) if taught is None else taught))

    @property
    def labels(self) -> list[int]:
        return [token if counted else IGNORED for token, counted in zip(self.ids, self.taught, strict=True)]


def supervise(model: Model, examples: Sequence[Example], loss: str, window: int, end: bool = True) -> list[Supervised]:
    """A long text becomes consecutive windows. A chat or a pair is never cut, since its answer needs its prompt.

    With `end`, the model also learns to stop after each example.
    """
    tokenizer, rows = model.tokenizer, []
    stop = [tokenizer.eos_token_id] if end and tokenizer.eos_token_id is not None else []
    for number, example in enumerate(examples):
        if isinstance(example, str):
            if loss == "answer" and example:
                raise NLAError(f"Example {number} is plain text, with no answer. Give prompts and answers, or chats.")
            parts = [passage.ids for passage in cut(model, [example], min(window, model.context - 1))]
            parts[-1:] = [ids + stop for ids in parts[-1:]]
            rows += [Supervised.of(number, ids) for ids in parts if len(ids) > 1]
            continue
        ids, answered = _pair(model, example, stop) if isinstance(example, Pair) else _chat(model, example, stop)
        if len(ids) > model.context:
            raise NLAError(f"Example {number} has {len(ids)} tokens; {model.name} reads {model.context}. Shorten it.")
        taught = [False, *(loss == "text" or each for each in answered[1:])]
        if not any(taught):
            raise NLAError(f"Example {number} has no assistant's turn to learn. Add one, or take the loss on the text.")
        rows.append(Supervised.of(number, ids, taught))
    if not rows:
        raise NLAError("There is nothing to learn from: every example is empty.")
    return rows


def collate(rows: Sequence[Supervised], device: torch.device) -> dict[str, Int[Tensor, "row token"]]:
    ids, mask = pad([row.ids for row in rows], device)
    labels = pad([row.labels for row in rows], device)[0].masked_fill(mask == 0, IGNORED)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def predicting(labels: Int[Tensor, "row token"]) -> Bool[Tensor, "row token"]:
    """The positions whose next token is taught."""
    return (labels != IGNORED).roll(-1, 1)


def token_losses(model: Model, batch: dict[str, Tensor]) -> Float[Tensor, " taught"]:
    labels = batch["labels"]
    logits = logits_at(model, batch["input_ids"], predicting(labels))
    return cross_entropy(logits, labels[labels != IGNORED], reduction="none")


@torch.no_grad()
def row_losses(model: Model, rows: Sequence[Supervised]) -> Float[Tensor, " row"]:
    """Each row's loss, summed over its taught tokens."""
    sums = torch.zeros(len(rows))

    def add(model: Model, batch: list[int]) -> None:
        chosen = [rows[row] for row in batch]
        losses = token_losses(model, collate(chosen, model.device)).cpu()
        sums[batch] = torch.stack([part.sum() for part in losses.split([sum(row.taught) for row in chosen])])

    in_batches(model, add, [len(row.ids) for row in rows])
    return sums


def _pair(model: Model, pair: Pair, end: list[int]) -> tuple[list[int], list[bool]]:
    [context], [answer] = encode_pairs(model.tokenizer, [pair.prompt], [pair.answer])
    return context + answer + end, [False] * len(context) + [True] * len(answer + end)


def _chat(model: Model, chat: Messages, end: list[int]) -> tuple[list[int], list[bool]]:
    """The assistant's turns, each with the token that closes it. They are found by rendering the chat without them."""
    tokenizer = model.tokenizer
    whole = render(tokenizer, chat)
    ids = encode(tokenizer, [whole])[0] + ([] if tokenizer.chat_template else end)
    answered = [False] * len(ids)
    for place, turn in enumerate(chat):
        if turn["role"] == "assistant" and turn["content"].strip():
            hollow = render(tokenizer, [*chat[:place], {**turn, "content": PLACEHOLDER}, *chat[place + 1 :]])
            start = common_length(whole, hollow)
            stop = len(whole) - common_length(whole[start:][::-1], hollow[start:][::-1])
            [before], [said] = encode_pairs(tokenizer, [whole[:start]], [whole[start:stop]])
            for position in range(len(before), min(len(before) + len(said) + 1, len(ids))):
                answered[position] = True
    return ids, answered
