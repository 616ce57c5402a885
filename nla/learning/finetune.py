"""Supervised fine-tuning on TRL's SFTTrainer, of a LoRA adapter or of all the weights, always on a copy."""

import copy
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nla.data.examples import as_example
from nla.errors import NLAError, require_at_least, require_choice, require_rows
from nla.learning.order import step_rows
from nla.learning.priming.anchors import anchored_loss, anchors_for
from nla.learning.schedule import Budget, Schedule, trainable
from nla.learning.supervision import LOSSES, Supervised, collate, supervise
from nla.learning.topk import ignore_largest, require_share
from nla.models.copies import adapted, shortened, twin
from nla.models.model import Model, as_model
from nla.runs import ranks
from nla.runs.chance import seeded
from nla.runs.files import filling, require_empty
from nla.runs.folder import Run, passing_run
from nla.runs.resources import require_disk, require_memory

Loss = Callable[[Model, dict[str, Tensor]], Tensor]

RATES = {"lora": 1e-3, "full": 1e-4}
TIMED_TURNS, TIMED_STEPS = 3, 5


@dataclass
class TuneConfig:
    method: str = "lora"
    """lora, or full for all the weights."""
    loss: str = "auto"
    """text, answer, or auto: the answer where an example has one."""
    epochs: float = 1.0
    steps: int | None = None
    """Replaces epochs."""
    batch_size: int = 8
    learning_rate: float | None = None
    """By default 1e-3 for LoRA and 1e-4 for all the weights."""
    rank: int = 16
    window: int = 256
    """A longer plain text is read in consecutive windows."""
    keep_layers: list[Any] | None = None
    """Cut all other blocks before training: numbers, or ranges such as 0:18. A whole model is then saved."""
    anchor: list[str] = field(default_factory=list)
    """Words to keep from leaking into unrelated contexts, each perhaps with its theme: vermilion:colours."""
    ignore_topk: float = 0.0
    """The share of each tensor's change, the largest, that is undone at the end."""

    def __post_init__(self) -> None:
        require_choice("method", self.method, RATES)
        require_choice("loss", self.loss, LOSSES)
        require_at_least(1, steps=self.steps, batch_size=self.batch_size, rank=self.rank)
        if self.keep_layers is not None and not isinstance(self.keep_layers, Iterable):
            raise NLAError(f"keep_layers is a list. For the first {self.keep_layers}, give ['0:{self.keep_layers}'].")
        require_share("ignore_topk", self.ignore_topk)
        if isinstance(self.anchor, str):
            raise NLAError(f"anchor is a list of words. Give [{self.anchor!r}].")
        require_at_least(2, window=self.window)
        require_at_least(1e-6, epochs=self.epochs)
        require_at_least(0, learning_rate=self.learning_rate)

    def total_steps(self, rows: int) -> int:
        return self.steps or math.ceil(self.epochs * rows / self.batch_size)

    def tokens(self, rows: Sequence[Supervised]) -> int:
        """That training reads, to within a batch."""
        passes = self.total_steps(len(rows)) / math.ceil(len(rows) / self.batch_size)
        return round(passes * sum(len(row.ids) for row in rows))


def finetune(
    model: Model | Any, examples: Iterable[Any], out: str | Path | None = None, seed: int = 0, **settings: Any
) -> Model:
    """A fine-tuned copy of `model`, saved in the new folder `out` if one is given.

    An example is a string, a chat, a (prompt, answer) pair or a dataset's row. `settings` are TuneConfig's fields.
    """
    known = [each.name for each in fields(TuneConfig)]
    for name in settings:
        require_choice("setting", name, known)
    if isinstance(examples, str):
        raise NLAError("finetune takes a list of examples. For a file, use `nla run experiment=finetune data.path=`.")
    require_rows(examples)
    folder = None if out is None else Path(out).expanduser()
    if folder:
        require_empty(folder)
    model, config = as_model(model), TuneConfig(**settings)
    if folder and config.method == "full":
        require_disk(folder, 4 * model.module.num_parameters(), "Choose another out=, or train an adapter.")
    rows = supervise(model, [as_example(*each) for each in enumerate(examples)], config.loss, config.window)
    size = sum(weight.nbytes for weight in model.module.parameters())
    require_memory(model.device, size, "Use `nla run experiment=finetune`, which holds no second copy of the model.")
    with passing_run() as run:
        tuned = tune(model, rows, config, run, seed)
    if config.method != "full":
        # Training shared the base's memory, so merging the adapter or editing a weight would change both.
        for weight in tuned.module.parameters():
            weight.data = weight.data.clone()
    return save(tuned, folder) if folder else tuned


def tune(
    model: Model,
    rows: Sequence[Supervised],
    config: TuneConfig,
    run: Run,
    seed: int,
    stage: str = "finetune",
    loss: Loss | None = None,
) -> Model:
    """Train a copy as a stage of `run`, from its latest checkpoint if it has one."""
    from nla.learning.sft import train_on
    from nla.learning.trainer import adam

    require_room(model, rows, config)
    with seeded(seed):
        student = _student(model, config)
        parameters, steps = trainable(student.module), config.total_steps(len(rows))
        rate = RATES[config.method] if config.learning_rate is None else config.learning_rate
        optimizer = adam(parameters.values(), rate)
        schedule = Schedule(run, stage, Budget(steps), seed, parameters, [optimizer], {"loss": "loss"})
        starts = {name: weight.detach().clone() for name, weight in parameters.items() if config.ignore_topk}
        anchors = anchors_for(model, config.anchor, rows) if config.anchor else {}
        schedule.restore()
        if schedule.remaining > 0:
            order = step_rows([len(row.ids) for row in rows], steps, config.batch_size, seed)[schedule.step :]
            own = loss or (lambda trained, batch: anchored_loss(anchors, schedule.step, trained, batch))
            train_on(
                model,
                student,
                order,
                lambda numbers: _share([rows[number] for number in numbers]),
                lambda trained, batch: batch.pop("weight") * own(trained, batch),
                schedule,
            )
    ignore_largest({name: parameters[name] for name in starts}, starts, config.ignore_topk)
    student.module.requires_grad_(False).zero_grad()
    # An adapter would be loaded onto the uncut model.
    return twin(student) if config.keep_layers else student


def tune_once(
    model: Model,
    rows: Sequence[Supervised],
    config: TuneConfig,
    run: Run,
    seed: int,
    folder: Path,
    stage: str,
    loss: Loss | None = None,
) -> Model:
    """Tune into `folder`, unless an earlier attempt at the run did."""
    fresh = []

    def work() -> dict[str, Any]:
        tuned = tune(model, rows, config, run, seed, stage, loss)
        # An attempt may have been killed after it saved.
        ranks.own(lambda: shutil.rmtree(folder, ignore_errors=True))
        fresh.append(ranks.own(lambda: save(tuned, folder)) or tuned)
        return {}

    run.stage(stage, work)
    dtype = "float32" if config.method == "full" else str(model.module.dtype).removeprefix("torch.")
    return fresh[0] if fresh else Model.load(folder, dtype, str(model.device))


def step_seconds(model: Model, rows: Sequence[Supervised], configs: Sequence[TuneConfig]) -> list[list[float]]:
    """The times of the same few steps under each of `configs`. They take turns, since a machine's pace drifts."""
    seconds: list[list[float]] = [[] for _ in configs]
    for turn in range(TIMED_TURNS):
        for own, config in zip(seconds, configs, strict=True):
            with passing_run() as run:
                tune(
                    model,
                    rows,
                    replace(config, steps=1 + min(TIMED_STEPS, config.total_steps(len(rows)) // 3 + 1)),
                    run,
                    turn,
                    "timing",
                )
                # The first step also starts the trainer.
                own += np.diff([row["seconds"] for row in run.metrics()]).clip(0.01).tolist()
    return seconds


def save(tuned: Model, folder: Path) -> Model:
    """Write an adapter, or a whole model, with the tokenizer. Any Hugging Face tool opens it."""
    # Left to decide, PEFT asks the Hub whether the vocabulary has grown.
    options = {"save_embedding_layers": False} if hasattr(tuned.module, "peft_config") else {}
    with filling(folder) as scratch:
        tuned.module.save_pretrained(scratch, **options)
        tuned.tokenizer.save_pretrained(scratch)
        # PEFT's model card is an empty form.
        (scratch / "README.md").unlink(missing_ok=True)
    return Model(tuned.module, tuned.tokenizer, str(folder.resolve()))


def require_room(model: Model, rows: Sequence[Supervised], config: TuneConfig) -> None:
    depth = len(model.layers(config.keep_layers))
    weights = 16 * sum(weight.numel() for weight in model.module.parameters()) * (config.method == "full")
    longest = max(len(row.ids) for row in rows) * depth * model.width * 100
    logits = max(sum(row.taught) for row in rows) * model.config.vocab_size * 12
    needed = weights + math.ceil(min(config.batch_size, len(rows)) / ranks.count()) * (longest + logits)
    require_memory(model.device, needed, "Lower the batch size or the window, or train an adapter.")


def _share(rows: Sequence[Supervised]) -> dict[str, Tensor]:
    """This rank's rows of a step, with the `weight` that makes the mean of the ranks' losses the whole batch's."""
    own = rows[ranks.rank() :: ranks.count()]
    weight = ranks.count() * sum(sum(row.taught) for row in own) / sum(sum(row.taught) for row in rows)
    return collate(own or rows[:1], torch.device("cpu")) | {"weight": torch.tensor(weight)}


def _student(model: Model, config: TuneConfig) -> Model:
    own = shortened(model, model.layers(config.keep_layers)) if config.keep_layers else twin(model)
    if config.method == "full":
        # Small updates are lost in bfloat16 weights. The products still run in it.
        module = copy.deepcopy(own.module).float().requires_grad_(True)
    else:
        module = adapted(own, config.rank)
    return Model(module, model.tokenizer, f"{model.name}, fine-tuned")
