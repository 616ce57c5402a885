"""From a question to a prompt: a folder's notes, indexed once and searched many times."""

from datetime import date
from pathlib import Path

from nla.context.budget import TOKENS, Budget
from nla.context.index import EMBEDDER, Index, Sources, default_folder, sources_at
from nla.context.prompt import Frame, Prompt, asking, assemble
from nla.context.search import RETRIEVERS, Library
from nla.data.articles import DatedConfig
from nla.data.dates import parse_date
from nla.errors import NLAError, require_at_least, require_choice
from nla.models.model import ModelConfig

HITS, LINKED = 5, 3


class Retriever:
    def __init__(self, sources: Sources, index: Index, budget: Budget, retriever: str = RETRIEVERS[0]) -> None:
        require_choice("retriever", retriever, RETRIEVERS)
        dense = retriever != "bm25"
        self.library = Library(index.update(sources, dense), index.embedder if dense else None)
        self.budget, self.retriever, self.counts = budget, retriever, index.counts

    @classmethod
    def open(
        cls,
        path: str | Path,
        model: str = ModelConfig.name,
        budget: int = TOKENS,
        retriever: str = RETRIEVERS[0],
        index: str | Path | None = None,
        embedder: str = EMBEDDER,
    ) -> "Retriever":
        """Notes or dated articles, with their index brought up to date. Of the `model`, only the tokenizer loads."""
        require_at_least(1, budget=budget)
        folder = Path(index).expanduser() if index else default_folder(str(path), embedder)
        sources = sources_at(DatedConfig(str(path)))[0]
        return cls(sources, Index(folder, embedder), Budget.of(ModelConfig(model), budget), retriever)

    def prompt(
        self, question: str, k: int = HITS, n: int = LINKED, until: str | date | None = None, frame: Frame | None = None
    ) -> Prompt:
        """From the `k` nearest notes and `n` that are linked to them, none dated after `until`.

        `frame` makes the whole prompt from the passages' text. By default, it adds the question.
        """
        require_at_least(1, k=k)
        require_at_least(0, n=n)
        if not question.strip():
            raise NLAError("The question is empty. Ask one.")
        found = self.library.select(
            self.library.scores(question, self.retriever), k, n, parse_date("until", until, last=True)
        )
        return assemble(self.library.notes, found, self.budget, frame or asking(self.budget.tokenizer, question))
