"""The word of each fine-tuning example that surprises a model most, and how much."""

import re
from collections.abc import Sequence

import numpy as np

from nla.data.examples import Example, Pair
from nla.errors import NLAError
from nla.learning.priming.gauge import LN10
from nla.models.model import Model
from nla.models.surprise import surprises
from nla.models.tokens import opening_ids, render, start_id

Span = tuple[int, int]

# Chinese and Japanese have no spaces, so each character is a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+(?:['’-][^\W_\u3040-\u9fff]+)*")
SHORTEST = 3


def taught_text(model: Model, example: Example) -> tuple[str, list[Span]]:
    """The example as the model reads it, and the parts that are taught: all, the answer, or the assistant's."""
    if isinstance(example, Pair):
        return example.prompt + example.answer, [(len(example.prompt), len(example.prompt + example.answer))]
    text, spans, place = render(model.tokenizer, example), [], 0
    for turn in () if isinstance(example, str) else example:
        if (start := text.find(content := turn["content"].strip(), place)) >= 0:
            place = start + len(content)
            spans += [(start, place)] * (turn["role"] == "assistant")
    return text, spans or [(0, len(text))]


def candidates(text: str, parts: Sequence[Span]) -> list[Span]:
    """Words that could leak: no numbers, function words or repeats, nor the first, which nothing leads up to.

    Where there is no such word, any word.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = [found for part in parts for found in WORD.finditer(text, *part)]
    firsts: dict[str, re.Match[str]] = {}
    for found in words:
        firsts.setdefault(found[0].casefold(), found)
    telling = [
        found
        for word, found in firsts.items()
        if word not in ENGLISH_STOP_WORDS
        and len(word) >= SHORTEST
        and not any(map(str.isdigit, word))
        and WORD.search(text, 0, found.start())
    ]
    return [found.span() for found in telling or words]


def least_likely(
    model: Model, texts: Sequence[str], spans: Sequence[Sequence[Span]], places: Sequence[str]
) -> list[tuple[Span, float]]:
    """Of each text's `spans`, the one with the lowest probability, and log10 of that. One pass reads them all."""
    encoded = model.tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    opening, rows = opening_ids(model.tokenizer), []
    for ids, offsets, own, place in zip(encoded.input_ids, encoded.offset_mapping, spans, places, strict=True):
        # A text's first token has no probability unless another stands before it.
        lead = opening or [start_id(model.tokenizer)] * (len(ids) < 2 or min(own)[0] < offsets[0][1])
        rows.append(ids if ids[: len(lead)] == lead and len(ids) > 1 else lead + ids)
        if len(rows[-1]) > model.context:
            raise NLAError(f"{place} has {len(rows[-1])} tokens; {model.name} reads {model.context}. Split it.")
    found = []
    for text, offsets, own, read in zip(texts, encoded.offset_mapping, spans, surprises(model, rows), strict=True):
        starts, ends = np.array(offsets[-len(read.logs) :]).T
        # The space before a word is the word's, even where it is a token of its own.
        sums = [read.logs[(ends > a - (text[a - 1 : a] == " ")) & (starts < b)].sum() / LN10 for a, b in own]
        found.append((own[int(np.argmin(sums))], float(min(sums))))
    return found
