"""Asking a model dated questions: with no context, or with what a search found."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
import torch

from nla.data.quiz import Question, is_none
from nla.models.model import Model
from nla.models.sampling import generate
from nla.models.scoring import encode_options, score_ids

STYLES = ("unlisted", "listed", "letter")
WRITTEN_TOKENS = 12
BRIEFLY, OPENING = "Answer in a few words.", "The answer is"


@dataclass(frozen=True)
class Choice:
    probabilities: np.ndarray
    """The softmax of the options' scores."""
    right: bool

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max())


def posed(question: Question, context: str, style: str) -> str:
    """`listed` and `letter` show the lettered options; the first scores an option's text, the second its letter."""
    options = "".join(f"{a}) {option}\n" for a, option in zip(ascii_uppercase, question.options, strict=False))
    today = f"Today is {question.date:%B} {question.date.day}, {question.date.year}."
    return f"{context}{today}\nQuestion: {question.text}\n{options * (style != 'unlisted')}Answer:"


def pick(
    model: Model, questions: Sequence[Question], contexts: Sequence[str], style: str, contrast: float = 0.0
) -> list[Choice]:
    """With a context, `contrast` times an option's score without it is taken away, and with that some of its prior."""
    scores = _scores(model, questions, contexts, style)
    if contrast and any(contexts):
        given = torch.tensor([bool(text) for each, text in zip(questions, contexts, strict=True) for _ in each.options])
        scores -= contrast * given * _scores(model, questions, [""] * len(questions), style)
    found = []
    for each, own in zip(questions, scores.split([len(each.options) for each in questions]), strict=True):
        # One published question lists an option twice.
        found.append(Choice(own.softmax(0).numpy(), each.options[int(own.argmax())] == each.options[each.answer]))
    return found


def write(model: Model, questions: Sequence[Question], contexts: Sequence[str]) -> list[str]:
    """The first sentence of each greedy answer, with no options shown."""
    prompts = [posed(each, context, "unlisted") for each, context in zip(questions, contexts, strict=True)]
    if (tokenizer := model.tokenizer).chat_template:
        # After a bare "Answer:", a chat model ends its turn.
        turns = [[{"role": "user", "content": prompt.removesuffix("Answer:") + BRIEFLY}] for prompt in prompts]
        prompts = [
            f"{tokenizer.apply_chat_template(each, tokenize=False, add_generation_prompt=True)}{OPENING}"
            for each in turns
        ]
    return [
        re.split(r"\n|(?<=[a-z]{3})\. ", text.lstrip(": \n"))[0].strip()
        for text in generate(model, prompts, WRITTEN_TOKENS)
    ]


def _scores(model: Model, questions: Sequence[Question], contexts: Sequence[str], style: str) -> torch.Tensor:
    # "None of the above" means nothing without its list.
    styles = ["listed" if style == "unlisted" and any(map(is_none, each.options)) else style for each in questions]
    options = [ascii_uppercase[: len(each.options)] if style == "letter" else each.options for each in questions]
    rows, answers = encode_options(model, list(map(posed, questions, contexts, styles)), options)
    # An option that is not listed cannot be copied, and a mean would favour rare words, whose later tokens are sure.
    means = torch.tensor([own == "listed" for own, each in zip(styles, questions, strict=True) for _ in each.options])
    return score_ids(model, rows, answers).double() / torch.tensor(list(map(len, answers))).where(means, 1)
