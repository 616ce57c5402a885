"""Give a model the same new facts by retrieval, by a briefing and by fine-tuning, and compare what each route does."""

from dataclasses import dataclass, field

import pandas as pd

from nla.autoencoder.change import dictionary_of
from nla.autoencoder.subjects import Subjects
from nla.context import routes
from nla.context.budget import Budget
from nla.context.index import EMBEDDER, Index
from nla.context.routes import ROUTES, Route
from nla.context.search import RETRIEVERS
from nla.data import lists
from nla.data.articles import DatedConfig
from nla.data.facts import read_facts
from nla.data.samples import Themes
from nla.data.world import World
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.finetune import TuneConfig, require_room, tune_once
from nla.learning.priming.anchors import anchors_for
from nla.learning.priming.gauge import Gauge
from nla.learning.priming.leaks import leaks
from nla.learning.supervision import supervise
from nla.models.loading import TUNED_FOLDER
from nla.models.model import ModelConfig
from nla.report.report import Report
from nla.report.study import conduct
from nla.report.update import summarise
from nla.runs.folder import Run, RunConfig, digest_of

DEMO_FACTS = 24


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DatedConfig = field(default_factory=DatedConfig)
    """A table of date, text, question, options, answer and perhaps theme. By default, generated facts."""
    routes: list[str] = field(default_factory=lambda: list(ROUTES))
    budget: int = 1000
    """Tokens of context, and at most half of what the model reads."""
    k: int = 1
    """Facts that are retrieved for a question."""
    retriever: str = RETRIEVERS[0]
    embedder: str = EMBEDDER
    tune: TuneConfig = field(default_factory=lambda: TuneConfig(epochs=10, batch_size=4))
    prefixes: str | None = None
    """As for experiment=priming."""
    general: int = 32
    """So many bundled sentences measure forgetting."""
    reader: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for route in self.routes:
            require_choice("routes", route, ROUTES)
        if not self.routes:
            raise NLAError(f"routes= is empty; choose from {', '.join(ROUTES)}.")
        require_choice("retriever", self.retriever, RETRIEVERS)
        require_at_least(1, budget=self.budget, k=self.k, general=self.general)


def run(config: Config) -> Report:
    if config.data.path:
        facts, notes = read_facts(config.data)
    else:
        facts, notes = World(DEMO_FACTS // 4, config.seed).facts()[: config.data.max_rows], [World.NOTE]
    subjects = Subjects.open(config.model.exact(), config.reader)
    if subjects.reader:
        dictionary_of(subjects.reader)
    base, articles, samples = subjects.base, [fact.article for fact in facts], [fact.sample for fact in facts]
    themes, budget = Themes(config.prefixes), Budget(base.tokenizer, min(config.budget, base.context // 2))
    gauge, general = Gauge(base, themes), lists.ordinary()[: config.general]
    rows = supervise(base, [article.text for article in articles], "text", config.tune.window)
    if "finetune" in config.routes:
        require_room(base, rows, config.tune)
        anchors_for(base, config.tune.anchor, rows)
    briefed = routes.briefed(base, articles, budget) if "briefing" in config.routes else None

    def work(folder: Run) -> Report:
        folder.say(" ".join(notes))
        found = {"none": Route(base)}
        if "retrieval" in config.routes:
            index = Index(folder.scratch / "index", config.embedder, config.model.device)
            found["retrieval"] = routes.retrieving(base, articles, index, budget, config.retriever, config.k)
        if briefed:
            found["briefing"] = briefed
        if "finetune" in config.routes:
            tuned = tune_once(base, rows, config.tune, folder, config.seed, folder.folder / TUNED_FOLDER, "finetune")
            found["finetune"] = Route(tuned, trained=config.tune.tokens(rows))
        measured = {name: routes.measured(folder, name, route, facts, general) for name, route in found.items()}
        leaked = {
            name: folder.table(f"{name}-leaks", lambda route=route: leaks(gauge, route.model, samples, route.context))  # type: ignore[misc]
            for name, route in found.items()
            if name != "none"
        }
        inside = routes.inside(base, measured, facts, subjects.reader)
        said = [*notes, *budget.notes(config.budget), *subjects.notes()]
        report = summarise(base.name, facts, found, measured, pd.concat(leaked, names=["route"]), inside, said)
        report.warnings = themes.warnings(samples)
        return report

    text = digest_of(facts, [themes[theme] for theme in sorted({each.theme for each in samples})])
    return conduct(config, subjects.digests | {"text": text}, work)
