"""The notes nearest to a question, and those that are linked to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import torch

from nla.context.index import Entry, embedded
from nla.context.links import Links
from nla.context.words import Keywords

RETRIEVERS = ("hybrid", "dense", "bm25")
# A linked note's similarity is divided by its number of links to this power.
HUB_POWER = 0.15
RUNNERS_UP = 5


@dataclass(frozen=True)
class Found:
    note: int
    scores: np.ndarray
    """Of each of its passages, from 0 for the library's least similar to 1 for its most."""
    chosen: bool
    reason: str


class Library:
    """A note is as near to a question as its nearest passage. Without `embed`, only BM25 can be used."""

    def __init__(self, entries: Sequence[Entry], embed: Callable[[list[str]], torch.Tensor] | None = None) -> None:
        self.notes, self._embed = [entry.note for entry in entries], embed
        self.links = Links(self.notes)
        self._starts = np.cumsum([0, *(len(note.passages) for note in self.notes)])
        self._days = np.array([(note.date or date.min).toordinal() for note in self.notes])
        self._keywords = Keywords(
            [f"{text} {' '.join(note.aliases)}" for note in self.notes for text in embedded(note)]
        )
        self._vectors = embed and torch.from_numpy(np.concatenate([entry.vectors for entry in entries])).float()

    def scores(self, question: str, retriever: str) -> np.ndarray:
        """Of every passage. `hybrid` is the mean of the other two, each scaled from 0 to 1. 0 is no match at all."""
        parts = [self._keywords(question)] if retriever != "dense" else []
        if retriever != "bm25":
            assert self._embed is not None and self._vectors is not None
            cosines = (self._vectors @ self._embed([question])[0]).numpy()
            parts.append(cosines - cosines.min() + 1e-6)
        return np.mean([part / (part.max() or 1) for part in parts], axis=0)

    def select(self, scores: np.ndarray, k: int, n: int, until: date | None = None) -> list[Found]:
        """`k` hits and `n` notes linked to them, then the nearest of those that were left out. Ties go to the newer."""
        best, late = np.maximum.reduceat(scores, self._starts[:-1]), self._days > (until or date.max).toordinal()
        ranking = np.lexsort((-self._days, -best))
        eligible = ranking[~late[ranking] & (best[ranking] > 0)]
        hits = eligible[:k].tolist()
        through = {other: hit for hit in reversed(hits) for other in self.links.neighbours[hit]}
        merit = {
            o: best[o] / len(self.links.neighbours[o]) ** HUB_POWER for o in through if o not in hits and not late[o]
        }
        linked = sorted(merit, key=lambda other: (-merit[other], other)) if n else []
        reasons = {hit: (True, f"hit {rank}") for rank, hit in enumerate(hits, 1)}
        for place, other in enumerate(linked[: n + RUNNERS_UP]):
            said = f"linked to {self.notes[through[other]].name}"
            reasons[other] = (True, said) if place < n else (False, f"{said}, but {n} linked notes rank higher")
        for rank, other in enumerate(eligible[k : k + RUNNERS_UP].tolist(), k + 1):
            reasons.setdefault(other, (False, f"ranks {rank}, below the {k} hits"))
        for other in ranking[: k + RUNNERS_UP][late[ranking[: k + RUNNERS_UP]]].tolist():
            reasons[other] = (False, f"dated after {until}")
        return [Found(note, scores[self._starts[note] : self._starts[note + 1]], *why) for note, why in reasons.items()]
