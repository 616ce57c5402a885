"""Timelines against their references: the overlap of their dates, and ROUGE between aligned dates.

The alignment is many to one, by date and content (Martschat and Markert, EACL 2017). The days of all the pairs are
pooled, and intervals resample them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from nla.probes.bootstrap import Estimate, bootstrap

Words = Mapping[int, Sequence[str]]
"""Each day's words, by the day's number."""


def date_f1(made: Sequence[Words], references: Sequence[Words]) -> Estimate:
    own, gold = _present(made, references)
    return bootstrap([own & gold, own, gold], None, _overlap)


def date_f1_gain(made: Sequence[Words], others: Sequence[Words], references: Sequence[Words]) -> Estimate:
    own, other, gold = _present(made, others, references)
    columns = [own & gold, own, other & gold, other, gold]
    return bootstrap(columns, None, lambda a, m, b, n, wanted: _overlap(a, m, wanted) - _overlap(b, n, wanted))


def aligned_rouge(made: Sequence[Words], references: Sequence[Words], order: int = 1) -> Estimate:
    """The F1 of words, or with `order` 2 of pairs of words."""

    def f1(right: np.ndarray, given: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        precision, recall = right / np.maximum(given, 1e-12), found / np.maximum(wanted, 1e-12)
        return 2 * precision * recall / np.maximum(precision + recall, 1e-12)

    rows = [
        [*_hits(day, own, gold, order), *_hits(day, gold, own, order)]
        for own, gold in zip(made, references, strict=True)
        for day in sorted({*own, *gold})
    ]
    return bootstrap(np.array(rows).T, None, f1)


def _present(*kinds: Sequence[Words]) -> np.ndarray:
    """[kind, day]: whether that kind of timeline has the day."""
    groups = zip(*kinds, strict=True)
    return np.array([[day in each for each in own] for own in groups for day in sorted(set().union(*own))]).T


def _overlap(both: np.ndarray, own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return 2 * both / (own + theirs)


def _hits(day: int, own: Words, other: Words, order: int) -> tuple[float, int]:
    """A day's weighted hits in its cheapest partner, and its size."""
    if day not in own or not other:
        return 0.0, 0

    def cost(each: int) -> float:
        mine, theirs = Counter(own[day]), Counter(other[each])
        shared = 2 * (mine & theirs).total() / (mine.total() + theirs.total() or 1)
        return (1 - 1 / (abs(each - day) + 1)) * (1 - shared)

    partner = min(other, key=cost)
    mine, theirs = (Counter(words if order == 1 else pairwise(words)) for words in (own[day], other[partner]))
    return (mine & theirs).total() / (abs(partner - day) + 1), mine.total()
