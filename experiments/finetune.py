"""Fine-tune a model, and measure what it learned on held-out examples and what it lost on unrelated text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nla.data import lists
from nla.data.examples import Example, ExamplesConfig, TuningExamples
from nla.errors import require_at_least
from nla.learning.finetune import TuneConfig, require_room, tune_once
from nla.learning.priming.anchors import anchors_for
from nla.learning.supervision import Supervised, row_losses, supervise
from nla.models.loading import TUNED_FOLDER
from nla.models.model import Model, ModelConfig
from nla.probes.bootstrap import Estimate, bootstrap
from nla.report.report import Figure, Report, Series
from nla.report.study import conduct
from nla.report.training import curves
from nla.runs import ranks
from nla.runs.folder import Run, RunConfig, digest_of

HELD_OUT_SHARE = 10
FEWEST_HELD_OUT = 4
# Of a long held-out text, only the first windows are scored.
SCORED_TOKENS = 8000
DEMO_EPOCHS = 4


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: ExamplesConfig = field(default_factory=ExamplesConfig)
    tune: TuneConfig = field(default_factory=TuneConfig)
    held_out: int = 100
    """A tenth of the examples are kept from training, up to so many. With 0, all are trained on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, held_out=self.held_out)


def run(config: Config) -> Report:
    source = TuningExamples(config.data) if config.data.path else None
    examples: list[Example] = list(source or lists.beekeeping() * DEMO_EPOCHS)
    model = config.model.load()
    rows = supervise(model, examples, config.tune.loss, config.tune.window)
    # Copies of an example have one digest, and so stay on one side.
    digests = [digest_of(example) for example in examples]
    distinct = sorted({digests[row.example] for row in rows})
    size = min(config.held_out, len(distinct) // HELD_OUT_SHARE)
    apart = set(distinct[: size if size >= FEWEST_HELD_OUT else 0])
    training = [row for row in rows if digests[row.example] not in apart]
    require_room(model, training, config.tune)
    if config.tune.anchor:
        anchors_for(model, config.tune.anchor, training)
    text = digest_of(digests)

    def work(folder: Run) -> Report | None:
        steps = config.tune.total_steps(len(training))
        notes = [
            source.summary() if source else "With no data.path=, it learned bundled sentences on beekeeping.",
            f"{steps:,} steps on {len(distinct) - len(apart):,} distinct examples. "
            + (f"{len(apart):,} more were held out; held_out=0 trains on all." if apart else "None was held out."),
        ]
        folder.say(" ".join(notes))
        tuned = tune_once(model, training, config.tune, folder, config.seed, folder.folder / TUNED_FOLDER, "finetune")
        return ranks.own(lambda: judge(folder, tuned, steps, notes))

    def judge(folder: Run, tuned: Model, steps: int, notes: list[str]) -> Report:
        held_out = {(digests[row.example], *row.ids): row for row in rows if digests[row.example] in apart}
        sets = {"held_out": _first(list(held_out.values()))} if apart else {"training": _first(training)}
        sets["unrelated"] = supervise(model, lists.unrelated()[: max(8, steps)], "text", config.tune.window, end=False)
        losses = {name: _losses(model, tuned, own) for name, own in sets.items()}
        own, label = next(iter(losses.values())), "held-out examples" if apart else "its training examples"
        return Report(
            f"A fine-tune of {config.model.name}",
            f"The loss per token on {label} went from {own['base'].value:.2f} to {own['tuned'].value:.2f}, a change of "
            f"{own['change']:+.2f}. On unrelated text it changed by {losses['unrelated']['change']:+.2f}. "
            f"To read the change, run `nla diff RUN {folder.folder}`.",
            {"loss": losses, "steps": steps, "held_out": len(apart), "model": TUNED_FOLDER},
            notes=notes,
            figures=[_figure(losses), *curves(folder.metrics(), {("finetune", "loss"): ("Training", "loss")})],
            tables={
                "examples": pd.DataFrame(
                    {"id": map(str, range(len(digests))), "held_out": [d in apart for d in digests]}
                )
            },
        )

    return conduct(config, {"model": model.digest, "text": text}, work)


def _first(rows: Sequence[Supervised]) -> list[Supervised]:
    """Up to SCORED_TOKENS: every example's first window before any's second."""
    turns = pd.Series([row.example for row in rows]).pipe(lambda examples: examples.groupby(examples).cumcount())
    ordered = [rows[row] for row in turns.argsort(kind="stable")]
    return ordered[: max(FEWEST_HELD_OUT, int((np.cumsum([len(r.ids) for r in ordered]) <= SCORED_TOKENS).sum()))]


def _losses(base: Model, tuned: Model, rows: Sequence[Supervised]) -> dict[str, Estimate]:
    before, after = row_losses(base, rows).numpy(), row_losses(tuned, rows).numpy()
    counts, groups = [sum(row.taught) for row in rows], [row.example for row in rows]
    sums = {"base": before, "tuned": after, "change": after - before}
    return {name: bootstrap([each, counts], groups, np.divide) for name, each in sums.items()}


def _figure(losses: dict[str, dict[str, Estimate]]) -> Figure:
    bars = [
        Series.of(
            model.capitalize(), {name.replace("_", " "): own[model] for name, own in losses.items()}, model == "base"
        )
        for model in ("base", "tuned")
    ]
    return Figure("Loss per token", "A rise on unrelated text is forgetting.", "bars", "", "nats", bars)
