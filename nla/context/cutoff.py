"""Dated versions, texts or questions, as one loss each under a model, and the cutoff that those losses show."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from nla.context.answering import pick, posed
from nla.data.articles import DatedConfig, articles_in, first_column
from nla.data.quiz import OPTIONS, QUESTIONS, Question, read_quiz
from nla.data.sheet import Sheet
from nla.data.world import World
from nla.errors import NLAError
from nla.models.membership import within
from nla.models.model import Model
from nla.models.surprise import surprises
from nla.models.tokens import encode, opening_ids, start_id
from nla.probes.cutoff import Cutoff, from_unpaired, from_versions

KINDS = ("versions", "unpaired", "questions")
MOST_PERIODS = 48
FEWEST_A_PERIOD = 8
# With fewer, even their agreeing could be chance.
FEWEST_DOCUMENTS = 10
CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class Dated:
    kind: str
    items: Sequence[Any]
    """Articles, or questions."""
    notes: list[str]

    @classmethod
    def read(cls, config: DatedConfig, kind: str) -> "Dated":
        """With `auto`, options make questions, and documents that mostly have several dates make versions."""
        sheet = Sheet.read(config, [config.column or "text", *QUESTIONS])
        if kind == "questions" or (kind == "auto" and first_column(sheet, OPTIONS) and first_column(sheet, QUESTIONS)):
            questions, notes = read_quiz(config, None)
            return cls("questions", [replace(each, hits=None) for each in questions if not each.is_nota], notes[:1])
        articles, notes = articles_in(sheet, config)
        owned = zip(articles, (each.document for each in articles), strict=True)
        dates = Counter(name for _, name in {(each.date, name) for each, name in owned if name})
        kept = [each for each in articles if dates[each.document] > 1]
        if kind == "unpaired" or (kind == "auto" and 2 * len(kept) < len(articles)):
            return cls("unpaired", articles, notes)
        if len({each.document for each in kept}) < FEWEST_DOCUMENTS:
            raise NLAError(
                f"Versions need {FEWEST_DOCUMENTS} doc_ids with two dates or more. Give more, or kind=unpaired."
            )
        left = [f"Left out {len(articles) - len(kept):,} rows of documents with one date."] * (
            len(kept) < len(articles)
        )
        return cls("versions", kept, notes + left)

    @classmethod
    def of(cls, world: World, kind: str) -> "Dated":
        asked = [each for each in world.quiz() if not each.is_nota]
        items = asked if kind == "questions" else world.articles() if kind == "unpaired" else world.versions()
        return cls(KINDS[0] if kind == "auto" else kind, items, [world.NOTE])

    @property
    def texts(self) -> list[str]:
        """What a model that had learned each item would have read."""
        return [
            f"{posed(each, '', 'unlisted')} {each.options[each.answer]}" if isinstance(each, Question) else each.text
            for each in self.items
        ]

    def within(self, tokens: int, window: int, seed: int) -> "Dated":
        """About so many `tokens`: whole documents at random, or the same share of the rows of each date."""
        generator, sizes = (
            np.random.default_rng(seed),
            [min(len(t) // CHARACTERS_A_TOKEN + 1, window) for t in self.texts],
        )
        table = pd.DataFrame({"size": sizes, "text": self.texts, "date": [each.date for each in self.items]})
        if self.kind == "versions":
            table["document"] = [each.document for each in self.items]
            costs = table.drop_duplicates(["document", "text"]).groupby("document")["size"].sum()
            costs = costs.iloc[generator.permutation(len(costs))].cumsum()
            kept = table[table["document"].isin(costs.index[: max(FEWEST_DOCUMENTS, (costs <= tokens).sum())])]
            # Versions that are scored together share their passes.
            rows = kept.sort_values(["document", "date"], kind="stable").index.to_numpy()
        else:
            order = table.assign(luck=generator.random(len(table))).sort_values(["date", "luck"]).index.to_numpy()
            count = min(len(order), max(2 * FEWEST_A_PERIOD, int(tokens / np.mean(sizes))))
            rows = order[np.arange(count) * len(order) // count]
        said = [f"Scored {len(rows):,} of {len(table):,} rows; tokens= reads more."] * (len(rows) < len(table))
        return Dated(self.kind, [self.items[row] for row in rows], self.notes + said)

    def periods(self) -> tuple[np.ndarray, list[date]]:
        """Each item's period, and each period's last date. Many dates are joined into months, quarters or years."""
        days = pd.Series(pd.to_datetime([each.date for each in self.items]))
        most = MOST_PERIODS if self.kind == "versions" else min(MOST_PERIODS, max(2, len(days) // FEWEST_A_PERIOD))
        keys = next((own for unit in "DWMQY" if (own := days.dt.to_period(unit)).nunique() <= most), days.dt.year)
        numbers = pd.factorize(keys, sort=True)[0]
        if not numbers.any():
            raise NLAError("The rows are all of one period, so there is no curve. Give more rows, over more dates.")
        return numbers, [day.date() for day in days.groupby(numbers).max()]

    def cut(self, model: Model, window: int) -> list[str]:
        """The texts' first tokens. Any other model is then given the same text."""
        return within(model, self.texts, min(window, model.context - 1))

    def losses(self, model: Model, rows: slice, texts: Sequence[str], per_byte: bool) -> np.ndarray:
        """Nats a token or bits a byte; for a question, the probability of a wrong option."""
        if self.kind == "questions":
            asked: Sequence[Question] = self.items[rows]
            choices = pick(model, asked, [""] * len(asked), "unlisted")
            return np.array([1 - own.probabilities[each.answer] for own, each in zip(choices, asked, strict=True)])
        # Another model's tokens may be shorter, or its window.
        start, texts = (
            opening_ids(model.tokenizer) or [start_id(model.tokenizer)],
            within(model, texts[rows], model.context - 1),
        )
        read = surprises(model, [start + ids for ids in encode(model.tokenizer, texts, opening=False)])
        sizes = [
            len(t.encode()) * math.log(2) if per_byte else len(own.logs) for t, own in zip(texts, read, strict=True)
        ]
        return -np.array([own.logs.sum() for own in read]) / sizes

    def estimate(self, losses: np.ndarray, seed: int, shuffled: bool = False) -> Cutoff:
        """The control has the dates `shuffled`, among each document's versions or among all rows."""
        periods, generator = self.periods()[0], np.random.default_rng(seed + 1)
        if self.kind != "versions":
            return from_unpaired(losses, generator.permutation(periods) if shuffled else periods, seed)
        table = pd.DataFrame({"loss": losses, "period": periods, "document": [e.document for e in self.items]})
        if shuffled:
            table["period"] = table.groupby("document")["period"].transform(generator.permutation)
        return from_versions(table.pivot_table("loss", "document", "period"), seed)

    def known_at(self, day: date, texts: Sequence[str]) -> list[str]:
        """What to plant: each document's latest version by that day, or all the rows until then."""
        until = [(each, text) for each, text in zip(self.items, texts, strict=True) if each.date <= day]
        if not until or len(until) == len(self.items):
            raise NLAError(f"plant={day} must leave rows on both sides: they run from {self.span}.")
        latest = {each.document: text for each, text in until} if self.kind == "versions" else None
        return list(latest.values()) if latest else [text for _, text in until]

    @property
    def span(self) -> str:
        return f"{min(each.date for each in self.items)} to {max(each.date for each in self.items)}"
