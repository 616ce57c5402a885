"""What a fine-tune changed, in words: as a whole, by layer, by token, and by example."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from nla.activations.differences import WINDOW, endings, shared_texts
from nla.autoencoder.change import Change, dictionary_of
from nla.autoencoder.grid import Grid
from nla.autoencoder.reader import NLA
from nla.autoencoder.subjects import Subjects
from nla.autoencoder.task_vector import split_task
from nla.data import lists
from nla.data.examples import ExamplesConfig, Pair, TuningExamples
from nla.data.sheet import Sheet
from nla.errors import NLAError, require_at_least
from nla.models.lenses import unembed
from nla.models.model import ModelConfig
from nla.models.scoring import choose, score
from nla.report import change as sections
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.chance import keyed
from nla.runs.folder import Run, RunConfig, digest_of

SHOWN_TOKENS = 40


@dataclass
class Config(RunConfig):
    reader: str | None = None
    tuned: str | None = None
    model: ModelConfig = field(default_factory=ModelConfig)
    """Where the reader's model is, if it has moved."""
    data: ExamplesConfig = field(default_factory=ExamplesConfig)
    """The texts to compare on; of a prompt with an answer, the prompt. By default, bundled unrelated text."""
    options: list[str] = field(default_factory=list)
    """Columns, or words, that may follow each text. The linear head is for the first one's probability."""
    topics: list[str] = field(default_factory=list)
    """More topics to name: words, or .txt files of lines "Name: what it covers"."""
    tokens: int = 6000
    """Texts are drawn at random until they hold so many."""
    window: int = WINDOW
    """Of a longer text, the end is read."""
    cells: int = 1000
    """The size of the page's grid of layers and tokens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(2, tokens=self.tokens, window=self.window, cells=self.cells)


def run(config: Config) -> Report:
    if config.reader is None or config.tuned is None:
        raise NLAError("Name the base model's NLA and the fine-tune: nla diff RUN TUNED.")
    sheet, examples = _examples(config)
    options = sheet.options(config.options) if config.options else None
    subjects = Subjects.open(config.model, config.reader, config.tuned)
    base, tuned, reader = subjects.base, subjects.studied, subjects.reader
    assert reader is not None
    # A text is two tokens or more, so no more than this many are needed.
    order = keyed(config.seed, "texts").permutation(len(sheet))[: config.tokens // 2]
    given = [examples[row].prompt if isinstance(examples[row], Pair) else examples[row] for row in order]
    texts = shared_texts(base, tuned, given)
    passages = sorted(endings(base, texts, config.window, config.tokens), key=lambda p: order[p.document])
    rows, texts = [order[p.document] for p in passages], [texts[p.document] for p in passages]
    read = [p.ids for p in passages], options, [examples[row] for row in rows]
    topics = dictionary_of(reader, config.topics).lines
    inputs = subjects.digests | {"text": digest_of(read, topics)}

    def work(folder: Run) -> Report:
        folder.say(" ".join(sheet.notes))
        change = Change(reader, tuned, passages, config.topics)
        notes = [*sheet.notes, *subjects.notes(), _coverage(config, change, len(sheet))]
        report = sections.summarise(change, notes)
        report.tables["examples"] = pd.DataFrame({"id": np.array(sheet.names)[rows], "text": texts})
        if change.moved:
            if len(passages) > 1:
                meaning, chances = _probabilities(
                    change, texts, [examples[r] for r in rows], options and [options[r] for r in rows]
                )
                sections.add_split(report, split_task(change, chances, config.seed), meaning)
            _add_grid(report, reader, change, config.cells)
        return report

    return conduct(config, inputs, work)


def _examples(config: Config) -> tuple[Sheet, list]:
    if config.data.path is None:
        note = "With no data.path=, the models are compared on bundled text that has no subject."
        return Sheet.of([{"text": text} for text in lists.unrelated()], note), lists.unrelated()
    source = TuningExamples(config.data)
    sheet = Sheet.read(config.data, source.columns)
    examples = [source.parse(row) for row in sheet.rows]
    filled = [bool(example.prompt if isinstance(example, Pair) else example) for example in examples]
    return sheet.where(filled, "no text"), [example for example, kept in zip(examples, filled, strict=True) if kept]


def _coverage(config: Config, change: Change, available: int) -> str:
    cut, count = sum(passage.start > 0 for passage in change.passages), len(change.passages)
    note = f"Compared on {int(change.differences.counts.sum()):,} tokens of {count:,} texts"
    note += f", drawn at random from {available:,}; tokens= reads more." if count < available else "."
    return note + f" Of {cut:,} longer texts, the last {config.window} tokens were read." * (cut > 0)


def _probabilities(
    change: Change, texts: list[str], examples: list, options: list[list[str]] | None
) -> tuple[str, np.ndarray]:
    """What the tuned model predicts after each text, and what that is in words."""
    if options:
        return "the first option", np.array([each[0] for each in choose(change.tuned, texts, options)])
    if all(isinstance(example, Pair) for example in examples):
        return "the answer", score(change.tuned, texts, [pair.answer for pair in examples]).double().exp().numpy()
    with torch.no_grad():
        parts = change.differences.last[1, :, -1].split(256)
        tops = torch.cat([unembed(change.tuned, part).softmax(-1).max(-1).values for part in parts])
    return "its likeliest next token", tops.double().cpu().numpy()


def _add_grid(report: Report, reader: NLA, change: Change, cells: int) -> None:
    """The first texts, as many as fit, and the end of the first in any case."""
    shown = [replace(p, document=n, start=0, keep=p.keep[-SHOWN_TOKENS:]) for n, p in enumerate(change.passages[:8])]
    grids = [Grid(reader, [], reader.layers, shown[:count]) for count in range(len(shown), 0, -1)]
    grid = next((grid for grid in grids if grid.cells <= cells), None) or grids[-1].thinned(cells, positions=False)
    base, tuned = grid.decode(), grid.decode(change.tuned)
    changes = change.by_token(grid.passages, grid.layers)
    report.tables["grid"] = pd.concat([base, tuned[["text", "fve", "invented"]].add_prefix("tuned_"), changes], axis=1)
    report.documents = [passage.tokens for passage in grid.passages]
