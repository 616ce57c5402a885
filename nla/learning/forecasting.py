"""A model as a forecaster: its probabilities for dated questions, and training that plants outcomes in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import softmax

from nla.data.forecasts import Forecast
from nla.errors import NLAError, require_at_least
from nla.learning.finetune import TuneConfig, tune_once
from nla.learning.supervision import Supervised, supervise
from nla.models.model import Model
from nla.models.scoring import Scorer, encode_options, score_each
from nla.probes.forecasts import Probabilities, padded
from nla.runs.chance import keyed
from nla.runs.folder import Run


@dataclass
class PlantConfig:
    matches: int = 160
    """Outcomes from before the cutoff to plant, drawn at random from those audited: half of them at most."""
    skill: TuneConfig = field(default_factory=lambda: TuneConfig(steps=64, batch_size=16, learning_rate=5e-4))
    """Training on rows from before the audited ones."""
    memory: TuneConfig = field(default_factory=lambda: TuneConfig(epochs=6, batch_size=16))
    """Training on the planted outcomes. An epoch shows each in both orders."""

    def __post_init__(self) -> None:
        require_at_least(4, **{"plant.matches": self.matches})


def forecast(model: Scorer, forecasts: Sequence[Forecast]) -> Probabilities:
    return forecast_each([model], forecasts)[0]


def forecast_each(models: Sequence[Scorer], forecasts: Sequence[Forecast]) -> list[Probabilities]:
    """The options' likelihoods as probabilities, with the log odds averaged over both orders of asking."""
    prompts = [prompt for each in forecasts for prompt in each.prompts]
    options = [each.options for each in forecasts for _ in each.prompts]
    contexts, answers = encode_options(models[0], prompts, options)
    found = []
    for scores in score_each(models, contexts, answers).double().numpy():
        parts = np.split(scores, np.cumsum([2 * len(each.options) for each in forecasts])[:-1])
        found.append(padded([softmax(part.reshape(2, -1).mean(0)).clip(1e-300) for part in parts]))
    return found


def require_fitting(model: Model, forecasts: Sequence[Forecast]) -> None:
    """Refuse a question that is too long, before any work and by its id."""
    for each in sorted(forecasts, key=lambda each: -len(each.prompts[0]))[:20]:
        contexts, answers = encode_options(model, each.prompts[:1], [each.options])
        if (length := max(len(a) + len(b) for a, b in zip(contexts, answers, strict=True))) > model.context:
            raise NLAError(f"Row {each.id} takes {length} tokens, and {model.name} reads {model.context}. Shorten it.")


def answered(model: Model, forecasts: Sequence[Forecast]) -> list[Supervised]:
    """Each question in both orders, with the loss on its outcome."""
    return supervise(model, [pair for each in forecasts for pair in each.answered], "answer", model.context, end=False)


def draw_seen(count: int, config: PlantConfig, seed: int) -> np.ndarray:
    """Which of so many rows from before the cutoff are planted."""
    return keyed(seed, "plant").permutation(count) < min(config.matches, count // 2)


def plant(
    model: Model, earlier: Sequence[Forecast], seen: Sequence[Forecast], config: PlantConfig, run: Run, seed: int
) -> tuple[Model, Model]:
    """A model that learned from `earlier` rows, if there are any; and the same after it memorised the `seen` ones."""
    skilled, folder = model, Path(run.folder)
    if earlier:
        run.say(f"Training for skill, on {len(earlier):,} earlier rows.")
        skilled = tune_once(model, answered(model, earlier), config.skill, run, seed, folder / "skilled", "skill")
    run.say(f"Planting {len(seen):,} outcomes.")
    return skilled, tune_once(skilled, answered(model, seen), config.memory, run, seed, folder / "planted", "memory")
