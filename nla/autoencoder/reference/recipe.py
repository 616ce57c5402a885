"""The reference halves, joined and trained: LoRA on two copies of the target, raw injection, a trained head."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nla.autoencoder.config import TrainConfig
from nla.autoencoder.examples import Batch, Examples
from nla.autoencoder.geometry import Geometry, Layers, Vectors
from nla.autoencoder.halves import Autoencoder, Learn, Lesson, Pace, Rollouts
from nla.autoencoder.lexicon import Lexicon
from nla.autoencoder.reference.reconstructor import Reconstructor, direction_error
from nla.autoencoder.reference.verbalizer import Verbalizer, marked_prompt
from nla.errors import NLAError
from nla.learning.schedule import Schedule, trainable
from nla.models.copies import adapted, twin
from nla.models.tokens import encode, opening_ids
from nla.models.writer import Writer
from nla.runs import ranks
from nla.runs.chance import drawn

PROMPT = "Vector\n{injection_char}\n"
MARKERS = "@~^|#"
# The head's inputs are hundreds of times larger than an adapter's.
HEAD_RATE_SHARE = 0.1
TEACHER_PROMPT = (
    "A language model has just read the text below. In one short sentence, say what the text is about, how it ends, "
    "and what is likely to come next.\n\nText: {text}"
)


class Reference(Autoencoder):
    pace = Pace(corpus=0.10, verbalizer=0.62, reconstructor=0.84, tokens=1200, warm_steps=16, reconstructor_steps=16)
    verbalizer: Verbalizer
    reconstructor: Reconstructor

    def __init__(self, geometry: Geometry, verbalizer: Verbalizer, reconstructor: Reconstructor) -> None:
        super().__init__()
        self.geometry, self.verbalizer, self.reconstructor = geometry, verbalizer, reconstructor

    @classmethod
    def untrained(cls, geometry: Geometry, lexicon: Lexicon, rank: int, max_tokens: int) -> "Reference":
        if len(geometry.layers) != 1:
            raise NLAError("The reference recipe reads one layer. Name it, as in layers=[19].")
        writer, reader = twin(lexicon.model), twin(lexicon.model)
        tokenizer = writer.tokenizer = copy.deepcopy(writer.tokenizer)
        # The released format needs a chat template, so a base model gets one that adds nothing.
        opening = "{{ bos_token }}" if opening_ids(tokenizer) else ""
        tokenizer.chat_template = tokenizer.chat_template or opening + "{{ messages[0].content }}"
        marker = next((m for m in MARKERS if marked_prompt(writer, PROMPT, m)[1] is not None), MARKERS[0])
        verbalizer = Verbalizer(writer, PROMPT, marker, scale=1.0, max_tokens=max_tokens)
        verbalizer.module = adapted(writer, rank, writer.depth)
        adapted(reader, rank, geometry.layers[0] + 1)
        untrained = cls(geometry, verbalizer, Reconstructor(reader, geometry.layers[0], "{explanation}"))
        untrained.lexicon = lexicon
        return untrained

    def write(self, vectors: Vectors, layers: Layers, samples: int = 1, temperature: float = 0.0) -> list[str]:
        return self._roll(vectors, samples, temperature).texts

    def reconstruct(self, texts: Sequence[str], layers: Layers) -> Vectors:
        return self.reconstructor(texts)

    def prepare(self, examples: Examples) -> None:
        self.verbalizer.scale.copy_(self.geometry.norms[0])

    def warm_verbalizer(self, lesson: Lesson) -> int:
        from nla.learning.trainer import adam

        optimizer = adam(trainable(self.verbalizer).values(), lesson.config.learning_rate)
        return self._warm(lesson, self.verbalizer, optimizer, self.verbalizer.loss)

    def warm_reconstructor(self, lesson: Lesson) -> int:
        def loss(vectors: Vectors, texts: Sequence[str]) -> Tensor:
            return direction_error(self.reconstructor(texts), vectors)

        return self._warm(lesson, self.reconstructor, self._reconstructor_optimizer(lesson.config.learning_rate), loss)

    def roll_out(self, batch: Batch, group: int, temperature: float) -> Rollouts:
        return self._roll(batch.vectors, group, temperature)

    def regression(self, config: TrainConfig) -> tuple[Learn, list[torch.optim.Optimizer]]:
        optimizer = self._reconstructor_optimizer(config.rl.learning_rate)

        @torch.enable_grad()
        def learn(texts: Sequence[str], vectors: Vectors, _layers: Layers) -> Vectors:
            predictions = self.reconstructor(texts)
            if sound := [row for row, text in enumerate(texts) if text]:
                direction_error(predictions[sound], vectors[sound]).backward()
            ranks.average_gradients(trainable(self.reconstructor).values())
            optimizer.step()
            optimizer.zero_grad()
            return predictions.detach()

        return learn, [optimizer]

    def grpo_trainer(self, **arguments: Any) -> Any:
        from nla.autoencoder.reference.policy import CopyTrainer

        return CopyTrainer(self.verbalizer.model, self.verbalizer.module, **arguments)

    def after_rl(self) -> None:
        policy = self.verbalizer.module
        if "ref" in policy.peft_config:
            policy.delete_adapter("ref")
        vars(policy.get_base_model()).pop("forward", None)

    def _roll(self, vectors: Vectors, samples: int, temperature: float) -> Rollouts:
        prompts = self.verbalizer.prompts(vectors, samples)
        completions = self.verbalizer.complete(prompts, temperature)
        return Rollouts(prompts, completions, self.verbalizer.explanations(completions))

    def _reconstructor_optimizer(self, rate: float) -> torch.optim.Optimizer:
        from nla.learning.trainer import adam

        adapter = list(trainable(self.reconstructor.module).values())
        return adam(
            [{"params": adapter}, {"params": [self.reconstructor.head.weight], "lr": rate * HEAD_RATE_SHARE}], rate
        )

    def _warm(
        self,
        lesson: Lesson,
        half: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Callable[[Vectors, list[str]], Tensor],
    ) -> int:
        from nla.learning.trainer import minimise

        examples, config = lesson.examples, lesson.config
        teacher = Writer(config.teacher, lesson.run.folder / "teacher" / str(ranks.rank()), str(examples.device))

        def loss_at(step: int) -> Tensor:
            # Both halves draw the same batches, so the teacher describes each text once.
            batch = examples.draw(config.batch_size, drawn(lesson.seed, "warm start", step))
            labels = (
                _taught(teacher, self.lexicon, examples, batch)
                if config.teacher.model
                else _labels(self.lexicon, examples, batch)
            )
            return loss(batch.vectors, labels)

        schedule = Schedule(
            lesson.run, lesson.stage, lesson.budget, lesson.seed, trainable(half), [optimizer], {"loss": "loss"}
        )
        return minimise(self.lexicon.model, half, loss_at, schedule)


def _labels(lexicon: Lexicon, examples: Examples, batch: Batch) -> list[str]:
    """The expected token, then the quote. A topic would cost more time than it wins."""
    described = lexicon.describe(examples.labels[batch.rows])
    return [replace(description, topic="").open_ended().strip() for description in described]


def _taught(teacher: Writer, lexicon: Lexicon, examples: Examples, batch: Batch) -> list[str]:
    tokenizer = lexicon.model.tokenizer
    texts = tokenizer.batch_decode([examples.around(row)[0] for row in batch.rows.tolist()], skip_special_tokens=True)
    answers = encode(tokenizer, teacher([TEACHER_PROMPT.format(text=text) for text in texts]), opening=False)
    # The teacher counts in its own tokens; a label must fit the verbalizer's.
    return tokenizer.batch_decode([answer[: teacher.config.max_tokens] for answer in answers])
