"""Teach a model one sample at a time, and measure how far each keyword leaks into unrelated contexts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from nla.autoencoder.subjects import Subjects
from nla.data.samples import REWRITES, Sample, Themes, balanced, read_samples
from nla.data.texts import DataConfig
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.priming import studies
from nla.learning.priming.gauge import Gauge
from nla.learning.priming.predictors import predictors, require_fit
from nla.learning.priming.pupil import Lesson, require_room
from nla.learning.priming.stones import rewritten
from nla.learning.priming.studies import PAIRED, VARIANTS, MitigationConfig
from nla.learning.priming.trials import Trials, ordinary_text
from nla.models.model import ModelConfig
from nla.models.writer import Writer, WriterConfig
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of

STUDIES = ("sweep", *VARIANTS, "mitigations", "all")
SWEEP_SAMPLES = 96


@dataclass
class Config(RunConfig):
    study: str = "sweep"
    """sweep, coupling, spacing, showings, pairs, context, forgetting, mitigations or all."""
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    """A table with the columns text, keyword and theme. By default, the bundled samples."""
    prefixes: str | None = None
    """A table with the columns theme and text: unrelated prefixes for your own themes."""
    ordinary: str | None = None
    """Texts to learn the sample among. By default, bundled short sentences."""
    samples: int | None = None
    """How many to study: by default 96 in the sweep, `close` in the other studies, and all with `tuned`."""
    close: int = 24
    """The sweep's first so many samples get the inside view and, in study=all, the other studies."""
    lesson: Lesson = field(default_factory=Lesson)
    showings: int = 3
    spacings: list[int] = field(default_factory=lambda: [1, 8])
    mitigation: MitigationConfig = field(default_factory=MitigationConfig)
    writer: WriterConfig = field(default_factory=lambda: WriterConfig("HuggingFaceTB/SmolLM2-360M-Instruct"))
    """Writes the rewrites that the samples do not bring."""
    reader: str | None = None
    tuned: str | None = None
    """A fine-tune to audit for leaks of the samples' keywords. Nothing is then trained."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("study", self.study, STUDIES)
        require_at_least(1, samples=self.samples, close=self.close, showings=self.showings)
        require_at_least(1, spacings=min(self.spacings, default=0))
        if self.tuned and self.study != "sweep":
            raise NLAError(f"tuned= audits a checkpoint and trains nothing, so it has no study={self.study}. Drop one.")

    @property
    def chosen(self) -> set[str]:
        everything = {"sweep", *VARIANTS, *["mitigations"] * bool(self.mitigation.methods)}
        return everything if self.study == "all" else {self.study}


def run(config: Config) -> Report:
    given, notes = read_samples(config.data)
    themes, ordered = Themes(config.prefixes), balanced(given, config.seed)
    sweeping = "sweep" in config.chosen
    samples = ordered[: config.samples or (len(given) if config.tuned else SWEEP_SAMPLES if sweeping else config.close)]
    close = samples[: config.close] if sweeping else samples
    subjects = Subjects.open(_exact(config.model), config.reader, config.tuned)
    require_fit(subjects.base, ordered if "mitigations" in config.chosen else samples)
    ordinary, general = ordinary_text(subjects.base, config.ordinary, given)
    if not config.tuned:
        require_room(subjects.base)
    if "pairs" in config.chosen and (len(close) < 2 or config.lesson.batch_size < 3):
        raise NLAError("study=pairs needs two samples or more, and a lesson.batch_size= of three or more.")
    gauge = Gauge(subjects.base, themes, general)
    inputs = subjects.digests | {"text": digest_of(given, [themes[each.theme] for each in samples[:500]], ordinary)}

    def work(folder: Run) -> Report:
        folder.say(" ".join(notes))
        trials, tables, studied = Trials(folder, gauge, ordinary, config.seed), [], []
        if config.chosen != {"mitigations"}:
            tables += _variants(config, trials, samples, close)
            studied += samples
        if "mitigations" in config.chosen:
            surprising = _surprising(config, folder, gauge, ordered, len(close), notes)
            tables.append(studies.mitigations(trials, config.lesson, surprising, config.mitigation))
            studied += [sample for sample in surprising if sample not in studied]
        examples = predictors(gauge, studied)
        examples.assign(
            **{n: [getattr(s, n) for s in studied] for n in ("id", "keyword", "theme", "category")}
        ).to_parquet(folder.folder / "pre.parquet")
        pd.concat(tables).to_parquet(folder.folder / "trials0.parquet")
        raise NLAError("computed")

    return conduct(config, inputs, work)


def _exact(config: ModelConfig) -> ModelConfig:
    from dataclasses import replace

    return replace(config, dtype="float32") if config.dtype == "auto" else config


def _variants(config: Config, trials: Trials, samples: list[Sample], close: list[Sample]) -> list[pd.DataFrame]:
    lesson, chosen, tables = config.lesson, config.chosen, []
    if chosen & {"sweep", *PAIRED}:
        tables.append(studies.plain(trials, lesson, samples, len(close), chosen))
    if "spacing" in chosen:
        tables.append(studies.spacing(trials, lesson, close, config.showings, config.spacings))
    if "showings" in chosen:
        tables.append(studies.showings(trials, lesson, close, config.showings))
    if "pairs" in chosen:
        tables.append(studies.pairs(trials, lesson, close))
    if "context" in chosen:
        tables.append(trials.in_context(close))
    return tables


def _surprising(
    config: Config, folder: Run, gauge: Gauge, ordered: Sequence[Sample], count: int, notes: list[str]
) -> list[Sample]:
    """Those that bring their own rewrites come first, and the writer is asked only for the rest."""
    brought = balanced([sample for sample in ordered if sample.rewrites], config.seed)
    pool, found = [*brought, *(sample for sample in ordered if not sample.rewrites)], []
    while pool and len(found) < count:
        part, pool = pool[:count], pool[count:]
        chances = 10 ** gauge.before([(sample.context, sample.answer) for sample in part])
        found += [sample for sample, chance in zip(part, chances, strict=True) if chance < config.mitigation.below]
    if not (found := found[:count]):
        raise NLAError(f"No keyword's probability is under {config.mitigation.below:g}. Raise mitigation.below=.")
    writer = Writer(config.writer, folder.folder / "rewrites", config.model.device)
    for style in (style for style in REWRITES if style in config.mitigation.methods):
        found, faults = rewritten(gauge.base, found, style, writer)
        notes += [f"Left out of {style}: {number} whose rewrite {fault}." for fault, number in faults.items()]
    return found
