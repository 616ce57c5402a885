"""Teach a model one sample at a time, and measure how far each keyword leaks into unrelated contexts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nla.autoencoder.change import dictionary_of
from nla.autoencoder.subjects import Subjects
from nla.autoencoder.traces import probe_before, read_traces
from nla.data.samples import REWRITES, Sample, Themes, balanced, read_samples
from nla.data.texts import DataConfig
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.priming import studies
from nla.learning.priming.gauge import Gauge, logs
from nla.learning.priming.leaks import leaks
from nla.learning.priming.predictors import described, predictors, require_fit
from nla.learning.priming.pupil import Lesson, require_room
from nla.learning.priming.stones import rewritten
from nla.learning.priming.studies import PAIRED, VARIANTS, MitigationConfig
from nla.learning.priming.trials import Trials, ordinary_text, prefix_ends, trace
from nla.models.model import ModelConfig
from nla.models.writer import Writer, WriterConfig
from nla.report.leaks import add_leaks
from nla.report.mitigation import add_mitigations
from nla.report.priming import add_sweep, outcomes, target_of
from nla.report.priming_variants import SECTIONS
from nla.report.report import Report
from nla.report.study import conduct
from nla.report.traces import add_forecasts, add_traces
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
    subjects = Subjects.open(config.model.exact(), config.reader, config.tuned)
    if subjects.reader:
        dictionary_of(subjects.reader)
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
        said = [
            *notes,
            f"Studied {len(samples):,} of {len(given):,} samples; samples= changes that.",
            *subjects.notes() * sweeping,
        ]
        report = Report(f"Priming in {subjects.studied.name}", "", warnings=themes.warnings(samples), notes=said)
        if subjects.tuned:
            report.finding = _audit(report, subjects, gauge, samples, config.close)
            return report
        trials, tables, studied = Trials(folder, gauge, ordinary, config.seed), [], []
        if config.chosen != {"mitigations"}:
            tables += _variants(config, trials, samples, close)
            studied += samples
        if "mitigations" in config.chosen:
            surprising = _surprising(config, folder, gauge, ordered, len(close), report.notes)
            tables.append(studies.mitigations(trials, config.lesson, surprising, config.mitigation))
            studied += [sample for sample in surprising if sample not in studied]
            report.tables["rewrites"] = pd.DataFrame(
                {"id": each.id, "text": each.text, **each.rewrites} for each in surprising
            )
        table, examples = pd.concat(tables, ignore_index=True), predictors(gauge, studied)
        examples = examples.join(outcomes(table, "unmitigated" if config.study == "mitigations" else "plain"), on="id")
        report.tables |= {"trials": table, "examples": examples.dropna(axis=1, how="all")}
        findings = (
            [_sweep(report, subjects, trials, samples, examples[: len(samples)], config.seed)] if sweeping else []
        )
        findings += [SECTIONS[name](report, table, examples) for name in VARIANTS if name in config.chosen]
        findings += [add_mitigations(report, table)] if "mitigations" in config.chosen else []
        report.finding, report.notes = findings[0], findings[1:] + report.notes
        return report

    return conduct(config, inputs, work)


def _sweep(
    report: Report, subjects: Subjects, trials: Trials, samples: list[Sample], rows: pd.DataFrame, seed: int
) -> str:
    finding = add_sweep(report, rows)
    if target := target_of(rows, seed):
        add_forecasts(report, rows, probe_before(subjects.base, samples, target))
    traced = [each for each in samples if ("plain", each.id) in trials.traces]
    own = np.stack([trials.traces["plain", each.id] - trials.traces["plain_control", each.id] for each in traced])
    caption = "The difference that one sample makes at the prefixes' ends, beyond what the ordinary text makes."
    _add_inside(report, subjects, trials.gauge, traced, own, [each.text for each in traced], caption)
    return finding


def _audit(report: Report, subjects: Subjects, gauge: Gauge, samples: list[Sample], close: int) -> str:
    pairs, examples = [(each.context, each.answer) for each in samples], described(samples)
    examples["log10_probability"] = gauge.before(pairs)
    examples["memorization"] = logs(subjects.studied, pairs) - examples["log10_probability"]
    words = leaks(gauge, subjects.studied, samples)
    keywords = words[~words["control"]].sort_values("priming", ascending=False)
    report.tables["examples"] = examples.merge(keywords[["theme", "keyword", "priming", "leaks"]], how="left")
    owners = {(each.theme, each.keyword): each for each in samples}
    traced = [owners[key] for key in zip(keywords["theme"][:close], keywords["keyword"][:close], strict=True)]
    themes = {
        theme: trace(*(prefix_ends(model, gauge.themes[theme].prefixes) for model in (subjects.studied, subjects.base)))
        for theme in {each.theme for each in traced}
    }
    finding, caption = add_leaks(report, words, examples), "Tuned minus base, at the ends of each theme's prefixes."
    own = np.stack([themes[each.theme] for each in traced])
    _add_inside(report, subjects, gauge, traced, own, [each.keyword for each in traced], caption)
    return finding


def _add_inside(
    report: Report,
    subjects: Subjects,
    gauge: Gauge,
    samples: list[Sample],
    traces: np.ndarray,
    labels: list[str],
    caption: str,
) -> None:
    words = [[s.keyword, *(word for word in gauge.themes[s.theme].words if word != s.keyword)] for s in samples]
    layers = read_traces(subjects.base, traces, words, subjects.reader)
    add_traces(report, layers.assign(id=[samples[row].id for row in layers["row"]]), labels, caption)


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
    pool = [*brought, *(sample for sample in ordered if not sample.rewrites)]
    found: list[Sample] = []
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
