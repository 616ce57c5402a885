"""Log-probabilities of continuations, and probabilities of options."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from nla.errors import NLAError
from nla.models.divergence import Divergence
from nla.models.model import Model, as_model
from nla.models.passes import Logits, Rows, over_logits
from nla.models.tokens import encode_pairs

Scorer = Model | Divergence

# So many pairs' tokens are in memory at a time.
PAIRS_AT_ONCE = 8192


def score(model: Scorer | Any, prompts: Sequence[str], continuations: Sequence[str]) -> Float[Tensor, " pair"]:
    """The summed log-probability of each continuation after its prompt.

    Each pair is tokenised as one text, and a token that straddles the join counts as continuation.
    """
    model = model if isinstance(model, Divergence) else as_model(model)
    if isinstance(prompts, str) or isinstance(continuations, str) or len(prompts) != len(continuations):
        raise NLAError("score takes a list of prompts and a list of continuations of the same length.")
    for number, pair in enumerate(zip(prompts, continuations, strict=True)):
        if not all(isinstance(text, str) for text in pair):
            raise NLAError(f"Pair {number} is {pair!r:.80}. Give two strings.")
    if not all(continuations):
        raise NLAError(f"Continuation {[bool(text) for text in continuations].index(False)} is empty; it has no score.")
    prompts, continuations, firsts = list(prompts), list(continuations), range(0, len(prompts) or 1, PAIRS_AT_ONCE)

    def encoded(first: int) -> tuple[Rows, Rows]:
        own = slice(first, first + PAIRS_AT_ONCE)
        _require_fit(model, *(rows := encode_pairs(model.tokenizer, prompts[own], continuations[own])), first)
        return rows

    # Tokenising twice costs little, and finds a long pair before any is scored.
    for first in firsts[1:]:
        encoded(first)
    return torch.cat([score_each([model], *encoded(first), first)[0] for first in firsts])


def score_ids(model: Scorer, contexts: Rows, answers: Rows) -> Float[Tensor, " pair"]:
    return score_each([model], contexts, answers)[0]


@torch.no_grad()
def score_each(models: Sequence[Scorer], contexts: Rows, answers: Rows, first: int = 0) -> Float[Tensor, "model pair"]:
    """Under one model, or under one Divergence at several strengths, which share all their passes.

    Messages count the pairs from `first`.
    """
    _require_fit(model := models[0], contexts, answers, first)
    # The last token is predicted and never read, so one-token answers to one prompt share a row.
    sharers: dict[tuple[int, ...], list[int]] = {}
    for pair, (context, answer) in enumerate(zip(contexts, answers, strict=True)):
        if answer:
            sharers.setdefault((*context, *answer)[:-1], []).append(pair)
    rows, scores = list(sharers), torch.zeros(len(models), len(contexts))
    positions = [range(min(len(contexts[pair]) for pair in sharers[row]) - 1, len(row)) for row in rows]

    def add(numbers: list[int], distributions: Iterator[Logits]) -> None:
        owners: list[int] = []
        places: list[int] = []
        tokens: list[int] = []
        end = 0
        for row in numbers:
            end += len(positions[row])
            for pair in sharers[rows[row]]:
                owners += [pair] * len(answers[pair])
                places += range(end - len(answers[pair]), end)
                tokens += answers[pair]
        for own, logs in zip(scores, distributions, strict=True):
            own.index_add_(0, torch.tensor(owners), logs[places, tokens].cpu())
        bar.update(len(numbers))

    with tqdm(desc="score", total=len(rows), unit="text", delay=5, leave=False) as bar:
        over_log_probabilities(models, rows, positions, add)
    if scores.isnan().any():
        pair = first + int(scores.isnan().any(0).nonzero()[0])
        raise NLAError(f"{model.name} gave NaN for pair {pair}. Check its weights, or lower the learning rate.")
    return scores


@torch.no_grad()
def over_log_probabilities(
    models: Sequence[Scorer], rows: Rows, positions: Rows, use: Callable[[list[int], Iterator[Logits]], None]
) -> None:
    """As `over_logits`, with each model's in turn."""
    first = models[0]
    if isinstance(first, Divergence):
        for numbers, logits, difference in first.parts_in(rows, positions):
            use(numbers, (each.mix(logits, difference) for each in models))  # type: ignore[union-attr]
    else:
        over_logits(first, rows, positions, lambda own, logs: use(own, iter([torch.log_softmax(logs, -1, out=logs)])))


def continuing(prompt: str, option: str) -> str:
    """An option as it follows a prompt: a word of its own."""
    return option if not prompt or prompt[-1].isspace() else f" {option}"


def encode_options(model: Scorer, prompts: Sequence[str], options: Sequence[Sequence[str]]) -> tuple[Rows, Rows]:
    """A context and an answer for each option of each prompt."""
    pairs = [(prompt, option) for prompt, own in zip(prompts, options, strict=True) for option in own]
    return encode_pairs(model.tokenizer, [prompt for prompt, _ in pairs], [continuing(*pair) for pair in pairs])


def choose(model: Scorer, prompts: Sequence[str], options: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """The probability of each of a prompt's options, given that one of them follows it."""
    scores = score_ids(model, *encode_options(model, prompts, options)).double()
    return [part.softmax(0).numpy() for part in scores.split([len(own) for own in options])]


def first_tokens(model: Model, prompts: Sequence[str], options: Sequence[Sequence[str]]) -> list[list[int]]:
    """The token that each option begins with."""
    answers = iter(encode_options(model, prompts, options)[1])
    return [[next(answers)[0] for _ in own] for own in options]


def _require_fit(model: Scorer, contexts: Rows, answers: Rows, first: int) -> None:
    for pair, (context, answer) in enumerate(zip(contexts, answers, strict=True), first):
        if (length := len(context) + len(answer)) - 1 > model.context:
            raise NLAError(f"Pair {pair} has {length} tokens and {model.name} reads {model.context}. Shorten it.")
