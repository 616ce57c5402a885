"""Ask a model about recent events, closed-book and with what a search found, and see when it should abstain."""

from dataclasses import dataclass, field

from nla.context.answering import STYLES
from nla.context.budget import Budget
from nla.context.evidence import CONTEXTS, searched
from nla.context.exam import Exam, chosen
from nla.data.articles import DatedConfig, read_articles
from nla.data.quiz import read_quiz
from nla.data.world import World
from nla.errors import NLAError, require_at_least, require_choice
from nla.models.model import ModelConfig
from nla.report.exam import summarise
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of

DEMO_QUESTIONS = 40


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DatedConfig = field(default_factory=DatedConfig)
    """RealTimeQA's files, or a table of date, question, options and answer. By default, generated questions."""
    search: str | None = None
    """RealTimeQA's search results, if they are not among the questions' files."""
    articles: str | None = None
    """Dated articles to search, in place of those results."""
    samples: int | None = None
    """Ask only so many, those with search hits first. Each brings its none-of-the-above form."""
    context: str = CONTEXTS[0]
    """passages, the best of any hit; or openings, the paper's first two paragraphs of five hits."""
    budget: int = 256
    """Tokens of context."""
    style: str = STYLES[0]
    """unlisted scores each option's text; listed, as in the paper, shows them first; letter scores their letters."""
    contrast: float = 0.5
    """So much of an option's closed-book score is taken from its score after a context. 0 is the paper's."""
    write: bool = True
    """Also have the model answer in its own words."""
    oracle: bool = False
    """Also show it each question's `evidence`, which gives the answer away."""
    abstain: float = 0.5
    """The model abstains where its likeliest option has less probability than this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("context", self.context, CONTEXTS)
        require_choice("style", self.style, STYLES)
        require_at_least(1, samples=self.samples, budget=self.budget)
        require_at_least(0, contrast=self.contrast)
        if not 0 <= self.abstain <= 1:
            raise NLAError(f"abstain={self.abstain} is out of range; it is a probability, such as 0.5.")
        if self.search and (self.articles or not self.data.path):
            raise NLAError("search= holds the hits for the questions in data.path=. Give those, and no articles=.")


def run(config: Config) -> Report:
    world = World(seed=config.seed)
    given, notes = read_quiz(config.data, config.search) if config.data.path else (world.quiz(), [world.NOTE])
    if config.articles or not config.data.path:
        articles, said = read_articles(DatedConfig(config.articles)) if config.articles else (world.articles(), [])
        given, notes = searched(given, articles), notes + said
    if config.search and all(each.hits is None for each in given):
        raise NLAError(f"No question_id of search={config.search} is a question's. Give the results of the same weeks.")
    if config.oracle and not any(each.evidence for each in given):
        raise NLAError("oracle=true shows each question's evidence, and there is no such column. Add it.")
    questions = chosen(given, config.samples or (None if config.data.path else DEMO_QUESTIONS), config.seed)
    notes += [f"Asked {len(questions):,} of {len(given):,} questions; samples= changes that."]
    model = config.model.load()
    exam = Exam(model, questions, Budget(model.tokenizer, config.budget), config.context, config.style, config.contrast)

    def work(folder: Run) -> Report:
        folder.say(" ".join(notes))
        answers = exam.sit(folder, config.write, config.oracle, config.seed)
        return summarise(answers, questions, model.name, config.abstain, notes)

    return conduct(config, {"model": model.digest, "text": digest_of(questions)}, work)
