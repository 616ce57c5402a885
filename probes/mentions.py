"""The mention signal: how often decodings name each option, against the probability that the model gives it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.scores import correlation


class Names:
    """Finds names and their aliases as whole words, in any letter case. Of two that overlap, the longer counts."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, Sequence[str]] | None = None) -> None:
        self._owners = {_key(alias): name for name, others in (aliases or {}).items() for alias in others}
        self._owners |= {_key(name): name for name in names}
        spellings = sorted(filter(None, self._owners), key=len, reverse=True)
        # An ellipsis marks a piece of a word.
        self._pattern = re.compile(rf"(?<![\w…])(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})(?!\w)")

    def count(self, text: str) -> Counter[str]:
        return Counter(self._owners[found] for found in self._pattern.findall(_key(text)))


@dataclass(frozen=True)
class Mentions:
    shares: list[np.ndarray]
    """For each example, each option's share of the mentions. Where none is mentioned, the shares are equal."""
    correlation: Estimate
    shuffled: Estimate
    """The correlation with another example's probabilities."""
    mentioning: Estimate
    """The share of examples in which any option is mentioned."""
    invented: Estimate
    """The share of decodings with a known name that is neither an option nor in the example's text."""


def mention_signal(
    decodings: Sequence[Sequence[str]],
    options: Sequence[Sequence[str]],
    probabilities: Sequence[ArrayLike],
    texts: Sequence[str],
    aliases: Mapping[str, Sequence[str]] | None = None,
    groups: ArrayLike | None = None,
) -> Mentions:
    """Each argument has an item for each example: its sampled decodings, its options, their probabilities, its text."""
    names = Names((option for own in options for option in own), aliases)
    shares, mentioning, invented = [], [], []
    for samples, own, text in zip(decodings, options, texts, strict=True):
        found = [names.count(sample) for sample in samples]
        counts = np.array([sum(each[option] for each in found) for option in own], dtype=float)
        shares.append(counts / counts.sum() if counts.any() else np.full(len(own), 1 / len(own)))
        mentioning.append(counts.any())
        present = {*own, *names.count(text)}
        invented.append(np.mean([bool(set(each) - present) for each in found]))
    sizes = np.array([len(own) for own in options])
    members = np.repeat(np.arange(len(sizes)) if groups is None else np.asarray(groups), sizes)
    partners = np.arange(len(sizes))
    for size in np.unique(sizes):
        partners[sizes == size] = np.random.default_rng(0).permutation(partners[sizes == size])
    # Each side is taken from an even split, or examples with fewer options would have more of both.
    even = np.repeat(1 / sizes, sizes)
    signal = np.concatenate(shares) - even
    return Mentions(
        shares,
        correlation(signal, np.concatenate(probabilities) - even, members),
        correlation(signal, np.concatenate([probabilities[row] for row in partners.tolist()]) - even, members),
        bootstrap(mentioning, groups),
        bootstrap(invented, groups),
    )


def _key(text: str) -> str:
    """Decodings spell a line break as a backslash and a letter, which would join the next word."""
    return " ".join(re.sub(r"\\[nrt]", " ", text).casefold().split())
