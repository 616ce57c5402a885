"""From a person's answers to a vector, from that to a virtual token, and from that to new answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from nla.data.sheet import spelled
from nla.data.wording import MISSING, Item, option_number
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.opinions.baselines import Filtering
from nla.learning.opinions.holdout import Asked, spread
from nla.learning.opinions.respondent import POSITIONS, Respondent, Tokens, word_vectors
from nla.learning.order import step_rows
from nla.learning.schedule import Budget, Schedule, assign, trainable
from nla.models.model import Model, as_model
from nla.probes.factors import Factors
from nla.runs.chance import keyed
from nla.runs.files import read_json, read_tensors, write_json, write_tensors
from nla.runs.folder import Run

FOLDER = "personas"
# More would leave a batch with few questions.
POOLED = 3
STEPS_A_QUESTION, MOST_STEPS = 60, 4000


@dataclass
class TokenConfig:
    position: str = "after"
    """Of the question: after, or before as in the paper, which takes tens of times as long."""
    answers: int = 5000
    """So many are trained on."""
    steps: int | None = None
    """By default 60 for each question, up to 4,000."""
    batch_size: int = 32
    learning_rate: float = 3e-3
    hidden: int = 768
    depth: int = 2
    """The network's hidden layers."""
    scale: float = 1.0
    """A token's size at the start, over a word's."""
    soft: float = 0.94
    """The share of rows in which the question is put to another person, to learn the factorisation's prediction."""

    def __post_init__(self) -> None:
        require_choice("tokens.position", self.position, POSITIONS)
        counts = "answers", "steps", "batch_size", "hidden", "depth"
        require_at_least(1, **{f"tokens.{name}": getattr(self, name) for name in counts})
        require_at_least(1e-9, **{"tokens.learning_rate": self.learning_rate, "tokens.scale": self.scale})
        if not 0 <= self.soft <= 1:
            raise NLAError(f"tokens.soft={self.soft} is out of range; it is a share, from 0 to 1.")


class Personas:
    def __init__(
        self, model: Model, items: Sequence[Item], factors: Factors, groups: np.ndarray, config: TokenConfig
    ) -> None:
        self.model, self.items, self.factors, self.config = model, list(items), factors, config
        self.groups = groups
        """Each opinion group's vector, the largest first."""
        widths = pairwise([groups.shape[1], *[config.hidden] * config.depth, model.width])
        layers = [layer for own in widths for layer in (nn.Linear(*own), nn.GELU())]
        self._network = nn.Sequential(*layers[:-1]).to(model.device)
        # Training starts at no word, so that being near one afterwards means something.
        self._unit = config.scale * float(word_vectors(model).std(0).mean())

    @classmethod
    def load(cls, run: str | Path, model: Model | Any | None = None) -> "Personas":
        """From a run of experiment=virtual_tokens. Give the `model` if it is loaded, or has moved."""
        folder = Path(run).expanduser() / FOLDER
        about, (tensors, _) = read_json(folder / "personas.json"), read_tensors(folder / "weights.safetensors")
        model = as_model(model) if model else Model.load(about["model"], revision=about["revision"])
        if model.fingerprint != about["fingerprint"]:
            raise NLAError(f"These tokens were trained for {about['model']}, whose weights {model.name} does not have.")
        items = [Item(**own | {name: tuple(own[name]) for name in ("options", "scale")}) for own in about["items"]]
        factors = Factors(**{name: np.array(values) for name, values in about["factors"].items()})
        # Each layer has a weight and a bias.
        config = TokenConfig(**about["tokens"] | {"depth": len(tensors) // 2 - 1})
        personas = cls(model, items, factors, np.array(about["groups"]), config)
        assign(trainable(personas._network), tensors)
        personas._network.requires_grad_(False)
        return personas

    def embed(self, answers: Mapping[str, str]) -> np.ndarray:
        """A new person's vector, from options' texts under their questions' keys."""
        if not hasattr(answers, "items"):
            raise NLAError("A person's answers are a mapping, from questions' keys to options' texts.")
        row, keys = np.full((1, len(self.items)), MISSING), [item.key for item in self.items]
        for key, answer in answers.items():
            require_choice("question", key, keys)
            item = self.items[place := keys.index(key)]
            texts = {option.casefold(): number for number, option in enumerate(item.options)}
            if (number := option_number(spelled(answer), texts)) is None:
                raise NLAError(f"{answer!r:.40} is no option of {key}; choose from {', '.join(item.options)}.")
            row[0, place] = number
        return self.factors.embed(spread(self.items, row))[0]

    def ask(
        self, person: Mapping[str, str] | np.ndarray, question: str, options: Sequence[str] = ()
    ) -> dict[str, float]:
        """Each option's probability for a person's answers or vector. With no `options`, `question` is a key."""
        options = options if isinstance(options, str) else list(map(str, options))
        if not options:
            require_choice("question", question, [item.key for item in self.items])
        elif isinstance(options, str) or not 2 <= len(set(options)) == len(options) <= len(ascii_uppercase):
            raise NLAError("Give the options as a list of from 2 to 26 texts that differ.")
        item = Item("The question", question, tuple(options)) if options else {i.key: i for i in self.items}[question]
        vector = self.embed(dict(person)) if hasattr(person, "items") else np.asarray(person)
        if vector.shape != self.groups.shape[1:]:
            raise NLAError("A person is a mapping of answers, what `embed` returns, or a row of `groups`.")
        found = Respondent(self.model, [item], self.config.position).probabilities(self.tokens(vector[None]), [0])
        return dict(zip(item.options, found[0].tolist(), strict=True))

    def tokens(self, vectors: np.ndarray) -> Tokens:
        return self._unit * self._network(torch.from_numpy(vectors).to(self.model.device, torch.float32))

    def train(self, respondent: Respondent, filtering: Filtering, asked: Asked, run: Run, seed: int) -> dict[str, Any]:
        """As a stage of `run`, in whose folder they are saved."""
        from nla.learning.trainer import adam, minimise

        config, vectors = self.config, filtering.embed(asked.seen)
        steps = config.steps or min(MOST_STEPS, STEPS_A_QUESTION * len(self.items))
        order = step_rows(list(map(respondent.length, asked.items)), steps, config.batch_size, seed, POOLED)
        turns, epoch = keyed(seed, "turns").random(len(asked)), math.ceil(len(asked) / config.batch_size)

        def loss_at(step: int) -> Tensor:
            # A vector that met one question alone would learn that answer's letter by heart.
            rows, generator = np.array(order[step]), keyed(seed, "others", step)
            # The answers take turns to be learned as they were given, so none comes twice before all have come.
            other = (turns[rows] + step // epoch * (1 - config.soft)) % 1 < config.soft
            own, items = (
                vectors[np.where(other, generator.integers(len(asked), size=len(rows)), rows)],
                asked.items[rows],
            )
            targets = filtering.read(own, items)
            targets[~other] = np.eye(targets.shape[1])[asked.truth[rows[~other]]]
            logits = respondent.logits(self.tokens(own), items.tolist())
            return cross_entropy(logits, torch.from_numpy(targets).to(logits))

        parameters = trainable(self._network)
        optimizer = adam(parameters.values(), config.learning_rate)
        schedule = Schedule(run, "tokens", Budget(steps), seed, parameters, [optimizer], {"loss": "loss"})
        minimise(self.model, self._network, loss_at, schedule)
        self._save(run.folder)
        return {"steps": steps}

    def _save(self, run: Path) -> None:
        """No person's answers or vector are kept."""
        write_tensors(run / FOLDER / "weights.safetensors", trainable(self._network))
        about = {"model": self.model.name, "revision": self.model.revision, "fingerprint": self.model.fingerprint}
        factors = {name: values.tolist() for name, values in vars(self.factors).items()}
        held = {"items": list(map(asdict, self.items)), "factors": factors, "groups": self.groups.tolist()}
        write_json(run / FOLDER / "personas.json", about | {"tokens": asdict(self.config)} | held)
