"""Summarise dated articles as a timeline that fits a token budget."""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

from nla.context.briefing import briefing, fitted
from nla.context.budget import Budget
from nla.context.sentences import Sentences, about
from nla.context.timeline import METHODS, Summariser
from nla.data.articles import Article, DatedConfig, Timeline, read_articles, read_keywords, read_timelines
from nla.data.dates import parse_date
from nla.data.world import World
from nla.errors import NLAError, require_at_least, require_choice
from nla.models.model import ModelConfig
from nla.report.report import Report
from nla.report.study import conduct
from nla.report.timeline import add_scores, summarise
from nla.runs.files import write_text
from nla.runs.folder import Run, RunConfig, digest_of

# The first articles tell of days before their own.
LOOKING_BACK = timedelta(14)


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    """Only its tokenizer is loaded, to count the budget."""
    data: DatedConfig = field(default_factory=DatedConfig)
    """Dated articles, or a Timeline17 folder with articles.jsonl. By default, generated news."""
    topic: str | None = None
    """Phrases between commas. Only articles with all the words of one of them are used."""
    method: str = METHODS[0]
    """salient, events, datewise or direct."""
    events: int | None = None
    """The most dates. By default, as many as fit."""
    sentences: int = 1
    """The most for each date."""
    budget: int = 2000
    """Tokens in the briefing, and never more than the model reads."""
    since: str | None = None
    until: str | None = None
    reference: str | None = None
    """A timeline to score every method against: dated texts. By default a Timeline17 folder's timelines.jsonl."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("method", self.method, METHODS)
        require_at_least(1, events=self.events, sentences=self.sentences, budget=self.budget)


def run(config: Config) -> Report:
    since, until = (
        parse_date("since", config.since) or date.min,
        parse_date("until", config.until, last=True) or date.max,
    )
    budget = Budget.of(config.model, config.budget)
    budget.require(briefing([], config.topic))
    given, references, keywords, notes = _read(config)
    if not (articles := [each for each in given if since <= each.date <= until]):
        raise NLAError(f"The articles run from {given[0].date} to {given[-1].date}. Change since= or until=.")
    articles = about(articles, config.topic) if config.topic else articles
    notes += [f"Used {len(articles):,} of {len(given):,} articles.", *budget.notes(config.budget)]

    def work(folder: Run) -> Report:
        sentences = Sentences(articles, [config.topic] if config.topic else keywords)
        summariser = Summariser(sentences, max(since, articles[0].date - LOOKING_BACK), articles[-1].date)
        entries = fitted(summariser, config.method, config.events, config.sentences, budget, config.topic)
        text = briefing(entries, config.topic)
        write_text(folder.folder / "briefing.txt", text)
        report = summarise(entries, articles, text, budget, config.topic, notes)
        if references:
            add_scores(report, summariser, references, config.method, config.seed)
        return report

    return conduct(config, {"text": digest_of(articles, references, keywords)}, work)


def _read(config: Config) -> tuple[list[Article], list[Timeline], list[str], list[str]]:
    """The articles, any reference timelines and keywords, and notes."""
    references = read_timelines(Path(config.reference).expanduser()) if config.reference else []
    if not config.data.path:
        world = World(seed=config.seed)
        return world.articles(), references or [world.timeline()], [], [world.NOTE]
    root = Path(config.data.path).expanduser()
    articles, gold, words = (root / name for name in ("articles.jsonl", "timelines.jsonl", "keywords.json"))
    if not (articles.is_file() and (gold.is_file() or words.is_file())):
        read, notes = read_articles(config.data)
        return read, references, [], notes
    read, notes = read_articles(replace(config.data, path=str(articles)))
    references = references or (read_timelines(gold) if gold.is_file() else [])
    return read, references, read_keywords(words) if words.is_file() else [], notes
