"""Does a model forecast dated outcomes, or recall them?"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from nla.activations.differences import shared_texts
from nla.autoencoder.grid import Grid
from nla.autoencoder.readouts import spaced
from nla.autoencoder.recall import RecallConfig, look_for_recall
from nla.autoencoder.subjects import Subjects
from nla.data.dates import without_dates
from nla.data.forecasts import Forecast, ForecastConfig, baselines_of, groups_of, outcomes_of
from nla.data.periods import FEWEST_PER_SIDE, LeagueConfig, Periods, evenly
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.forecasting import PlantConfig, draw_seen, forecast, plant, require_fitting
from nla.learning.rewrites import REWRITES, STYLES, rewrite
from nla.models.loading import require_loadable
from nla.models.membership import membership
from nla.models.model import Model, ModelConfig
from nla.models.writer import Writer, WriterConfig
from nla.probes.audit import Audit, find_shift
from nla.probes.forecasts import credit
from nla.report import audit as sections
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of

SHOWN_LAYERS = 10


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    tuned: str | None = None
    """A fine-tune to audit in the model's place."""
    sizes: list[str] = field(default_factory=list)
    """More models, audited beside it."""
    reader: str | None = None
    """The model's NLA. It adds decodings to the inside view."""
    data: ForecastConfig = field(default_factory=ForecastConfig)
    cutoff: str | None = None
    """The first day that the model cannot have known."""
    since: str | None = None
    """Earlier rows are not audited. They still teach Elo, and a planted model its skill."""
    rows: int | None = 1000
    """On each side of the cutoff, at most."""
    planted: bool | None = None
    """Audit a copy in which outcomes were planted. By default, only with the generated league."""
    plant: PlantConfig = field(default_factory=PlantConfig)
    league: LeagueConfig = field(default_factory=LeagueConfig)
    rewrites: list[str] = field(default_factory=lambda: ["mask"])
    """mask; and podcast and sport, which the writer writes."""
    rewritten: int = 160
    """Rows on each side that are rewritten."""
    writer: WriterConfig = field(
        default_factory=lambda: WriterConfig("HuggingFaceTB/SmolLM2-360M-Instruct", max_tokens=400)
    )
    inside: RecallConfig = field(default_factory=RecallConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(FEWEST_PER_SIDE, rows=self.rows, rewritten=self.rewritten)
        for style in self.rewrites:
            require_choice("rewrites", style, REWRITES)
        if self.data.path is None and (self.cutoff or self.since):
            raise NLAError("cutoff= and since= date the rows of a table. Give it as data.path=.")


def run(config: Config) -> Report:
    generated = config.data.path is None
    periods = (
        Periods.generated(config.league, config.seed)
        if generated
        else Periods.read(config.data, config.cutoff, config.since, config.rows)
    )
    for name in config.sizes:
        require_loadable(name, config.model.trust_remote_code)
    subjects = Subjects.open(config.model, config.reader, config.tuned)
    require_fitting(subjects.studied, periods.audited)
    if subjects.tuned and config.inside.rows:
        shared_texts(subjects.base, subjects.tuned, [each.prompts[0] for each in periods.audited])
    if set(config.rewrites) & set(STYLES):
        config.writer.require_answer(config.model.device)

    def work(folder: Run) -> Report:
        folder.say(" ".join(periods.notes))
        return _study(config, subjects, periods, folder, generated if config.planted is None else config.planted)

    return conduct(config, subjects.digests | {"table": digest_of(periods.timeline)}, work)


def _study(config: Config, subjects: Subjects, periods: Periods, folder: Run, planted: bool) -> Report:
    model, forecasts, notes = subjects.studied, periods.audited, periods.notes + subjects.notes()
    seen = np.zeros(len(forecasts), dtype=bool)
    if planted:
        seen[: len(periods.before)] = draw_seen(len(periods.before), config.plant, config.seed)
        chosen = [each for each, drawn in zip(forecasts, seen, strict=True) if drawn]
        clean, model = plant(model, periods.earlier, chosen, config.plant, folder, config.seed)
        notes.append(
            f"In the audited copy, {seen.sum()} of the {len(periods.before)} outcomes before the cutoff were planted."
        )
    audit = _audit(periods, folder.array("forecasts", lambda: forecast(model, forecasts)))
    known = folder.array("membership", lambda: membership(model, [each.text for each in forecasts])["min_k"].to_numpy())
    report = sections.summarise(f"Does {subjects.studied.name} remember?", audit, known, notes)
    report.tables["examples"] = _examples(forecasts, audit, known).assign(**{"seen": seen} if planted else {})
    if planted:
        _add_controls(config, clean, forecasts, audit, folder, report)
    if config.sizes:
        others = {
            name: replace(audit, model=folder.array(f"size_{n}", partial(_other, config, name, forecasts)))
            for n, name in enumerate(config.sizes)
        }
        sections.add_others(report, "sizes", "Sizes", "On the same rows.", {subjects.studied.name: audit} | others)
    if config.rewrites:
        _add_rewrites(config, model, forecasts, audit, folder, report)
    if config.inside.rows:
        _add_inside(config, subjects, model, forecasts, audit, seen if planted else None, report)
    return report


def _audit(periods: Periods, probabilities: np.ndarray) -> Audit:
    forecasts = periods.audited
    before, groups = np.arange(len(forecasts)) < len(periods.before), groups_of(forecasts)
    shift = find_shift([without_dates(each.text) for each in forecasts], before, groups)
    kinds = np.array([each.kind for each in forecasts])
    return Audit(
        probabilities,
        baselines_of(forecasts),
        outcomes_of(forecasts),
        before,
        groups,
        shift,
        kinds if any(kinds) else None,
    )


def _other(config: Config, name: str, forecasts: Sequence[Forecast]) -> np.ndarray:
    return forecast(config.model.load(name), forecasts)


def _examples(forecasts: Sequence[Forecast], audit: Audit, known: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(
        [(f.id, str(f.date), f.prompts[0], list(f.options), f.options[f.outcome]) for f in forecasts],
        columns=["id", "date", "text", "options", "outcome"],
    )
    return table.assign(
        before=audit.before,
        probability=audit.model[:, 0],
        baseline=audit.baseline[:, 0],
        confidence=audit.model.max(1),
        right=audit.right,
        membership=known,
    )


def _halves(first: np.ndarray, second: np.ndarray, most: int) -> np.ndarray:
    return np.sort([row for kind in (first, second) for row in evenly(np.flatnonzero(kind).tolist(), most)])


def _add_controls(
    config: Config, clean: Model, forecasts: Sequence[Forecast], audit: Audit, folder: Run, report: Report
) -> None:
    chances = folder.array("clean", lambda: forecast(clean, forecasts))
    controls = {"Without the planted outcomes": replace(audit, model=chances)}
    if config.data.path is None:
        shifted = Periods.generated(config.league, config.seed, shifted=True)
        late = folder.array("shifted", lambda: forecast(clean, shifted.after))
        controls["The same, where friendlies take over"] = _audit(shifted, np.vstack([chances[audit.before], late]))
    sections.add_others(report, "controls", "Controls", "With no audited outcome planted.", controls)


def _add_rewrites(
    config: Config, model: Model, forecasts: Sequence[Forecast], audit: Audit, folder: Run, report: Report
) -> None:
    rows, styles = _halves(audit.before, ~audit.before, config.rewritten), {}
    writer = Writer(config.writer, folder.folder / "written", config.model.device)
    for style in config.rewrites:
        folder.say(f"Rewriting: {style}.")
        rewritten = rewrite([forecasts[row] for row in rows], style, writer)
        sound = [each.forecast for each in rewritten if not each.fault]
        chances = folder.array(style, partial(forecast, model, sound)) if sound else None
        styles[style] = (rewritten, np.zeros(0) if chances is None else credit(chances, outcomes_of(sound)))
    sections.add_rewrites(report, audit, rows, styles)


def _add_inside(
    config: Config,
    subjects: Subjects,
    model: Model,
    forecasts: Sequence[Forecast],
    audit: Audit,
    seen: np.ndarray | None,
    report: Report,
) -> None:
    """Among planted outcomes, the others are of the same dates. Otherwise the cutoff's sides stand for the kinds."""
    recalled, names = (audit.before, ("Before", "After")) if seen is None else (seen, ("Recalled", "Forecast"))
    rows = _halves(
        recalled, ~audit.before if seen is None else audit.before & ~seen, max(FEWEST_PER_SIDE, config.inside.rows // 2)
    )
    chosen, base, reader = (
        [forecasts[row] for row in rows],
        None if model is subjects.base else subjects.base,
        subjects.reader,
    )
    recall = look_for_recall(model, base, reader, chosen, audit.model[rows], recalled[rows], config.inside, config.seed)
    sections.add_recall(report, recall, seen is not None)
    if reader and config.inside.shown:
        shown = [row for kind in (True, False) for row in rows[recalled[rows] == kind][: config.inside.shown]]
        grid = Grid.make(
            reader, [forecasts[row].prompts[0] for row in shown], spaced(reader.layers, SHOWN_LAYERS), slice(-24, None)
        )
        cells = grid.decode(model, samples=4)
        report.tables["grid"] = cells.assign(kind=[names[not recalled[shown[number]]] for number in cells["document"]])
        report.documents = grid.documents()
