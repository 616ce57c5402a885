"""Find whose opinions a model holds, and how far a prompt makes it answer as someone else."""

from dataclasses import dataclass, field

import numpy as np

from nla.context.budget import Budget
from nla.context.index import EMBEDDER, sources_at
from nla.context.persona import Prompter, Told, distributions, room
from nla.context.profile import Profile
from nla.data.articles import DatedConfig
from nla.data.poll import generated_survey
from nla.data.queries import Query, read_queries
from nla.data.survey import Survey, SurveyConfig, read_survey
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.opinions.baselines import majorities
from nla.learning.opinions.holdout import UNITS, Holdout
from nla.models.model import Model, ModelConfig
from nla.models.sampling import generate
from nla.report.persona import add_alignment, add_prompts, interviewed
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of


@dataclass
class PersonaConfig:
    path: str | None = None
    """A text or Markdown file about one person, or a folder of them."""
    tokens: int = 48
    """The most in an answer to an open question."""


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: SurveyConfig = field(default_factory=SurveyConfig)
    """A survey's answers, or its folder. By default, a generated one."""
    tested: int = 200
    """So many held-out answers are predicted with each prompt. With 0, none."""
    held_out: str = UNITS[0]
    """grids, or answers, which leaves the rest of a question's grid in sight."""
    opinions: list[int] = field(default_factory=lambda: [1, 3, 8])
    """The numbers of past opinions to try."""
    budget: int = 1000
    """Tokens in a whole prompt."""
    embedder: str = EMBEDDER
    persona: PersonaConfig = field(default_factory=PersonaConfig)
    question: str | None = None
    questions: str | None = None
    """Open questions for the persona. Without them, it answers the survey."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("held_out", self.held_out, UNITS)
        require_at_least(0, tested=self.tested)
        require_at_least(1, opinions=min(self.opinions, default=0), budget=self.budget)
        require_at_least(1, **{"persona.tokens": self.persona.tokens})
        if (self.question or self.questions) and not self.persona.path:
            raise NLAError(
                "Open questions are put to a persona. Give its texts as persona.path=, or use data.questions=."
            )
        if (self.question or self.questions) and (self.data.path or (self.question and self.questions)):
            raise NLAError("Give the persona one of question=, questions= or a survey's data.path=.")


def run(config: Config) -> Report:
    sources, notes = sources_at(DatedConfig(config.persona.path)) if config.persona.path else ({}, [])
    papers = [(name, digest) for name, (digest, _) in sources.items()]
    if config.question or config.questions:
        queries, said = read_queries(config.questions) if config.questions else ([Query("0", str(config.question))], [])
        model = config.model.load()
        profile = Profile(
            model, sources, Budget(model.tokenizer, min(config.budget, model.context - config.persona.tokens))
        )
        prompts = [profile.interview(query.text) for query in queries]

        def interview(_folder: Run) -> Report:
            texts = [text for prompt, bare in prompts for text in (prompt.text, bare)]
            answers = list(map(profile.spoken, generate(model, texts, config.persona.tokens)))
            return interviewed(queries, [prompt for prompt, _ in prompts], answers[::2], answers[1::2], notes + said)

        return conduct(config, {"model": model.digest, "text": digest_of(papers, queries)}, interview)
    survey = read_survey(config.data) if config.data.path else generated_survey(config.seed)
    holdout = Holdout(survey, config.held_out, config.seed) if config.tested and not sources else None
    model = config.model.load()
    budget = room(model, survey.items, config.budget)
    leads = Profile(model, sources, budget).leads(survey.items) if sources else []

    def work(folder: Run) -> Report:
        folder.say(" ".join(survey.notes))
        report = Report(
            f"Whose opinions {model.name} holds", "", notes=[*survey.notes, *notes, *budget.notes(config.budget)]
        )
        opinions = {"model": _both_ways(model, survey, [""] * len(survey.items))}
        opinions |= {"persona": _both_ways(model, survey, leads)} if leads else {}
        report.finding = add_alignment(report, survey, opinions)
        if holdout:
            asked, prompter = (
                holdout.known(config.tested),
                Prompter(model, survey, budget, config.embedder, config.seed),
            )
            arms = _arms(survey, sorted(set(config.opinions)))
            found = {name: prompter.answers(folder, name, asked, told) for name, told in arms.items()}
            report.finding += " " + add_prompts(report, survey, asked, arms, found, majorities(holdout, asked))
            report.texts["A prompt"] = (
                f"{prompter.leads(asked, arms['everything'])[0]}{survey.items[asked.items[0]].posed()}Answer:"
            )
        return report

    return conduct(config, {"model": model.digest, "text": digest_of(survey.content, papers)}, work)


def _both_ways(model: Model, survey: Survey, leads: list[str]) -> list[np.ndarray]:
    """For each item, [2, option]: as it is listed, and with its scale reversed."""
    ways = [distributions(model, survey.items, leads, reverse) for reverse in (False, True)]
    return [np.stack(pair) for pair in zip(*ways, strict=True)]


def _arms(survey: Survey, counts: list[int]) -> dict[str, Told]:
    middle, ideology = counts[len(counts) // 2], bool(survey.ideology)
    demographics = len(survey.traits.columns) > len(survey.ideology)
    traits = {"demographics": (demographics, Told(True)), "ideology": (ideology, Told(ideology=True))}
    traits["demographics_and_ideology"] = demographics and ideology, Told(True, True)
    return {
        "none": Told(),
        **{name: told for name, (possible, told) in traits.items() if possible},
        **{f"similar_{count}": Told(opinions=count) for count in counts},
        f"random_{middle}": Told(opinions=middle, similar=False),
        "everything": Told(True, True, middle),
        "someone_else": Told(True, True, middle, own=False),
    }
