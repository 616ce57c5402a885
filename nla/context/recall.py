"""How often the notes that answer a question reach its prompt, with links and with more plain hits in their place."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nla.context.prompt import asking, assemble
from nla.context.retriever import Retriever
from nla.context.search import RETRIEVERS, Library
from nla.data.queries import Query
from nla.errors import NLAError

CHOICES = ("linked", "plain", "hits_alone")
"""k hits and n linked notes; the top k + n; the top k."""


def answering_notes(library: Library, query: Query) -> set[str]:
    """A source is named as a link would name it."""
    found = {name: library.links.find(name) for name in query.sources}
    for name, number in found.items():
        if isinstance(number, str):
            raise NLAError(f"{query.place}: there is no note {name!r:.80}. Give its name or path, as a link would.")
    return {library.notes[int(number)].name for number in found.values()}


def recalls(retriever: Retriever, queries: Sequence[Query], k: int, n: int, seed: int) -> pd.DataFrame:
    """A row for each question and retriever, with the share of its sources in the prompt. `random` is the control."""
    library, budget, generator, rows = retriever.library, retriever.budget, np.random.default_rng(seed), []
    for query in queries:
        wanted, frame = answering_notes(library, query), asking(budget.tokenizer, query.text)
        scores = {
            name: library.scores(query.text, name) for name in RETRIEVERS if retriever.retriever in (name, "hybrid")
        }
        scores["random"] = generator.random(len(scores[retriever.retriever]))
        for name, own in scores.items():
            rows.append({"id": query.id, "retriever": name})
            for choice, counts in zip(CHOICES, ((k, n), (k + n, 0), (k, 0)), strict=True):
                prompt = assemble(library.notes, library.select(own, *counts, query.until), budget, frame)
                rows[-1][choice] = len(wanted & set(prompt.sources)) / len(wanted)  # type: ignore[assignment]
    return pd.DataFrame(rows)
