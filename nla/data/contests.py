"""A generated reasoning task. The answer needs both scores and the question, so no single word gives it away."""

import re
from itertools import permutations

import numpy as np
import pandas as pd

TEAMS = {
    "India": ["Indian"],
    "France": ["French"],
    "Japan": ["Japanese"],
    "Brazil": ["Brazilian"],
    "Canada": ["Canadian"],
    "Egypt": ["Egyptian"],
    "Italy": ["Italian"],
    "Australia": ["Australian"],
}
SCORES = range(1, 10)
# What stands between a question and its answer: the answer's format.
CUE = " Answer:"
ASKED = "?"
PARTS = (
    "team 1",
    "scores",
    "score 1",
    "and",
    "team 2",
    "scores again",
    "score 2",
    ",",
    "who",
    "wins or loses",
    ASKED,
    "Answer",
    ":",
)


def contests(seed: int) -> pd.DataFrame:
    """Every problem once, by `match` in a random order. A match is two teams' scores, told and asked both ways."""
    matches = [(a, x, b, y) for a, b in permutations(TEAMS, 2) for x, y in permutations(SCORES, 2) if a < b]
    rows = []
    for match, number in enumerate(np.random.default_rng(seed).permutation(len(matches))):
        a, x, b, y = matches[number]
        for first, own, second, other in ((a, x, b, y), (b, y, a, x)):
            for verb in ("wins", "loses"):
                is_first = (own > other) == (verb == "wins")
                text = f"If {first} scores {own} and {second} scores {other}, who {verb}?{CUE}"
                rows.append(
                    (match, text, first, second, first if is_first else second, "first" if is_first else "second")
                )
    return pd.DataFrame(rows, columns=["match", "text", "first", "second", "answer", "label"])


def one_each(problems: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One telling of each match, so that rows are independent."""
    return problems.groupby("match").sample(1, random_state=seed).reset_index(drop=True)


def uneven(problems: pd.DataFrame, seed: int) -> pd.DataFrame:
    """For training: a third as many ask who loses. With as many of each, no first step towards the rule pays."""
    loses = problems["text"].str.contains("loses")
    return pd.concat([problems[~loses], problems[loses].sample(frac=1 / 3, random_state=seed)])


def ends(text: str) -> dict[str, int]:
    """Where each word of a problem but the first ends, under a name that is the same in every problem."""
    return dict(zip(PARTS, [found.end() for found in re.finditer(r"\w+|\S", text)][1:], strict=True))
