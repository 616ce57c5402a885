"""Log-probabilities of continuations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from nla.errors import NLAError
from nla.models.hooks import logits_at
from nla.models.model import Model, as_model
from nla.models.tokens import batches, encode_pairs, pad


def score(model: Model | Any, prompts: Sequence[str], continuations: Sequence[str]) -> Float[Tensor, " pair"]:
    """The summed log-probability of each continuation after its prompt.

    Each pair is tokenised as one text, and a token that straddles the join counts as continuation.
    """
    model = as_model(model)
    if isinstance(prompts, str) or isinstance(continuations, str) or len(prompts) != len(continuations):
        raise NLAError("score takes a list of prompts and a list of continuations of the same length.")
    if not all(continuations):
        raise NLAError(f"Continuation {[bool(text) for text in continuations].index(False)} is empty; it has no score.")
    return score_ids(model, *encode_pairs(model.tokenizer, prompts, continuations))


def continuing(prompt: str, option: str) -> str:
    """An option as it follows a prompt: a word of its own."""
    return option if not prompt or prompt[-1].isspace() else f" {option}"


def choose(model: Model, prompts: Sequence[str], options: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """The probability of each of a prompt's options, given that one of them follows it."""
    pairs = [
        (prompt, continuing(prompt, option)) for prompt, own in zip(prompts, options, strict=True) for option in own
    ]
    scores = score(model, *map(list, zip(*pairs, strict=True))).double()
    return [part.softmax(0).numpy() for part in scores.split([len(own) for own in options])]


def first_tokens(model: Model, prompts: Sequence[str], options: Sequence[Sequence[str]]) -> list[list[int]]:
    """The token that each option begins with."""
    answers = (
        encode_pairs(model.tokenizer, [prompt] * len(own), [continuing(prompt, option) for option in own])[1]
        for prompt, own in zip(prompts, options, strict=True)
    )
    return [[ids[0] for ids in own] for own in answers]


@torch.no_grad()
def score_ids(model: Model, contexts: Sequence[list[int]], answers: Sequence[list[int]]) -> Float[Tensor, " pair"]:
    # The last token is predicted and never read, so one-token answers to one prompt share a pass.
    sharers: dict[tuple[int, ...], list[int]] = {}
    for pair, (context, answer) in enumerate(zip(contexts, answers, strict=True)):
        read = (*context, *answer)[:-1]
        if len(read) > model.context:
            raise NLAError(
                f"Pair {pair} has {len(read) + 1} tokens and {model.name} reads {model.context}. Shorten it."
            )
        if answer:
            sharers.setdefault(read, []).append(pair)
    rows, scores = list(sharers), torch.zeros(len(contexts))
    for batch in batches([len(row) for row in rows], model.device):
        ids, mask = pad([rows[row] for row in batch], model.device)
        needed = [max(len(answers[pair]) for pair in sharers[rows[row]]) for row in batch]
        first = mask.sum(1) - torch.tensor(needed, device=model.device)
        where = mask.bool() & (torch.arange(ids.shape[1], device=model.device) >= first[:, None])
        for row, logs in zip(batch, logits_at(model, ids, mask, where).log_softmax(-1).split(needed), strict=True):
            for pair in sharers[rows[row]]:
                scores[pair] = logs[range(-len(answers[pair]), 0), answers[pair]].sum().cpu()
    if scores.isnan().any():
        raise NLAError(f"{model.name} gave NaN for pair {int(scores.isnan().nonzero()[0])}. Check its weights.")
    return scores
