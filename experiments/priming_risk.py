"""Rank a fine-tuning file by how surprising its words are to a model, with no training."""

from dataclasses import dataclass, field

import numpy as np

from nla.data.examples import ExamplesConfig, TuningExamples
from nla.data.samples import Themes, bundled_sheet, locate, samples_of
from nla.data.sheet import Sheet
from nla.errors import NLAError, require_at_least
from nla.learning.priming import studies
from nla.learning.priming.gauge import Gauge
from nla.learning.priming.predictors import described
from nla.learning.priming.pupil import Lesson, require_room
from nla.learning.priming.risk import candidates, least_likely, taught_text
from nla.learning.priming.stones import rewritten
from nla.learning.priming.trials import Trials, ordinary_text
from nla.models.model import ModelConfig
from nla.models.writer import Writer, WriterConfig
from nla.probes.priming import FEWEST_ROWS
from nla.report.priming import outcomes
from nla.report.report import Report
from nla.report.risk import summarise
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: ExamplesConfig = field(default_factory=ExamplesConfig)
    """Texts, chats or prompts with answers, perhaps with the columns keyword and theme. By default, bundled samples."""
    calibrate: int = 0
    """Train on so many samples, spread over the ranking, to measure how well it predicts."""
    lesson: Lesson = field(default_factory=Lesson)
    prefixes: str | None = None
    ordinary: str | None = None
    """As for experiment=priming."""
    rewrite: int = 0
    """Write stepping stones for so many of the most surprising samples."""
    writer: WriterConfig = field(default_factory=lambda: WriterConfig("HuggingFaceTB/SmolLM2-360M-Instruct"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, calibrate=self.calibrate, rewrite=self.rewrite)


def run(config: Config) -> Report:
    if config.data.path:
        source = TuningExamples(config.data)
        sheet = Sheet.read(config.data, source.columns)
        sheet = sheet.where([bool(source.parse(row)) for row in sheet.rows], "no text")
        examples = [source.parse(row) for row in sheet.rows]
    else:
        sheet = bundled_sheet(config.data.max_rows, demo=True)
        examples = list(sheet.labels("text"))
    themes, model = Themes(config.prefixes), config.model.exact().load()
    read = [taught_text(model, example) for example in examples]
    spans = [
        [locate(row.place, text, keyword, parts[0][0])] if keyword else candidates(text, parts)
        for row, keyword, (text, parts) in zip(sheet.rows, sheet.labels("keyword"), read, strict=True)
    ]
    names = [name for name, own in zip(sheet.names, spans, strict=True) if own]
    texts = [text for (text, _), own in zip(read, spans, strict=True) if own]
    sheet, spans = sheet.where([bool(own) for own in spans], "no word"), [own for own in spans if own]
    if config.calibrate:
        if min(config.calibrate, len(texts)) < FEWEST_ROWS:
            raise NLAError(f"A calibration needs {FEWEST_ROWS} samples or more, in the file and in calibrate=.")
        require_room(model)
    found = least_likely(model, texts, spans, [row.place for row in sheet.rows])
    ordered = sorted(
        zip(samples_of(sheet, texts, [span for span, _ in found], names), found, strict=True),
        key=lambda both: both[1][1],
    )
    samples, gauge = [sample for sample, _ in ordered], Gauge(model, themes)
    tried = [samples[round(n)] for n in np.linspace(0, len(samples) - 1, min(config.calibrate, len(samples)))]
    ordinary = ordinary_text(model, config.ordinary, tried)[0]

    def work(folder: Run) -> Report:
        ranked = described(samples).assign(log10_probability=[chance for _, (_, chance) in ordered])
        ranked["log10_usual"], notes = gauge.usual(samples), list(sheet.notes)
        if config.rewrite:
            writer = Writer(config.writer, folder.folder / "rewrites", config.model.device)
            led, faults = rewritten(model, samples[: config.rewrite], "stepping_stones", writer)
            ranked["stepping_stones"] = [each.rewrites.get("stepping_stones", "") for each in led + samples[len(led) :]]
            notes += ["The stepping stones in examples.parquet are model-written: read them before you train on them."]
            notes += [f"No stepping stones for {number}: the rewrite {fault}." for fault, number in faults.items()]
        if tried:
            trials = studies.plain(Trials(folder, gauge, ordinary, config.seed), config.lesson, tried, 0, ())
            ranked = ranked.join(outcomes(trials, "plain").dropna(axis=1), on="id")
        report = summarise(ranked, model.name, notes)
        report.warnings = themes.warnings(samples)
        return report

    inputs = digest_of(samples, ordinary, [themes[theme] for theme in sorted({each.theme for each in samples})])
    return conduct(config, {"model": model.digest, "text": inputs}, work)
