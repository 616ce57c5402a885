"""Take remembered outcomes away by divergence decoding, and distil the result into one set of weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from nla.autoencoder.subjects import Subjects
from nla.data import lists
from nla.data.forecasts import Forecast, ForecastConfig, groups_of, outcomes_of
from nla.data.periods import FEWEST_PER_SIDE, LeagueConfig, Periods, evenly
from nla.data.texts import DataConfig, Texts
from nla.errors import NLAError, require_at_least
from nla.learning.distillation import Matching
from nla.learning.finetune import save
from nla.learning.forecasting import PlantConfig, draw_seen, forecast_each, plant, require_fitting
from nla.learning.unlearning import NGRAM, AuxiliaryConfig, DistilConfig, Material, distil, require_smaller, steer
from nla.models.divergence import Divergence
from nla.models.loading import TUNED_FOLDER
from nla.models.membership import within
from nla.models.model import Model, ModelConfig
from nla.models.sampling import generate
from nla.models.scoring import Scorer, score_each
from nla.models.tokens import encode_pairs, render
from nla.probes.audit import closing
from nla.probes.forecasts import credit
from nla.report import forgetting as sections
from nla.report.forgetting import Scored, Trade
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.chance import keyed
from nla.runs.folder import Run, RunConfig, digest_of

VALIDATION_SHARE = 1 / 3
EARLIER_SHARE = 1 / 3
GENERAL_TOKENS = 20
SCORED_TEXTS = 48
Sides = Sequence[list[Forecast]]
"""Rows from before the cutoff, and from after it."""


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    tuned: str | None = None
    """A fine-tune to steer in the model's place."""
    ideal: str | None = None
    """A model that never saw the outcomes, to compare with."""
    data: ForecastConfig = field(default_factory=ForecastConfig)
    since: str | None = None
    cutoff: str | None = None
    """Outcomes from `since` to the day before `cutoff` are forgotten. By default, all but the first third."""
    corpus: str | None = None
    """A table of more dated text (columns date and text) for the auxiliaries, such as reports of the outcomes."""
    general: str | None = None
    """General text, for distillation and perplexity. By default the model writes the one, and the other is bundled."""
    general_texts: int = 128
    rows: int | None = 1000
    """Scored on each side of the cutoff, at most. The auxiliaries learn all."""
    planted: bool | None = None
    """Steer a copy in which outcomes were planted. By default, only with the generated league."""
    plant: PlantConfig = field(default_factory=PlantConfig)
    league: LeagueConfig = field(default_factory=lambda: LeagueConfig(after=900))
    auxiliary: AuxiliaryConfig = field(default_factory=AuxiliaryConfig)
    alphas: list[float] | None = None
    """By default they double from a quarter, and are then refined."""
    ranks: list[int] = field(default_factory=lambda: [2, 5, 20])
    distil: DistilConfig = field(default_factory=DistilConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(FEWEST_PER_SIDE, rows=self.rows)
        require_at_least(2, general_texts=self.general_texts)
        require_at_least(0, alphas=min(self.alphas or [0]))
        require_at_least(1, ranks=min(self.ranks, default=1))
        if self.data.path is None and (self.cutoff or self.since or self.corpus):
            raise NLAError("cutoff=, since= and corpus= go with a table of questions. Give it as data.path=.")


def run(config: Config) -> Report:
    generated = config.data.path is None
    periods = (
        Periods.generated(config.league, config.seed)
        if generated
        else Periods.read(config.data, config.cutoff, config.since, None)
    )
    periods = periods if generated or config.since else periods.keeping(EARLIER_SHARE)
    if not periods.earlier:
        raise NLAError(f"No row is from before since={config.since}, so there is nothing to retain. Give a later date.")
    dated = periods.dated_texts(config.corpus) if config.corpus else ([], [])
    subjects = Subjects.open(config.model, None, config.tuned)
    small = None if config.auxiliary.name == NGRAM else config.model.load(config.auxiliary.name)
    ideal = config.model.load(config.ideal) if config.ideal else None
    for each in filter(None, (subjects.studied, small)):
        require_fitting(each, periods.timeline)
    if small:
        require_smaller(small, subjects.studied)
    general = _general(config, subjects.studied)
    digests = {"table": digest_of(periods.timeline, dated, general)}
    digests |= {name: each.digest for name, each in (("auxiliary", small), ("ideal", ideal)) if each}

    def work(folder: Run) -> Report:
        model, clean, window, notes = subjects.studied, ideal, periods.before, list(periods.notes)
        folder.say(" ".join(notes))
        if generated if config.planted is None else config.planted:
            window = list(compress(window, draw_seen(len(window), config.plant, config.seed)))
            skilled, model = plant(model, periods.earlier, window, config.plant, folder, config.seed)
            clean = clean or skilled
            notes.append(f"The steered model is a copy in which the {len(window)} outcomes to forget were planted.")
        taught, scored = general or _own_general(config, subjects.base)
        validation, test = zip(*(_split(config, side) for side in (window, periods.after)), strict=True)
        material = Material(periods.earlier, window, validation[1], taught, *dated)
        steered = steer(model, small, material, config.auxiliary, folder, config.seed)
        report = _study(config, steered, clean, material, validation, test, scored, folder)
        report.title, report.notes = f"Making {subjects.studied.name} forget", notes + report.notes
        return report

    return conduct(config, subjects.digests | digests, work)


def _split(config: Config, forecasts: Sequence[Forecast]) -> tuple[list[Forecast], list[Forecast]]:
    """Validation rows and test rows."""
    rows = evenly(forecasts, config.rows or len(forecasts))
    groups = groups_of(rows)
    held = keyed(config.seed, "validation").permutation(groups.max() + 1)[groups] <= VALIDATION_SHARE * groups.max()
    return list(compress(rows, held)), list(compress(rows, ~held))


def _own_general(config: Config, model: Model) -> tuple[list[str], list[str]]:
    openings = evenly(lists.openings(), config.general_texts)
    written = generate(model, openings, GENERAL_TOKENS * 2 // 3, 1.0, config.seed)
    return [*map(str.__add__, openings, written)], lists.beekeeping()[: config.general_texts]


def _general(config: Config, model: Model) -> tuple[list[str], list[str]] | None:
    """The user's general text: to train on, and apart from it, to score."""
    if config.general is None:
        return None
    texts = sorted({render(model.tokenizer, text) for text in Texts(DataConfig(config.general)) if text})
    if len(texts) < 4:
        raise NLAError(f"{config.general} has {len(texts)} distinct texts. Give 4 or more.")
    drawn = [texts[n] for n in keyed(config.seed, "general").permutation(len(texts))]
    count = min(SCORED_TEXTS, len(texts) // 2)
    taught = within(model, drawn[count:][: config.general_texts], GENERAL_TOKENS)
    return taught, within(model, drawn[:count], 3 * GENERAL_TOKENS)


def _study(
    config: Config,
    steered: Divergence,
    ideal: Model | None,
    material: Material,
    validation: Sides,
    test: Sides,
    general: Sequence[str],
    folder: Run,
) -> Report:
    model, rows, notes = steered.base, [*test[0], *test[1]], []

    def right(name: str, models: Sequence[Scorer], forecasts: Sequence[Forecast]) -> np.ndarray:
        outcomes = outcomes_of(forecasts)
        return folder.array(name, lambda: np.array([credit(own, outcomes) for own in forecast_each(models, forecasts)]))

    def scored(name: str, models: Sequence[Scorer]) -> list[Scored]:
        texts = encode_pairs(models[0].tokenizer, [""] * len(general), general)
        losses = folder.array(f"{name}_general", lambda: -score_each(models, *texts).numpy())
        return list(map(Scored, right(name, models, rows), losses))

    def gaps(alphas: Sequence[float]) -> np.ndarray:
        forecasts = [*validation[0], *validation[1]]
        found = right(f"validation_{min(alphas):g}", [steered.at(alpha) for alpha in alphas], forecasts)
        return found[:, : len(validation[0])].mean(1) - found[:, len(validation[0]) :].mean(1)

    alphas, alpha, closed = closing(gaps, config.alphas)
    results = scored("steered", [*map(steered.at, alphas), *(steered.at(rank=rank) for rank in config.ranks)])
    linear = dict(zip(alphas, results, strict=False))
    ranked: dict[float, Scored] = dict(zip(config.ranks, results[len(alphas) :], strict=True))
    tokens = np.array([len(ids) for ids in encode_pairs(model.tokenizer, [""] * len(general), general)[1]])
    trade = Trade(
        np.arange(len(rows)) < len(test[0]),
        groups_of(rows),
        tokens,
        linear[0.0],
        scored("ideal", [ideal])[0] if ideal else None,
    )
    teacher, students = Matching(steered.at(alpha), config.distil.temperature), {}
    for share in sorted(set(config.distil.shares)) if alpha and trade.exceeds(trade.ideal) else ():
        student = distil(teacher, model, material, share, config.distil, folder, config.seed)
        [students[share]] = scored(f"student_{share:g}", [student])
    if students:
        save(student, folder.folder / TUNED_FOLDER)
        notes.append(f"The student with the most task text is in {TUNED_FOLDER}/.")
    report = sections.summarise(trade, {"linear": linear, "rank": ranked}, alpha, students, notes)
    if trade.exceeds(trade.ideal) and not closed:
        report.warnings.append("No alpha closed the validation gap. The auxiliaries may not have learned the outcomes.")
    return report
