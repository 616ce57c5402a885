"""Build the prompt for a question from a folder of notes or dated articles, within a token budget."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from nla.context.budget import TOKENS, Budget
from nla.context.index import EMBEDDER, Index, default_folder, note_sources, sources_at
from nla.context.prompt import asking
from nla.context.recall import answering_notes, recalls
from nla.context.retriever import HITS, LINKED, Retriever
from nla.context.search import RETRIEVERS
from nla.data.articles import DatedConfig
from nla.data.dates import parse_date
from nla.data.queries import Query, read_queries
from nla.data.world import World
from nla.errors import NLAError, require_at_least, require_choice
from nla.models.model import ModelConfig
from nla.models.sampling import generate
from nla.report.report import Report
from nla.report.retrieval import add_recall, summarise
from nla.report.study import conduct
from nla.runs.files import write_text
from nla.runs.folder import Run, RunConfig, digest_of


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    """Its tokenizer counts the budget. Its weights are loaded only for an answer."""
    data: DatedConfig = field(default_factory=DatedConfig)
    """A folder of Markdown notes, or a table of dated articles. By default, generated notes."""
    question: str | None = None
    questions: str | None = None
    """A file of questions. With a column `source`, the notes that answer each, the searches are compared."""
    retriever: str = RETRIEVERS[0]
    """hybrid, dense or bm25."""
    k: int = HITS
    n: int = LINKED
    """So many notes that are linked to the k hits."""
    budget: int = TOKENS
    """Tokens in the whole prompt, and never more than the model reads."""
    until: str | None = None
    """Leave out what is dated later."""
    answer: int = 0
    """Have the model answer, in up to so many tokens."""
    embedder: str = EMBEDDER
    index: str | None = None
    """Where the index is kept. By default runs/index-HASH, where the hash is of the notes' path."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("retriever", self.retriever, RETRIEVERS)
        require_at_least(1, k=self.k, budget=self.budget)
        require_at_least(0, n=self.n, answer=self.answer)
        if self.question and self.questions:
            raise NLAError("Give question= or questions=, not both.")
        if self.data.path and not ((self.question or "").strip() or self.questions):
            raise NLAError('There is nothing to ask. Give question="...", or a file of them as questions=.')


def run(config: Config) -> Report:
    world, until = World(seed=config.seed), parse_date("until", config.until, last=True)
    sources, notes = sources_at(config.data) if config.data.path else (note_sources(world.notes()), [world.NOTE])
    queries, said = read_queries(config.questions) if config.questions else (world.queries(), [])
    queries = [Query("0", config.question)] if config.question else queries
    queries = [replace(each, until=min(filter(None, (each.until, until)), default=None)) for each in queries]
    budget = Budget.of(config.model, config.budget, config.answer)
    for query in queries:
        budget.require(asking(budget.tokenizer, query.text)(""))
    kept = Path(config.index).expanduser() if config.index else default_folder(config.data.path, config.embedder)
    retriever = Retriever(sources, Index(kept, config.embedder, config.model.device), budget, config.retriever)
    judged = [query for query in queries if answering_notes(retriever.library, query)]
    undated = sum(note.date is None for note in retriever.library.notes) * any(query.until for query in queries)
    warnings = [f"{undated:,} notes have no date that can be read, so no date keeps them out."] * bool(undated)
    notes += [*said, *budget.notes(config.budget), f"The index is in {kept}."]

    def work(folder: Run) -> Report:
        prompts = [retriever.prompt(query.text, config.k, config.n, query.until) for query in queries]
        answers = generate(config.model.load(), [each.text for each in prompts], config.answer) if config.answer else []
        write_text(folder.folder / "prompt.txt", prompts[0].text)
        report = summarise(retriever, queries, prompts, answers, notes)
        report.warnings = warnings
        if judged:
            add_recall(report, recalls(retriever, judged, config.k, config.n, config.seed), config.k, config.n)
        return report

    digests = [(name, digest) for name, (digest, _) in sources.items()]
    return conduct(config, {"text": digest_of(digests), "question": digest_of(queries)}, work)
