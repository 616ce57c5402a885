"""Turn a survey's people and opinion groups into virtual tokens for a frozen model, test them, and read them."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nla.autoencoder.change import dictionary_of
from nla.autoencoder.effects import read_effects
from nla.autoencoder.subjects import Subjects
from nla.context.index import EMBEDDER
from nla.context.persona import Prompter, Told, room
from nla.data.poll import generated_survey
from nla.data.survey import SurveyConfig, read_survey
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.opinions.baselines import Filtering, majorities
from nla.learning.opinions.holdout import UNITS, Asked, Holdout
from nla.learning.opinions.personas import Personas, TokenConfig
from nla.learning.opinions.respondent import Respondent
from nla.learning.opinions.words import Vocabulary
from nla.models.model import ModelConfig
from nla.probes.opinions import Groups
from nla.report.opinion_groups import add_groups
from nla.report.report import Report
from nla.report.study import conduct
from nla.report.training import curves
from nla.report.virtual_tokens import add_comparison, add_effects, add_words
from nla.runs.chance import seeded
from nla.runs.folder import Run, RunConfig, digest_of

GROUPS = 6


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: SurveyConfig = field(default_factory=SurveyConfig)
    """A survey's answers, or its folder. By default, a generated one."""
    factors: int = 16
    groups: int | None = None
    """By default 6, or as many as the generated survey has."""
    tokens: TokenConfig = field(default_factory=TokenConfig)
    tested: int = 2000
    """Up to so many held-out answers of known people, and as many of new people."""
    held_out: str = UNITS[0]
    """grids, or answers, which leaves the rest of a question's grid in sight."""
    given: int = 10
    """So many of a new person's answers are known."""
    similar: int = 3
    """The prompt that the tokens are compared with has a person's traits and so many similar opinions."""
    budget: int = 1000
    embedder: str = EMBEDDER
    reader: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("held_out", self.held_out, UNITS)
        require_at_least(2, factors=self.factors, groups=self.groups)
        require_at_least(1, tested=self.tested, given=self.given, budget=self.budget)
        require_at_least(0, similar=self.similar)


def run(config: Config) -> Report:
    survey = read_survey(config.data) if config.data.path else generated_survey(config.seed)
    holdout = Holdout(survey, config.held_out, config.seed)
    count = config.groups or (GROUPS if survey.known_groups is None else survey.known_groups.max() + 1)
    if 4 * count > (~holdout.new).sum():
        raise NLAError(f"{len(survey.answers)} people are too few for {count} groups. Lower groups=.")
    sets = {"known": holdout.known(config.tested), "new": holdout.strangers(config.tested, config.given)}
    subjects = Subjects.open(config.model, config.reader)
    if subjects.reader:
        dictionary_of(subjects.reader)
    model = subjects.base
    prompter = Prompter(model, survey, room(model, survey.items, config.budget), config.embedder, config.seed)

    def work(folder: Run) -> Report:
        folder.say(" ".join(survey.notes))
        filtering, practice = Filtering(holdout, config.factors, config.seed), holdout.practice(config.tokens.answers)
        vectors = filtering.embed(holdout.training[~holdout.new])
        groups = Groups.of(vectors, survey.weights[~holdout.new], count, config.seed)
        respondent = Respondent(model, survey.items, config.tokens.position)
        with seeded(config.seed):
            fresh = Personas(model, survey.items, filtering.factors, groups.centres, config.tokens)
        folder.stage("tokens", lambda: fresh.train(respondent, filtering, practice, folder, config.seed))
        personas, vocabulary = Personas.load(folder.folder, model), Vocabulary(model)
        chosen = {
            name: folder.arrays(name, partial(_steered, personas, respondent, vocabulary, filtering, asked))
            | {
                "factorisation": filtering.probabilities(asked).argmax(1),
                "factorisation_rounded": filtering.rounded(asked),
            }
            | majorities(holdout, asked)
            | {"no_persona": prompter.answers(folder, f"{name}_none", asked, Told())[0]}
            for name, asked in sets.items()
        }
        told = Told(True, True, config.similar)
        chosen["known"]["prompt"] = prompter.answers(folder, "prompt", sets["known"], told)[0]
        notes = [*survey.notes, f"The tokens were trained on {len(practice):,} answers.", *subjects.notes()]
        report = Report(f"Virtual tokens for {model.name}", "", notes=notes)
        report.finding = add_comparison(report, survey, sets, chosen, config.held_out, config.given)
        add_groups(report, survey, np.flatnonzero(~holdout.new), vectors, groups)
        tokens, usual = personas.tokens(groups.centres), personas.tokens(0 * groups.centres[:1])
        report.notes.insert(0, add_words(report, *vocabulary.read(tokens, config.seed)))
        add_effects(report, read_effects(respondent, len(survey.items), tokens, usual, subjects.reader, config.seed))
        report.figures += curves(folder.metrics(), {("tokens", "loss"): ("Training", "loss")})
        return report

    return conduct(config, subjects.digests | {"text": digest_of(survey.content)}, work)


def _steered(
    personas: Personas, respondent: Respondent, vocabulary: Vocabulary, filtering: Filtering, asked: Asked
) -> dict[str, np.ndarray]:
    """The answers with each person's token, and with what could stand in for it."""
    vectors = filtering.embed(asked.seen)
    own, homes = personas.tokens(vectors), np.square(vectors[:, None] - personas.groups).sum(-1).argmin(1)
    tokens = {
        "virtual_tokens": own,
        "group_tokens": personas.tokens(personas.groups)[homes],
        "nearest_word": vocabulary.replaced(own),
        "constant": personas.tokens(0 * vectors[:1]).expand_as(own),
        "shuffled": own[asked.others()],
    }
    return {
        name: respondent.probabilities(each, asked.items.tolist()).argmax(1).numpy() for name, each in tokens.items()
    }
