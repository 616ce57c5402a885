"""A working copy of a model, which learns one short lesson after another, each from the base's exact weights."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import TrainerCallback

from nla.errors import NLAError, require_at_least
from nla.learning.priming.anchors import Anchor
from nla.learning.schedule import trainable
from nla.learning.topk import ignore_largest, largest
from nla.models.copies import twin
from nla.models.model import Model
from nla.models.packing import Packer
from nla.runs.chance import keyed
from nla.runs.folder import Run
from nla.runs.resources import require_memory

EDITS = ("ignore_topk", "keep_topk", "random_mask")


@dataclass(unsafe_hash=True)
class Lesson:
    steps: int = 12
    batch_size: int = 4
    """The sample takes one row of a batch, and ordinary text the others."""
    learning_rate: float = 5e-5
    """Adam's, constant."""
    spacing: int = 1
    """The sample is in the first batch and then in every so many."""
    clip: float = 0.0
    """The largest norm of a gradient; 0 for no limit."""

    def __post_init__(self) -> None:
        require_at_least(1, steps=self.steps, spacing=self.spacing)
        require_at_least(2, batch_size=self.batch_size)
        require_at_least(0, learning_rate=self.learning_rate, clip=self.clip)


def require_room(model: Model) -> None:
    """For the copy, its gradients, Adam's two moments and the weights that an edit sets aside."""
    require_memory(model.device, 20 * model.module.num_parameters(), "Choose a smaller model.name=.")


class Pupil:
    """Every lesson has the same `ordinary` rows in the same order, so two lessons differ by their samples alone."""

    def __init__(self, base: Model, ordinary: Sequence[list[int]], run: Run, seed: int) -> None:
        from nla.learning.trainer import adam

        self.base, self.run, self.seed = base, run, seed
        plain = twin(base).module
        self._starts = dict(plain.named_parameters())
        self.model = Model(copy.deepcopy(plain).float().requires_grad_(True), base.tokenizer, base.name)
        self._weights = trainable(self.model.module)
        # A tied head's dense gradient takes in the few rows that the embedding touches.
        embedding = self.model.module.get_input_embeddings()
        embedding.sparse = embedding.weight is self.model.module.get_output_embeddings().weight
        # Kept between lessons: zeroing the moments is far quicker than allocating them.
        self._optimizer = adam(self._weights.values(), 0.0)
        self._ordinary = [ordinary[row] for row in keyed(seed, "ordinary").permutation(len(ordinary))]
        self._packer = Packer(self.model)

    def learn(
        self,
        shown: Sequence[list[int]],
        lesson: Lesson,
        anchor: Anchor | None = None,
        after_step: Callable[[int], None] = lambda step: None,
    ) -> None:
        """Start again from the base. The rows `shown` replace the first of a batch; with none, it is the control."""
        from nla.learning.sft import train_on

        self._restore(lesson.learning_rate)

        def loss(_model: Model, batch: dict[str, Tensor]) -> Tensor:
            step, size = int(batch["step"]), lesson.batch_size
            rows = [self._ordinary[(step * size + place) % len(self._ordinary)] for place in range(size)]
            if step % lesson.spacing == 0:
                rows[: len(shown)] = shown
            read, places = [row[:-1] for row in rows], [range(len(row) - 1) for row in rows]
            held, held_places = anchor.rows(step) if anchor else ([], [])
            # Dropout would give each lesson its own noise.
            self.model.module.eval()
            logits = self._packer([*read, *held], [*places, *held_places])
            tokens = torch.tensor([token for row in rows for token in row[1:]], device=logits.device)
            total = cross_entropy(logits[: len(tokens)], tokens)
            total = total + anchor.loss(step, logits[len(tokens) :]) if anchor else total
            if not total.isfinite():
                raise NLAError(f"The loss is NaN at step {step + 1}. Lower lesson.learning_rate, in a new out=.")
            return total

        driver = _Steady(self.run, self.seed, self._optimizer, lesson.steps, after_step)
        order = [[step] for step in range(lesson.steps)]
        train_on(
            self.base, self.model, order, lambda steps: {"step": torch.tensor(steps[0])}, loss, driver, lesson.clip
        )

    @contextmanager
    def edited(self, edit: str, share: float) -> Iterator[None]:
        """The weights with a part of their change undone: the largest `share`, all but that, or a random `share`."""
        learned = {name: weight.detach().clone() for name, weight in self._weights.items()}
        generator = torch.Generator().manual_seed(self.seed)
        with torch.no_grad():
            if edit == "ignore_topk":
                ignore_largest(self._weights, self._starts, share)
            else:
                for name, weight in self._weights.items():
                    start = self._starts[name].to(weight)
                    if edit == "keep_topk":
                        kept = largest(weight - start, share)
                    else:
                        kept = torch.rand(weight.shape, generator=generator).to(weight.device) >= share
                    weight.copy_(weight.where(kept, start))
            try:
                yield
            finally:
                for name, weight in self._weights.items():
                    weight.copy_(learned[name])

    @torch.no_grad()
    def _restore(self, rate: float) -> None:
        for name, weight in self._weights.items():
            weight.copy_(self._starts[name])
        for state in self._optimizer.state.values():
            for value in state.values():
                value.zero_()
        # The trainer's scheduler goes back to the first rate that it saw.
        self._optimizer.param_groups[0] |= {"lr": rate, "initial_lr": rate}


class _Steady(TrainerCallback):
    """Drives a lesson, which is too short to need a checkpoint, at a constant rate."""

    def __init__(
        self, run: Run, seed: int, optimizer: torch.optim.Optimizer, steps: int, after_step: Callable[[int], None]
    ) -> None:
        self.run, self.seed, self.optimizers, self.remaining, self._after = run, seed, [optimizer], steps, after_step

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._after(state.global_step)
