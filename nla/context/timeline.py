"""Choosing a timeline's days and their sentences (Gholipour Ghalandari and Ifrim, ACL 2020)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from nla.context.events import impact, markov_clusters, similarity_graph
from nla.context.sentences import Sentences, detokenised

METHODS = ("salient", "events", "datewise", "direct")
OPENING_SENTENCES = 5
DAYS_AFTER = 2
USUAL_DAYS = 183
# An article's own day is one that its first sentence mentions, up to so many days back.
LATEST_REPORT = 7
SAME_STORY = 0.1
# In characters. A longer sentence is mostly captions and sidebars that were scraped without their full stops.
RUN_ON = 400
# A sentence this near to one that is already chosen says nothing new.
REDUNDANT = 0.8
DIRECT_CANDIDATES = 5000

Ranked = tuple[int, float, np.ndarray, np.ndarray]
"""A day, its importance, the sentences about it, and those of them that may describe it."""


@dataclass(frozen=True)
class Entry:
    date: date
    importance: float
    sentences: list[str]


class Summariser:
    """Days are taken only from `first` to `last`."""

    def __init__(self, sentences: Sentences, first: date, last: date) -> None:
        self.sentences, self._span = sentences, range(first.toordinal(), last.toordinal() + 1)
        rows, days = sentences.mentions.T
        self._mentions = pd.DataFrame({"row": rows, "day": days, "article": sentences.article[rows]})
        self._mentions = self._mentions[self._mentions["day"].between(self._span.start, self._span.stop - 1)]
        self._rows_of = {int(day): own.to_numpy() for day, own in self._mentions.groupby("day")["row"]}
        self._published = Counter(day for day in sentences.published.tolist() if day in self._span)
        self._days = sentences.published[sentences.article]

    def between(self, first: date, last: date) -> "Summariser":
        return Summariser(self.sentences, first, last)

    def timeline(self, method: str, days: int, sentences: int) -> list[Entry]:
        """Up to so many `days`, the most important first, each with up to so many `sentences`, none used twice."""
        if method == "direct":
            return self._direct(days, sentences)
        ranked = {"events": self._events, "datewise": self._datewise, "salient": self._salient}[method]()
        return list(islice(self._summarised(ranked, sentences), days))

    def random(self, days: int, sentences: int, seed: int) -> list[Entry]:
        """The control: days on which something was published, each with any of that day's sentences."""
        generator = np.random.default_rng(seed)
        return [
            self._entry(day, 0, generator.permutation(np.flatnonzero(self._days == day))[:sentences].tolist())
            for day in generator.permutation(sorted(self._published))[:days].tolist()
        ]

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each article's event."""
        return markov_clusters(similarity_graph(self.sentences.article_vectors, self.sentences.published))

    def _count(self, day: int) -> int:
        return len(self._rows_of.get(day, ()))

    def _datewise(self) -> Iterator[Ranked]:
        for day in sorted({*self._rows_of, *self._published}, key=lambda d: (-self._count(d), -self._published[d], d)):
            yield day, self._count(day), (rows := self._around(day, DAYS_AFTER)), rows

    def _salient(self) -> Iterator[Ranked]:
        """Ours. An article votes once for each day that it mentions, and for the day that it reports by its `impact`.

        A day stands out by its votes above those that are usual in its half-year. The centroid is its leading story's.
        """
        own, cited = self.sentences, self._mentions[self.sentences.on_topic[self._mentions["row"]]]
        behind, told = own.published[cited["article"]] - cited["day"], own.published.copy()
        opening = cited[(own.place[cited["row"]] == 0) & behind.between(0, LATEST_REPORT)]
        told[opening["article"]] = opening["day"]
        weights, cited = impact(own.article_vectors, own.published), cited.drop_duplicates(["article", "day"])["day"]
        votes = pd.Series([*weights, *np.ones(len(cited))], [*told, *cited]).groupby(level=0).sum()
        daily = votes.reindex(self._span, fill_value=0)
        excess = daily - daily.rolling(USUAL_DAYS, center=True, min_periods=1).median()
        for day in excess[daily > 0].sort_values(ascending=False, kind="stable").index:
            story = rows = self._around(day, 0)
            if len(published := np.arange(*np.searchsorted(own.published, [day, day + 1]))):
                lead = own.article_vectors[[published[weights[published].argmax()]]]
                alike = (own.article_vectors[own.article[rows]] @ lead.T).toarray()[:, 0] > SAME_STORY
                story = rows[alike] if alike.any() else rows
            # A later sentence that mentions the day mostly tells of its own, but shows what the day is known for.
            short = np.array([len(own.texts[row]) <= RUN_ON for row in rows], dtype=bool)
            timely = rows[short & (self._days[rows] >= day) & (self._days[rows] <= day + DAYS_AFTER)]
            yield day, daily[day], story, timely if len(timely) else rows

    def _around(self, day: int, after: int) -> np.ndarray:
        start, stop = np.searchsorted(self._days, [day, day + after + 1])
        opening = start + np.flatnonzero(self.sentences.place[start:stop] < OPENING_SENTENCES)
        return np.union1d(opening, self._rows_of.get(day, opening))

    def _events(self) -> Iterator[Ranked]:
        """An event that mentions no day has that of its first article. Of one day's events, the largest stands."""
        sizes, firsts = np.bincount(self.clusters), np.unique(self.clusters, return_index=True)[1]
        days = self.sentences.published[firsts]
        counts = self._mentions.groupby([self.clusters[self._mentions["article"]], "day"]).size()
        for cluster, day in counts.sort_values(kind="stable").index:
            days[cluster] = day
        owners, seen = self.clusters[self.sentences.article], set()
        for cluster in np.lexsort((-sizes, -np.array([self._count(day) for day in days.tolist()]))):
            if (day := int(days[cluster])) in self._span and day not in seen:
                seen.add(day)
                yield day, self._count(day), (rows := np.flatnonzero(owners == cluster)), rows

    def _summarised(self, ranked: Iterator[Ranked], most: int) -> Iterator[Entry]:
        used: set[str] = set()
        for day, importance, rows, offered in ranked:
            fresh = offered[np.array([self.sentences.texts[row] not in used for row in offered], dtype=bool)]
            if len(fresh):
                wanted = self.sentences.on_topic[fresh]
                chosen = list(islice(self._greedy(rows, fresh[wanted] if wanted.any() else fresh), most))
                used.update(self.sentences.texts[row] for row in chosen)
                yield self._entry(day, importance, chosen)

    def _greedy(self, rows: np.ndarray, offered: np.ndarray, open_: np.ndarray | None = None) -> Iterator[int]:
        """The sentence that brings the summary nearest to the centroid of `rows`, again and again.

        The caller may close more of the `offered` ones between turns, through `open_`.
        """
        vectors, open_ = self.sentences.vectors[offered], np.ones(len(offered), bool) if open_ is None else open_
        toward, overlap = vectors @ self.sentences.vectors[rows].sum(axis=0), np.zeros(len(offered))
        along = square = 0.0
        while open_.any():
            best = int(np.where(open_, (along + toward) / np.sqrt(square + 2 * overlap + 1), -1).argmax())
            cosines = (vectors @ vectors[[best]].T).toarray()[:, 0]
            along, square, overlap = along + toward[best], square + 2 * overlap[best] + 1, overlap + cosines
            open_ &= cosines < REDUNDANT
            open_[best] = False
            yield int(offered[best])

    def _direct(self, most_days: int, most: int) -> list[Entry]:
        """A sentence belongs to a day that it mentions, or else to that of its article."""
        days, everything = self._days.copy(), np.arange(len(self._days))
        days[self._mentions["row"]] = self._mentions["day"]
        offered = np.flatnonzero(self.sentences.on_topic & (days >= self._span.start) & (days < self._span.stop))
        central = self.sentences.vectors[offered] @ self.sentences.vectors.sum(axis=0)
        offered = offered[np.argsort(-central, kind="stable")[:DIRECT_CANDIDATES]]
        open_, chosen = np.ones(len(offered), bool), {}  # type: ignore[var-annotated]
        for row in self._greedy(everything, offered, open_):
            chosen.setdefault(day := int(days[row]), []).append(row)
            if len(chosen[day]) == most:
                open_ &= days[offered] != day
            if len(chosen) == most_days:
                open_ &= np.isin(days[offered], list(chosen))
        return [self._entry(day, len(chosen) - rank, rows) for rank, (day, rows) in enumerate(chosen.items())]

    def _entry(self, day: int, importance: float, rows: Sequence[int]) -> Entry:
        return Entry(
            date.fromordinal(day), importance, [detokenised(self.sentences.texts[row]) for row in sorted(rows)]
        )
