"""Text, activations, warm start, GRPO, evaluation, report."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from nla.autoencoder import claims
from nla.autoencoder.checkpoint import Blueprint
from nla.autoencoder.config import TrainConfig
from nla.autoencoder.evaluation import VECTORS_PER_PASSAGE, Trial
from nla.autoencoder.examples import Examples, collect_passages
from nla.autoencoder.grid import Grid
from nla.autoencoder.reader import main_layer
from nla.autoencoder.sources import FEWEST_DOCUMENTS, split
from nla.autoencoder.topics import Topics, topic_lines
from nla.autoencoder.training import Training
from nla.data import lists
from nla.data.texts import DataConfig
from nla.errors import require_at_least
from nla.models.model import ModelConfig
from nla.report import autoencoder as sections
from nla.report.report import Report
from nla.report.study import conduct
from nla.report.training import curves
from nla.runs import ranks
from nla.runs.folder import Run, RunConfig

# Room in a reference decoding for its tags and fixed words, in a tokenizer that spells them out.
FRAME_TOKENS = 32
GRID_CELLS_PER_VECTOR = 1.7
GRID_SAMPLES = 4


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    layers: list[Any] | None = None
    """Block numbers or ranges. By default all; for the reference recipe, the one at two thirds of the depth."""
    topics: list[str] = field(default_factory=list)
    """More topics for decodings to name: words, or .txt files of lines "Name: what it covers"."""
    held_out: int | None = None
    """Vectors to evaluate on. By default 1,000, and fewer in a short run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(16, held_out=self.held_out)


def run(config: Config) -> Report:
    training = set_up(config)
    inputs = {"model": training.model.fingerprint, "text": training.split.digest, "topic list": training.topics.digest}
    inputs |= ranks.as_input()
    training.require_room(config.folder(inputs), _passages(config) * config.train.window)
    return conduct(config, inputs, lambda folder: _train(config, training, folder))


def set_up(config: Config) -> Training:
    model, train = config.model.load(), config.train
    layers = model.layers(config.layers)
    if config.layers is None and train.recipe == "reference":
        layers = [main_layer(layers, model.depth)]
    if train.teacher.model:
        train.teacher.require_answer(config.model.device)
    lines = topic_lines(config.topics)
    blueprint = Blueprint(
        model=model.name,
        revision=model.revision,
        fingerprint=model.fingerprint,
        recipe=train.recipe,
        layers=layers,
        topics=lines,
        max_tokens=FRAME_TOKENS
        + (train.teacher.max_tokens if train.teacher.model else train.quoted + 4 * train.expected),
        **{name: getattr(train, name) for name in ("embedder", "window", "quoted", "expected", "hidden", "rank")},
    )
    sources = split(model, config.data, train.window, config.seed, _passages(config))
    return Training(model, blueprint, train, sources, Topics(lines, train.embedder, model.device), config.seed)


def _vectors(config: Config) -> int:
    effort = 10 * config.train.steps if config.train.steps else 60 * config.train.minutes
    # The reference recipe decodes several times more slowly.
    return config.held_out or int(min(1000, max(48, effort / (1 if config.train.recipe == "compact" else 3))))


def _passages(config: Config) -> int:
    return max(FEWEST_DOCUMENTS, math.ceil(_vectors(config) / VECTORS_PER_PASSAGE / 2))


def _train(config: Config, training: Training, folder: Run) -> Report | None:
    length = f"train.steps={config.train.steps}" if config.train.steps else f"about {config.train.minutes:g} minutes"
    folder.say(f"{'Resuming' if folder.stage_seconds() else 'Training'} in {folder.folder}, for {length}.")
    folder.say(training.split.summary)
    held_out = collect_passages(
        training.split.held_out,
        training.lexicon,
        training.topics,
        folder.scratch / "held_out_text",
        training.blueprint.layers,
        _passages(config),
    )
    reading = folder.stage("held_out_text", dict)["seconds"]
    examples = training.gather(folder)
    steps = training.warm_start(folder, examples)
    judge = ranks.own(lambda: _Judge(config, training, held_out, examples))
    # What is left to do costs about as much, vector for vector, as the two stages just timed.
    still_to_do = folder.stage("warm_evaluation", dict)["seconds"] * (judge.load if judge else 0) + 3 * reading
    steps["rl"] = training.reinforce(folder, examples, still_to_do)
    ranks.own(lambda: training.save(folder, examples))
    folder.say("Evaluating on held-out text.")
    return ranks.own(lambda: judge.report(folder, steps) if judge else None)


class _Judge:
    """Tries the warm start at once, and the final weights when it reports."""

    def __init__(self, config: Config, training: Training, held_out: Examples, examples: Examples) -> None:
        self.config, self.training, self.tokens = config, training, examples.tokens
        layers, count = training.blueprint.layers, _vectors(config)
        main = main_layer(layers, training.model.depth)
        self.trial = Trial(training.reader, held_out, examples, main, count, config.seed)
        self.warm = self.trial.attempt(training.reader)
        self.per_layer, self.grid = max(16, count // 8), _example_grid(training, GRID_CELLS_PER_VECTOR * count)
        self.load = 1 + (self.per_layer * (len(layers) - 1) + 2 * self.grid.cells) / count
        """The work of the report, over that of the first trial."""

    def report(self, folder: Run, steps: dict[str, int]) -> Report:
        config, trial, final = self.config, self.trial, self.trial.attempt(self.training.reader)
        results = trial.scores(self.warm, final) | {
            "claims": claims.claims(trial, final.texts),
            "wording": claims.wording(trial, final.texts),
            "layer": trial.layer,
            "vectors": len(trial),
            "documents": len(trial.documents.unique()),
            "steps": steps,
            "tokens": self.tokens,
        }
        tables = {
            "layers": trial.by_layer(final, self.per_layer),
            "decodings": trial.table(final),
            "grid": self.grid.decode(samples=GRID_SAMPLES),
        }
        folder.stage("evaluation", dict)
        results |= {"seconds": folder.seconds, "stage_seconds": folder.stage_seconds()}
        notes = [
            self.training.split.summary,
            f"Trained on {self.tokens:,} tokens in passages of up to {config.train.window}, for "
            f"{steps['verbalizer']:,} warm-start steps and {steps['rl']:,} GRPO steps. "
            f"The run took {folder.seconds / 60:.1f} minutes.",
        ]
        report = sections.summarise(f"An NLA for {config.model.name}", results, tables, notes, asdict(config))
        report.figures += curves(folder.metrics(), sections.CURVES)
        report.documents = self.grid.documents()
        return report


def _example_grid(training: Training, cells: float) -> Grid:
    """As many of the bundled examples as fit, and the first in any case."""
    texts = lists.examples()
    grids = [Grid.make(training.reader, texts[:n], training.blueprint.layers) for n in range(len(texts), 0, -1)]
    return next((grid for grid in grids if grid.cells <= cells), grids[-1].thinned(cells, positions=False))
