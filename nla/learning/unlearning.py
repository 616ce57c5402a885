"""The two auxiliaries of divergence decoding, trained from dated text; and the steered model as one set of weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nla.data.forecasts import Forecast
from nla.errors import NLAError, require_at_least
from nla.learning.distillation import Matching, mixed
from nla.learning.finetune import TuneConfig, tune_once
from nla.learning.forecasting import answered
from nla.learning.supervision import Supervised, supervise
from nla.models.copies import twin
from nla.models.divergence import Divergence
from nla.models.model import Model
from nla.runs.folder import Run

NGRAM = "ngram"
GENERAL_SHARE = 0.06


@dataclass
class AuxiliaryConfig:
    name: str = NGRAM
    """`ngram`; or a model that is smaller than the one that is steered, with any tokenizer."""
    order: int = 64
    """Of the n-grams. To tell one question from another, they must reach back over it."""
    retain: TuneConfig = field(default_factory=lambda: TuneConfig("full", batch_size=16))
    forget: TuneConfig = field(default_factory=lambda: TuneConfig("full", epochs=14, batch_size=32, learning_rate=2e-4))
    anchor: float = 0.5
    """For each row that `forget` learns, so many others on which it is held to `retain`'s predictions."""

    def __post_init__(self) -> None:
        require_at_least(1, **{"auxiliary.order": self.order})
        require_at_least(0, **{"auxiliary.anchor": self.anchor})


@dataclass
class DistilConfig:
    shares: list[float] = field(default_factory=lambda: [0.0, 0.25, 1.0])
    """Of task text among a student's rows. The rest is general text."""
    temperature: float = 1.5
    tune: TuneConfig = field(default_factory=lambda: TuneConfig(epochs=3, batch_size=16, learning_rate=5e-4))
    """Every student takes as many steps as these epochs over the questions to forget."""

    def __post_init__(self) -> None:
        require_at_least(0.01, **{"distil.temperature": self.temperature})
        if not all(0 <= share <= 1 for share in self.shares):
            raise NLAError(f"distil.shares={self.shares} is out of range; each is from 0 to 1.")


@dataclass(frozen=True)
class Material:
    """What the auxiliaries and students learn from."""

    earlier: Sequence[Forecast]
    window: Sequence[Forecast]
    """Questions whose outcomes are kept, and those whose outcomes are to be forgotten."""
    unanswered: Sequence[Forecast]
    """Questions from after the cutoff. Their outcomes are never read."""
    general: Sequence[str]
    earlier_texts: Sequence[str] = ()
    window_texts: Sequence[str] = ()


def require_smaller(auxiliary: Model, model: Model) -> None:
    sizes = [each.module.num_parameters() for each in (auxiliary, model)]
    if sizes[0] >= sizes[1]:
        raise NLAError(
            f"The auxiliary {auxiliary.name} has {sizes[0]:,} weights, and the model that it would steer {sizes[1]:,}. "
            f"Give a smaller auxiliary.name=, or {NGRAM}."
        )


def steer(
    model: Model, small: Model | None, material: Material, config: AuxiliaryConfig, run: Run, seed: int
) -> Divergence:
    """With no `small` model, the auxiliaries are n-grams.

    `forget` goes on from `retain`, and is held to it outside the window. So the two differ where there is something
    to forget, and not by the noise that any two trained models differ by.
    """
    if small is None:
        kept, lost = (
            [*texts, *("".join(pair) for each in forecasts for pair in each.answered)]
            for forecasts, texts in (
                (material.earlier, material.earlier_texts),
                (material.window, material.window_texts),
            )
        )
        return Divergence(model, kept, kept + lost, order=config.order)
    early = answered(small, material.earlier) + _plain(small, material.earlier_texts)
    run.say("Training the auxiliaries.")
    retain = tune_once(small, early, config.retain, run, seed, run.folder / "retain", "retain")
    window = answered(small, material.window) + _plain(small, material.window_texts)
    others = answered(small, [replace(each, outcome=0) for each in material.unanswered]) + early
    steps = config.forget.total_steps(round(len(window) * (1 + config.anchor)))
    anchors = config.anchor / (1 + config.anchor)
    parts = [
        (window, 1 - anchors),
        (others, anchors * (1 - GENERAL_SHARE)),
        (_plain(small, material.general), anchors * GENERAL_SHARE),
    ]
    rows, settings = mixed(parts, steps * config.forget.batch_size, seed), replace(config.forget, steps=steps)
    forget = tune_once(
        retain, rows, settings, run, seed, run.folder / "forget", "forget", Matching(retain, 1.0, window)
    )
    return Divergence(model, retain, forget)


def distil(
    teacher: Matching, model: Model, material: Material, share: float, config: DistilConfig, run: Run, seed: int
) -> Model:
    """A student with the adapter merged. Its task text is the window's questions; no outcome is shown to it."""
    task = answered(
        model, [replace(each, outcome=place) for each in material.window for place in range(len(each.options))]
    )
    steps = config.tune.total_steps(2 * len(material.window))
    rows = mixed([(task, share), (_plain(model, material.general), 1 - share)], steps * config.tune.batch_size, seed)
    stage = f"distil_{share:g}"
    run.say(f"Distilling, with {share:.0%} task text.")
    return twin(
        tune_once(model, rows, replace(config.tune, steps=steps), run, seed, run.scratch / stage, stage, teacher)
    )


def _plain(model: Model, texts: Sequence[str]) -> list[Supervised]:
    return supervise(model, texts, "text", TuneConfig.window, end=False) if texts else []
