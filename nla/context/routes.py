"""The same facts given to a model by different routes, and what each route costs and does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from nla.autoencoder.reader import NLA
from nla.autoencoder.traces import read_traces
from nla.context.answering import pick
from nla.context.briefing import briefing, within
from nla.context.budget import Budget
from nla.context.index import Index, article_sources
from nla.context.retriever import Retriever
from nla.context.sentences import Sentences
from nla.context.timeline import METHODS, Entry, Summariser
from nla.data.articles import Article
from nla.data.facts import Fact
from nla.learning.priming.trials import prefix_ends, trace
from nla.models.model import Model
from nla.models.scoring import score_ids
from nla.models.tokens import encode, encode_pairs
from nla.runs.folder import Run

ROUTES = ("retrieval", "briefing", "finetune")
STYLE = "unlisted"


@dataclass(frozen=True)
class Route:
    model: Model
    context: Callable[[str], str] = lambda text: ""
    """What it puts before a question or any other text."""
    trained: int = 0
    """Tokens, paid once."""

    def contexts(self, facts: Sequence[Fact]) -> list[str]:
        return [self.context(fact.question.text) for fact in facts]


@dataclass(frozen=True)
class Measured:
    answers: pd.DataFrame
    losses: np.ndarray
    """[2, text]: each general text's summed loss, and its tokens."""
    states: np.ndarray
    """[layer, fact, width]: the residuals in each fact's own text, just before its answer."""


def retrieving(model: Model, articles: Sequence[Article], index: Index, budget: Budget, kind: str, k: int) -> Route:
    """As in use, any text gets its nearest facts, however unrelated it is."""
    retriever = Retriever(article_sources(articles), index, budget, kind)
    return Route(model, cache(lambda text: retriever.prompt(text, k, 0, frame=str).text))


def briefed(model: Model, articles: Sequence[Article], budget: Budget) -> Route:
    """Each fact stands whole under its date, so only the budget leaves one out, from the least salient day on."""
    ordered = sorted(articles, key=lambda article: article.date)
    ranked = Summariser(Sentences(ordered), ordered[0].date, ordered[-1].date).timeline(METHODS[0], len(ordered), 1)
    importance = {entry.date: entry.importance for entry in ranked}
    entries = [Entry(each.date, importance.get(each.date, 0), [" ".join(each.text.split())]) for each in ordered]
    text = briefing(within(budget, sorted(entries, key=lambda entry: -entry.importance)))
    return Route(model, lambda _: text)


def measured(run: Run, name: str, route: Route, facts: Sequence[Fact], general: Sequence[str]) -> Measured:
    prompts = [context + fact.sample.context for fact, context in zip(facts, route.contexts(facts), strict=True)]
    return Measured(
        run.table(f"{name}-answers", lambda: _learned(route, facts)),
        run.array(f"{name}-losses", lambda: _general_losses(route, general)),
        run.array(f"{name}-states", lambda: prefix_ends(route.model, prompts)),
    )


def inside(base: Model, routes: Mapping[str, Measured], facts: Sequence[Fact], reader: NLA | None) -> pd.DataFrame:
    """What each route does just before a fact's answer, beyond what it does in all the facts, read at each layer.

    The question's wrong options are the control. `size` is the whole change's norm over the activation's.
    """
    before, tables = routes["none"].states, []
    options = [
        [q.options[q.answer], *q.options[: q.answer], *q.options[q.answer + 1 :]] for q in (f.question for f in facts)
    ]
    for name, after in ((name, own.states) for name, own in routes.items() if name != "none"):
        traces = np.stack([trace(after[:, [row]], before[:, [row]]) for row in range(len(facts))])
        table = read_traces(base, traces - traces.mean(0), options, reader)
        sizes = np.linalg.norm(after - before, axis=-1) / np.linalg.norm(before, axis=-1)
        ids = [facts[row].article.id for row in table["row"]]
        tables.append(table.assign(route=name, id=ids, size=sizes[table["layer"], table["row"]]))
    return pd.concat(tables, ignore_index=True)


def _learned(route: Route, facts: Sequence[Fact]) -> pd.DataFrame:
    """The options are scored and not shown, so the answer's word comes from the route alone."""
    questions, contexts = [fact.question for fact in facts], route.contexts(facts)
    choices = pick(route.model, questions, contexts, STYLE)
    return pd.DataFrame(
        {
            "right": [own.right for own in choices],
            "probability": [own.probabilities[each.answer] for own, each in zip(choices, questions, strict=True)],
            "tokens": list(map(len, encode(route.model.tokenizer, contexts, opening=False))),
            "given": [
                "".join(f.article.text.split()) in "".join(text.split()) or route.trained > 0
                for f, text in zip(facts, contexts, strict=True)
            ],
        }
    )


def _general_losses(route: Route, texts: Sequence[str]) -> np.ndarray:
    """Of each text's second half, which follows the context for its first."""
    cuts = [text.rindex(" ", 0, len(text) // 2 + 1) for text in texts]
    prompts = [route.context(text[:cut]) + text[:cut] for text, cut in zip(texts, cuts, strict=True)]
    rows, answers = encode_pairs(route.model.tokenizer, prompts, [t[cut:] for t, cut in zip(texts, cuts, strict=True)])
    return np.array([-score_ids(route.model, rows, answers).numpy(), list(map(len, answers))])
