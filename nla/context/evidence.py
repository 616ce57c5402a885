"""What a question's search hits put into its prompt."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nla.context.budget import Budget
from nla.context.words import Keywords
from nla.data.articles import Article
from nla.data.notes import passages
from nla.data.quiz import Question

CONTEXTS = ("passages", "openings")
ARTICLES = 5
PARAGRAPHS = 2
PASSAGE_CHARACTERS = 300
# In days: an article this much older than the question has lost half of what age can take from its score.
HALF_AGE = 60
# Most options are wrong, so their words count for less than the question's.
OPTIONS_WEIGHT = 0.5


def searched(questions: Sequence[Question], articles: Sequence[Article]) -> list[Question]:
    """With hits from one collection, by BM25, none of them from after the question."""
    index, days = Keywords([f"{a.title} {a.text}" for a in articles]), np.array([a.date.toordinal() for a in articles])
    found = []
    for question in questions:
        ages = question.date.toordinal() - days
        scores = np.where(ages >= 0, _fresh(index(question.text), ages.clip(0)), 0)
        best = np.argsort(-scores, kind="stable")[:ARTICLES]
        found.append(replace(question, hits=tuple(articles[row] for row in best if scores[row] > 0)))
    return found


def context_of(question: Question, kind: str, budget: Budget, with_options: bool = True) -> str:
    """`openings` is the paper's: each hit's date, title and first paragraphs. `passages` are the best of any hit."""
    hits = question.hits or ()
    if kind == "openings":
        parts = [
            f"Article on {hit.date}: {hit.title}\n{' '.join(_paragraphs(hit)[:PARAGRAPHS])}\n\n"
            for hit in hits[:ARTICLES]
        ]
        whole = "".join(parts)
        return whole if budget.count(whole) <= budget.tokens else budget.cut(whole, "\n\n")
    owners = {
        text: hit
        for hit in sorted(hits, key=lambda hit: hit.date)
        for paragraph in _paragraphs(hit)
        for text in passages([(paragraph, False)], PASSAGE_CHARACTERS)
    }
    if not (texts := list(owners)):
        return ""
    index = Keywords(texts)
    matches = index(question.text) + OPTIONS_WEIGHT * with_options * index(" ".join(question.options))
    scores = _fresh(matches, np.array([abs((question.date - hit.date).days) for hit in owners.values()]))
    best = np.argsort(-scores, kind="stable")[: max(1, budget.tokens // 10)]
    parts = [f"{owners[texts[row]].date}: {texts[row]}\n" for row in best if scores[row] > 0]

    def rendered(count: int) -> str:
        """The best stands last, next to the question."""
        return "".join(parts[:count][::-1]) + "\n" * bool(count)

    return rendered(budget.most(rendered, len(parts)))


def _fresh(scores: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Old news is discounted, though never to under a half."""
    return scores * (1 + 0.5 ** (ages / HALF_AGE)) / 2


def _paragraphs(hit: Article) -> list[str]:
    return [" ".join(part.split()) for part in re.split(r"\n\s*\n", hit.text) if part.strip()] or [hit.title]
