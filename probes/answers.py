"""Scores of written answers, and what abstaining gains."""

import re
from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from nla.probes.bootstrap import Estimate
from nla.probes.scores import proportion

COVERAGES = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


def normalised(text: str) -> list[str]:
    """As in SQuAD: words in lower case, without punctuation or articles."""
    return [word for word in re.sub(r"[^\w\s]", "", text.casefold()).split() if word not in ("a", "an", "the")]


def exact_match(answer: str, truth: str) -> bool:
    return normalised(answer) == normalised(truth)


def word_f1(answer: str, truth: str) -> float:
    given, wanted = Counter(normalised(answer)), Counter(normalised(truth))
    return 2 * (given & wanted).total() / ((given.total() + wanted.total()) or 1)


def by_coverage(confidence: ArrayLike, right: ArrayLike) -> dict[float, Estimate]:
    """The accuracy on the most confident share of the questions."""
    ordered = np.asarray(right)[np.argsort(-np.asarray(confidence), kind="stable")]
    return {share: proportion(ordered[: max(1, round(share * len(ordered)))]) for share in COVERAGES}
