"""The compact halves, joined and trained."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nla.autoencoder.compact.reconstructor import Reconstructor
from nla.autoencoder.compact.search import search
from nla.autoencoder.compact.verbalizer import Verbalizer
from nla.autoencoder.config import TrainConfig
from nla.autoencoder.description import Description
from nla.autoencoder.examples import Batch, Examples
from nla.autoencoder.geometry import Geometry, Layers, Vectors
from nla.autoencoder.halves import Autoencoder, Learn, Lesson, Pace, Rollouts
from nla.autoencoder.lexicon import Lexicon
from nla.errors import NLAError
from nla.learning.schedule import Schedule, progress_bar, trainable
from nla.runs.chance import drawn

WEIGHT_DECAY = 0.1
DIAL_SPEED = 600
PAIRS_PER_STEP = 480


class Compact(Autoencoder):
    pace = Pace(corpus=0.42, verbalizer=0.80, reconstructor=0.84, tokens=1200, warm_steps=16, reconstructor_steps=0.07)
    verbalizer: Verbalizer
    reconstructor: Reconstructor

    def __init__(self, geometry: Geometry, lexicon: Lexicon, hidden: int) -> None:
        super().__init__()
        self.geometry, self.lexicon = geometry, lexicon
        self.verbalizer = Verbalizer(geometry, lexicon, hidden)
        self.reconstructor = Reconstructor(geometry, lexicon)
        self._bank: list[Batch] = []

    def write(self, vectors: Vectors, layers: Layers, samples: int = 1, temperature: float = 0.0) -> list[str]:
        return self._texts(self.verbalizer.write(vectors, layers, samples, temperature)[0])

    def reconstruct(self, texts: Sequence[str], layers: Layers) -> Vectors:
        return self.reconstructor(texts, layers)

    def search(self, vectors: Vectors, layers: Layers, width: int) -> list[str]:
        return self._texts(search(self.verbalizer, self.reconstructor, vectors, layers, width))

    def expectations(self, vectors: Vectors, layers: Layers) -> Tensor:
        # The expectation starts afresh, so the tokens given for the slots before it do not matter.
        slot, blanks = self.lexicon.slots.expectation.start, layers.new_zeros(len(layers), len(self.lexicon.slots))
        return self.verbalizer.queries(vectors, layers, blanks)[slot] @ self.verbalizer.table(slot)[:-1].T

    def require_legible(self, text: str) -> None:
        parsed = Description.parse(text)
        if parsed == Description() or (parsed.topic and self.lexicon.topic_of(parsed.topic) is None):
            form, topics = 'Topic. Reading "words". Expects "word".', "; ".join(self.lexicon.topics)
            raise NLAError(f"{text!r} is not of the form {form!r} with a known topic. The topics are: {topics}.")

    def prepare(self, examples: Examples) -> None:
        self.verbalizer.fit(examples)
        self.reconstructor.fit_words(examples, self.geometry.layers)

    def warm_verbalizer(self, lesson: Lesson) -> int:
        from nla.learning.trainer import adam, minimise

        examples, parameters = lesson.examples, trainable(self.verbalizer)

        def loss_at(step: int) -> Tensor:
            batch = examples.draw(lesson.config.batch_size, drawn(lesson.seed, lesson.stage, step))
            labels = examples.labels[batch.rows].to(examples.device)
            return self.verbalizer.loss(batch.vectors, batch.layers, labels, examples.topics(batch.rows))

        optimizer = adam(parameters.values(), lesson.config.learning_rate, WEIGHT_DECAY)
        schedule = Schedule(
            lesson.run, lesson.stage, lesson.budget, lesson.seed, parameters, [optimizer], {"loss": "loss"}
        )
        return minimise(self.lexicon.model, self.verbalizer, loss_at, schedule)

    def warm_reconstructor(self, lesson: Lesson) -> int:
        """Learn from the verbalizer's own texts, which tells how far each part of them is to be believed."""
        run, step, began = lesson.run, 0, lesson.run.seconds
        run.rewind(lesson.stage, 0)
        with progress_bar(lesson.stage) as bar:
            done = 0.0
            while done < 1:
                batch = lesson.examples.draw(PAIRS_PER_STEP, drawn(lesson.seed, lesson.stage, step), reserved=True)
                before = self.reconstructor.learn(self.write(batch.vectors, batch.layers), batch.vectors, batch.layers)
                step += 1
                run.log(
                    lesson.stage,
                    step,
                    {"fve": float(self.geometry.explained(before, batch.vectors, batch.layers).mean())},
                )
                done = lesson.budget.progress(step, began, run.seconds)
                bar.update(done - bar.n)
        return step

    def roll_out(self, batch: Batch, group: int, temperature: float) -> Rollouts:
        self._bank[:] = [batch]
        ids, shortlists = self.verbalizer.write(batch.vectors, batch.layers, group, temperature)
        rows = torch.arange(len(batch.rows), device=ids.device).repeat_interleave(group)
        return Rollouts(torch.cat([rows[:, None], *shortlists], dim=1).tolist(), ids.tolist(), self._texts(ids))

    def regression(self, config: TrainConfig) -> tuple[Learn, list[torch.optim.Optimizer]]:
        # A group's rollouts share a target, so together they count as one pair.
        return partial(self.reconstructor.learn, weight=1 / config.rl.group), []

    def policy_groups(self, rate: float) -> list[dict[str, Any]]:
        """Thousands of rollouts can settle a few numbers, but not millions, so the dials move much faster."""
        weights = trainable(self.verbalizer)
        return [
            {"params": [weights.pop("dials")], "lr": DIAL_SPEED * rate},
            {"params": list(weights.values()), "lr": rate},
        ]

    def grpo_trainer(self, **arguments: Any) -> Any:
        from nla.autoencoder.compact.policy import ShortlistTrainer

        return ShortlistTrainer(self.verbalizer, self._bank, **arguments)

    def _texts(self, ids: Tensor) -> list[str]:
        return [str(description) for description in self.lexicon.describe(ids)]
