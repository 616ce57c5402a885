"""Layerwise probes, lenses and the mention signal, on a table of texts and labels."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nla.activations.differences import shared_texts
from nla.activations.snapshots import offsets_in, parse_offsets, require_room, snapshot
from nla.autoencoder.inspection import InspectConfig, inspect
from nla.autoencoder.readouts import Questions
from nla.autoencoder.subjects import Subjects
from nla.data.contests import TEAMS, contests, one_each
from nla.data.labelled import TASKS, Labelled
from nla.data.sheet import Sheet
from nla.data.texts import DEFAULT_COLUMNS, DataConfig, aliases_in
from nla.errors import require_at_least, require_choice
from nla.models.model import ModelConfig
from nla.models.scoring import choose
from nla.models.tokens import encode, render
from nla.probes.layerwise import sweep
from nla.report import layerwise as sections
from nla.report.probe import add_columns, finding
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    tuned: str | None = None
    """A fine-tune to probe in the model's place, with its differences from the model."""
    reader: str | None = None
    """The model's NLA. It adds probes on the words of decodings, its readout and the mention signal."""
    data: DataConfig = field(default_factory=DataConfig)
    join: str | None = None
    """Another table, such as another study's examples.parquet, whose columns are matched on `id`."""
    target: str = "label"
    task: str = "auto"
    """classify, regress, or auto: regress on numbers with more than ten values."""
    group: str | None = None
    """A column whose rows stay in one fold. By default `group`, if there is one. Equal texts always do."""
    columns: list[str] = field(default_factory=list)
    """More columns, of numbers or of words, to predict the target from."""
    options: list[str] = field(default_factory=list)
    """Columns, or words, that may follow each text. By default the classes, if they are words."""
    aliases: list[str] = field(default_factory=list)
    """Lines such as "India: Indian, IND", or .txt files of them."""
    layers: list[Any] | None = None
    positions: str = "mean,-3:"
    inside: InspectConfig = field(default_factory=InspectConfig)
    generated: int = 400
    """Rows of the generated task that stands in for data.path."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("task", self.task, TASKS)
        require_at_least(20, generated=self.generated)


def run(config: Config) -> Report:
    table, positions = _table(config), parse_offsets(config.positions)
    sheet, target, options = table.sheet, table.target, table.options(_options(config))
    aliases, columns = aliases_in(config.aliases) or ({} if config.data.path else TEAMS), table.columns(config.columns)
    subjects = Subjects.open(config.model, config.reader, config.tuned)
    model, reader = subjects.studied, subjects.reader
    texts = (
        shared_texts(subjects.base, model, table.texts)
        if subjects.tuned
        else [render(model.tokenizer, text) for text in table.texts]
    )
    rows, layers = encode(subjects.base.tokenizer, texts), model.layers(config.layers)
    # The lenses need the last layer and the last token, whatever is probed.
    captured, offsets = model.layers([*layers, -1]), offsets_in(rows, [*dict.fromkeys([*positions, "-1"])])
    require_room(model, rows, len(captured) * len(offsets) * (3 if subjects.tuned else 1))
    content = digest_of(
        [rows, table.values.tolist(), target.groups.tolist(), options, aliases, [list(c) for c in columns.values()]]
    )

    def work(folder: Run) -> Report:
        folder.say(" ".join(sheet.notes))
        seen = snapshot(model, rows, captured, offsets)
        sweeps = {"activations": sweep(target, seen.cells(layers, positions))}
        if subjects.tuned:
            differences = seen.minus(snapshot(subjects.base, rows, captured, offsets))
            sweeps["differences"] = sweep(target, differences.cells(layers, positions))
        if reader and (cells := config.inside.cells(reader, seen)):
            sweeps["words"] = sweep(target, ((cell, reader.describe(seen.at(*cell), cell[0])) for cell in cells))
        questions = (
            Questions(texts, options, choose(model, texts, options), target.groups, aliases) if options else None
        )
        inspection = inspect(model, reader, seen, ["-1"], target, questions, config.inside, config.seed)

        report = Report(f"Probing {model.name} for {config.target}", "", notes=sheet.notes + subjects.notes())
        predicted = {f"from_{source}": target.predicted(own.chosen) for source, own in sweeps.items()}
        known = {"id": sheet.names, "text": texts, "target": table.values, "fold": target.folds.numpy()}
        chances = {"probability": [each[0] for each in questions.probabilities]} if questions else {}
        report.tables["examples"] = pd.DataFrame(known | predicted | chances)
        sections.add_probes(report, sweeps, target.fit_words(texts))
        sections.add_readouts(report, inspection.readouts, "-1")
        sections.add_mentions(report, inspection)
        add_columns(report, table, columns)
        report.add({"rows": len(texts), "classes": target.classes})
        report.finding = finding(report, config.target) + "".join(
            f" The column {name} gives {report.estimate('columns', name):.2f}." for name in columns
        )
        return report

    return conduct(config, subjects.digests | {"table": content}, work)


def _table(config: Config) -> Labelled:
    columns = (config.data.column,) if config.data.column else DEFAULT_COLUMNS
    if config.data.path:
        sheet = Sheet.read(config.data, columns)
    else:
        problems = one_each(contests(config.seed), config.seed).head(config.generated)
        sheet = Sheet.of(problems.to_dict("records"), "With no data.path=, the texts are a generated reasoning task.")
    if config.join:
        sheet = sheet.joined(Sheet.read(DataConfig(config.join), ["id"]))
    return Labelled.of(sheet, columns, config.target, config.task, config.group, config.columns, config.seed)


def _options(config: Config) -> list[str]:
    return config.options or ([] if config.data.path else ["first", "second"])
