"""Membership scores of texts and, where the members are known, how well each tells them, beside a blind baseline."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from nla.data import lists
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig
from nla.errors import NLAError, require_at_least
from nla.learning.finetune import TuneConfig, tune_once
from nla.learning.supervision import supervise
from nla.models.membership import membership, within
from nla.models.model import ModelConfig
from nla.models.tokens import render
from nla.report.membership import add_validation
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.chance import keyed
from nla.runs.folder import Run, RunConfig, digest_of

TEXT_COLUMNS = ("text", "input", "messages")
MEMBER = {
    "1": True,
    "true": True,
    "yes": True,
    "member": True,
    "0": False,
    "false": False,
    "no": False,
    "non-member": False,
}
FEWEST_OF_EACH = 5
# Each part is kept for a resumed run.
TEXTS_A_PART = 256


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    label: str = "label"
    """The column that says, with 1 or 0, whether a text was trained on. Without it, the texts are only scored."""
    reference: str | None = None
    """A model that was not trained on the texts."""
    window: int = 256
    """Of a longer text, the beginning is scored."""
    prefix: int = 4
    """How many non-members make ReCaLL's prefix. They are not scored. Without labels, bundled text is used."""
    plant: TuneConfig = field(default_factory=lambda: TuneConfig(epochs=2))
    """With no data.path, the model is trained so on a random half of some bundled texts."""
    bundled: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, prefix=self.prefix)
        require_at_least(2, window=self.window)
        require_at_least(4 * FEWEST_OF_EACH + 2 * self.prefix, bundled=self.bundled)


def run(config: Config) -> Report:
    sheet, members = _table(config)
    model = config.model.load()
    reference = config.model.load(config.reference) if config.reference else None
    whole = [render(model.tokenizer, text) for text in sheet.texts(*_columns(config))]
    window = min(config.window, model.context // 2)
    texts, kept = within(model, whole, window), np.ones(len(whole), dtype=bool)
    if members is not None:
        kept[keyed(config.seed, "prefix").permutation(np.flatnonzero(~members))[: config.prefix]] = False
        if min(members.sum(), (~members & kept).sum()) < FEWEST_OF_EACH:
            raise NLAError(
                f"An AUC needs {FEWEST_OF_EACH} members, and as many others beside ReCaLL's prefix. Give more."
            )
    known = np.array(texts, dtype=object)[~kept] if members is not None else lists.beekeeping()[: config.prefix]
    prefix = within(model, ["".join(f"{text}\n\n" for text in known)], model.context - window - 2)[0]
    digests = {
        "model": model.digest,
        "text": digest_of(texts, np.asarray(members).tolist()),
    }

    def work(folder: Run) -> Report:
        folder.say(" ".join(sheet.notes))
        studied, compared = model, reference
        if config.data.path is None and members is not None:
            rows = supervise(model, np.array(texts, dtype=object)[members].tolist(), "text", window)
            tuned = tune_once(model, rows, config.plant, folder, config.seed, folder.scratch / "planted", "plant")
            studied, compared = tuned, reference or model
        table = pd.DataFrame({"id": sheet.names, "text": texts} | ({} if members is None else {"member": members}))
        table = table[kept].reset_index(drop=True)
        parts = (table["text"][first : first + TEXTS_A_PART].tolist() for first in range(0, len(table), TEXTS_A_PART))
        with tqdm(desc="membership", total=len(table), unit="text", delay=5, leave=False) as bar:
            found = []
            for number, own in enumerate(parts):
                found.append(folder.table(f"scores-{number}", partial(membership, studied, own, compared, prefix)))
                bar.update(len(own))
        scores = pd.concat(found, ignore_index=True)
        cut = sum(text != original for text, original in zip(texts, whole, strict=True))
        notes = sheet.notes + [f"Of {cut:,} longer texts, the first {window} tokens were scored."] * (cut > 0)
        notes += [f"{(~kept).sum()} non-members make ReCaLL's prefix, and are not scored."] * (not kept.all())
        finding = f"Scored {len(table):,} texts, in examples.parquet. With no column {config.label}, none is validated."
        report = Report(f"Membership in {config.model.name}", finding, notes=notes)
        report.tables["examples"] = pd.concat([table, scores], axis=1)
        if members is not None:
            add_validation(report, table, scores, config.seed)
        report.add({"rows": len(table)})
        return report

    return conduct(config, digests | ({"reference": reference.digest} if reference else {}), work)


def _columns(config: Config) -> tuple[str, ...]:
    return (config.data.column,) if config.data.column else TEXT_COLUMNS


def _table(config: Config) -> tuple[Sheet, np.ndarray | None]:
    if config.data.path is None:
        texts = keyed(config.seed, "members").permutation(lists.openings())[: config.bundled]
        note = "With no data.path=, a copy of the model was trained on a random half of some bundled texts."
        return Sheet.of([{_columns(config)[0].casefold(): str(text)} for text in texts], note), np.arange(
            len(texts)
        ) % 2 == 0
    sheet = Sheet.read(config.data, _columns(config))
    sheet.require(next(filter(sheet.has, _columns(config)), _columns(config)[0]), "data.column")
    sheet = sheet.where([bool(text) for text in sheet.texts(*_columns(config))], "no text")
    if config.label == Config.label and not sheet.has(config.label):
        return sheet, None
    sheet.require(config.label, "label")
    sheet = sheet.where(sheet.filled(config.label), f"no {config.label}")
    labels = [label.casefold().removesuffix(".0") for label in sheet.labels(config.label)]
    for label, row in zip(labels, sheet.rows, strict=True):
        if label not in MEMBER:
            raise NLAError(f"{row.place}: {config.label} is {label!r:.40}. Write 1 for a member and 0 for any other.")
    return sheet, np.array([MEMBER[label] for label in labels])
