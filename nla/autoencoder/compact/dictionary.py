"""Decoding a difference of activations, by an exact search of the reconstructor.

The verbalizer has only seen activations, and garbles a difference. But the reconstructor is linear in a decoding's
topic and expected words, so each of them has a direction: the difference between activations with it and without.
A difference decodes to those that lie nearest to it once whitened, and only to those nearer than chance allows.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from scipy.special import betainccinv
from torch import Tensor
from torch.nn.functional import normalize

from nla.autoencoder.compact.reconstructor import Reconstructor
from nla.autoencoder.description import Description, words
from nla.autoencoder.topics import topic_name

LEVEL = 0.05
WORD = re.compile(r" [^\W\d_]{3,}")
STEM = 5
# How many standard deviations of chance a topic must lie towards some words, to be written beside them.
AKIN = 3.0
# The weight of the words in a topic's line, beside the direction that training found for it.
DESCRIBED = 0.5
CANDIDATES = 60
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Meaning:
    text: str
    cosine: float
    """Of the difference with this decoding's strongest topic or word, whitened."""
    chance: float
    """The cosine that it had to pass."""
    entry: int
    """That topic's or word's row in the dictionary."""


class Dictionary:
    """Topics, then words. `lines` are the reader's topic lines, followed by any more that the user gives."""

    def __init__(self, reconstructor: Reconstructor, lines: Sequence[str]) -> None:
        self.reconstructor, self.lexicon, self.lines = reconstructor, reconstructor.lexicon, list(lines)
        self.tokens = [token for token, spelling in enumerate(self.lexicon.spellings) if WORD.fullmatch(spelling)]
        self.names = [*map(topic_name, lines), *(self.lexicon.spellings[token] for token in self.tokens)]

    def chance(self, tests: int = 1) -> Float[Tensor, " entry"]:
        """The cosine that each entry must pass. A random direction's cosine with a fixed one has a known law.

        The topics share half of the level and the words the other half (Bonferroni), over both signs.
        """
        counts, width = torch.tensor([len(self.lines), len(self.tokens)]), self.reconstructor.words.shape[-1]
        squares = betainccinv(0.5, (width - 1) / 2, LEVEL / 2 / tests / counts.clamp(min=1).numpy())
        return torch.from_numpy(squares).sqrt().repeat_interleave(counts).to(self._entries)

    @torch.no_grad()
    def read(
        self, shifts: Float[Tensor, "row layer width"], layers: Sequence[int], most: int = 1, tests: int = 1
    ) -> list[list[Meaning]]:
        """Up to `most` decodings of each row, strongest first. Chance gets none.

        Layers are pooled by their mean inner product with an entry, over the length of its mean direction. That is
        the cosine where they agree, and less for noise, which differs from layer to layer.
        """
        mappings, chance, found = self._mappings(layers), self.chance(tests), []
        mapping = mappings.mean(0)
        norms = ((self._entries @ (mapping @ mapping.T)) * self._entries).sum(1).sqrt().clamp(min=1e-12)
        for part in normalize(self._white(shifts, layers), dim=-1).split(ROWS_AT_ONCE):
            cosines = torch.einsum("rlw,lfw->rf", part, mappings) @ self._entries.T / (norms * len(layers))
            values, entries = cosines.where(cosines > chance, 0).topk(min(CANDIDATES, len(self.names)))
            for row in zip(entries.tolist(), values.tolist(), strict=True):
                beyond = {entry: cosine for entry, cosine in zip(*row, strict=True) if cosine}
                found.append(self._phrase(beyond, mapping, chance)[:most])
        return found

    @torch.no_grad()
    def parts(
        self, meaning: Meaning, shifts: Float[Tensor, "row layer width"], weights: Tensor, layers: Sequence[int]
    ) -> Float[Tensor, " row"]:
        """A number for each row, whose weighted mean is the meaning's cosine with the rows' weighted mean."""
        white, directions = self._white(shifts, layers), self._entries[meaning.entry] @ self._mappings(layers)
        lengths = torch.einsum("r,rlw->lw", (weights / weights.sum()).to(white), white).norm(dim=-1)
        return ((white * directions).sum(-1) / lengths).mean(1).cpu() / float(directions.mean(0).norm())

    def likeliest(self, logits: Float[Tensor, "row vocabulary"], count: int) -> list[list[str]]:
        """The dictionary's words with the highest logits, for a baseline."""
        ranked = logits[:, self.tokens].topk(min(8 * count, len(self.tokens))).indices + len(self.lines)
        return [[self.names[entry].strip() for entry in self._distinct(row)[:count]] for row in ranked.tolist()]

    @cached_property
    def _entries(self) -> Float[Tensor, "entry feature"]:
        """The reconstructor's inputs for each entry: an expected word's code, and a topic's own input."""
        lexicon, known = self.lexicon, len(self.lexicon.topics)
        codes = lexicon.codes(lexicon.slots.expectation.start)
        owned = torch.zeros(len(self.names), known, device=codes.device)
        owned[:known] = torch.eye(known) - 1 / known
        described = torch.stack([codes[self._tokens_of(line)].sum(0) for line in self.lines])
        return torch.cat([torch.cat([normalize(described, dim=-1) * DESCRIBED, codes[self.tokens]]), owned], dim=1)

    def _tokens_of(self, line: str) -> list[int]:
        """The words of a topic's line, but for those that many lines have. Each stands as its first token."""
        own = [word for word in words(line) if len(word) > 2 and self._spread[word.casefold()] <= 3]
        return [self.lexicon.token_of(f" {word}") for word in own or words(line)]

    @cached_property
    def _spread(self) -> Counter[str]:
        return Counter(word for line in self.lines for word in set(words(line.casefold())))

    def _mappings(self, layers: Sequence[int]) -> Float[Tensor, "layer feature width"]:
        """From an entry's inputs to its whitened direction. Whitening keeps the basis, so layers can be averaged."""
        geometry = self.reconstructor.geometry
        places = [geometry.layers.index(layer) for layer in layers]
        # The rows before are for the current token, and the last is the bias.
        mappings = self.reconstructor.words[places, self.lexicon.width : -1] @ geometry.whiteners[places]
        return normalize(mappings, dim=(1, 2))  # type: ignore[arg-type]

    def _white(self, shifts: Tensor, layers: Sequence[int]) -> Float[Tensor, "row layer width"]:
        geometry = self.reconstructor.geometry
        whiteners = geometry.whiteners[[geometry.layers.index(layer) for layer in layers]]
        return torch.einsum("rlw,lwv->rlv", shifts.to(whiteners), whiteners)

    def _distinct(self, entries: Iterable[int]) -> list[int]:
        """The first form of each word."""
        stems: dict[str, int] = {}
        for entry in entries:
            stems.setdefault(self.names[entry].casefold().rstrip("s")[: 1 + STEM], entry)
        return list(stems.values())

    def _topics(self, cosines: dict[int, float], mapping: Tensor, chance: Tensor) -> dict[int, Tensor]:
        """Topics with their directions, without those that only echo a stronger one, as Books does Film."""
        kept: dict[int, Tensor] = {}
        basis: list[tuple[Tensor, float]] = []
        for topic in (entry for entry in cosines if entry < len(self.lines)):
            rest, cosine = (direction := normalize(self._entries[topic] @ mapping, dim=0)), cosines[topic]
            for axis, along in basis:
                rest, cosine = rest - (rest @ axis) * axis, cosine - float(rest @ axis) * along
            if (length := float(rest.norm())) > 1e-3 and cosine > chance[topic] * length:
                kept[topic] = direction
                basis.append((rest / length, cosine / length))
        return kept

    def _phrase(self, cosines: dict[int, float], mapping: Tensor, chance: Tensor) -> list[Meaning]:
        """Entries, strongest first, as sentences: a few words each, under a topic that they go with."""
        topics, size = self._topics(cosines, mapping, chance), self.lexicon.slots.expected
        distinct = self._distinct(entry for entry in cosines if entry >= len(self.lines))
        sentences = []
        for group in (distinct[first : first + size] for first in range(0, len(distinct), size)):
            toward = normalize(self._entries[group].sum(0) @ mapping, dim=0) * mapping.shape[1] ** 0.5
            akin = [topic for topic, direction in topics.items() if direction @ toward > AKIN][:1]
            topics = {topic: direction for topic, direction in topics.items() if topic not in akin}
            sentences.append((akin, group))
        meanings = []
        for topic, group in [*sentences, *(([topic], []) for topic in topics)]:
            text = Description("".join(self.names[entry] for entry in topic), "", tuple(self.names[e] for e in group))
            strongest = max(topic + group, key=cosines.__getitem__)
            meanings.append(Meaning(str(text), cosines[strongest], float(chance[strongest]), strongest))
        return sorted(meanings, key=lambda meaning: -meaning.cosine)
