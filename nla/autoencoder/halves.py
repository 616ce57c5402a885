"""What every recipe provides: a verbalizer and a reconstructor, and the ways to train them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nla.autoencoder.config import TrainConfig
from nla.autoencoder.examples import Batch, Examples
from nla.autoencoder.geometry import Geometry, Layers, Vectors
from nla.autoencoder.lexicon import Lexicon
from nla.errors import NLAError
from nla.learning.schedule import Budget, trainable
from nla.runs.folder import Run


@dataclass(frozen=True)
class Pace:
    """How a recipe spends a run."""

    corpus: float
    verbalizer: float
    reconstructor: float
    """The share of the training time by which each stage has ended. RL has the rest."""
    tokens: int
    warm_steps: int
    reconstructor_steps: float
    """How much of each there is for one GRPO step, where steps replace the clock."""


@dataclass(frozen=True)
class Lesson:
    """What a stage of training works with."""

    run: Run
    stage: str
    budget: Budget
    config: TrainConfig
    examples: Examples
    seed: int


@dataclass(frozen=True)
class Rollouts:
    prompt_ids: list[list[int]]
    completion_ids: list[list[int]]
    texts: list[str]
    """An empty text marks a malformed rollout."""


class Autoencoder(nn.Module, ABC):
    """Both halves. Only strings pass from the first to the second."""

    pace: ClassVar[Pace]
    geometry: Geometry
    lexicon: Lexicon
    """Absent from a released checkpoint, which is not trained or evaluated here."""
    verbalizer: nn.Module
    reconstructor: nn.Module

    @abstractmethod
    def write(self, vectors: Vectors, layers: Layers, samples: int = 1, temperature: float = 0.0) -> list[str]:
        """`samples` consecutive texts for each vector."""

    @abstractmethod
    def reconstruct(self, texts: Sequence[str], layers: Layers) -> Vectors:
        """A direction for each text."""

    def search(self, vectors: Vectors, layers: Layers, width: int) -> list[str]:
        raise NLAError("Only the compact recipe has a beam search. Use best_of= instead.")

    def expectations(self, vectors: Vectors, layers: Layers) -> Tensor | None:
        """The verbalizer's logits for the word that it expects first, in a recipe that has a place for it."""
        return None

    def require_legible(self, text: str) -> None:
        """Refuse a user's edit if the reconstructor would pass over a part of it."""

    def prepare(self, examples: Examples) -> None:
        """Fit whatever has a closed form, after the geometry."""

    @abstractmethod
    def warm_verbalizer(self, lesson: Lesson) -> int:
        """Train on true descriptions, and return the steps reached."""

    @abstractmethod
    def warm_reconstructor(self, lesson: Lesson) -> int: ...

    @abstractmethod
    def roll_out(self, batch: Batch, group: int, temperature: float) -> Rollouts: ...

    @abstractmethod
    def regression(self, config: TrainConfig) -> tuple["Learn", list[torch.optim.Optimizer]]:
        """The reconstructor's update during RL, with any optimizers that it keeps."""

    @abstractmethod
    def grpo_trainer(self, **arguments: Any) -> Any:
        """A GRPOTrainer for the verbalizer, with the warm start as its reference."""

    def policy_groups(self, rate: float) -> list[dict[str, Any]]:
        """The verbalizer's parameters, as the optimizer's groups for RL."""
        return [{"params": list(trainable(self.verbalizer).values()), "lr": rate}]

    def after_rl(self) -> None:
        """Undo what the trainer added."""

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint holds: what was trained or fitted, and nothing of the target model."""
        ours = ((name, part) for name, part in self.named_modules() if type(part).__module__.startswith("nla."))
        return trainable(self) | {
            key: buffer for name, part in ours for key, buffer in part.named_buffers(name, recurse=False)
        }


Learn = Callable[[Sequence[str], Vectors, Layers], Vectors]
"""Reconstructs the texts, updates the reconstructor towards the vectors, and returns the earlier reconstructions."""
