"""Supervised fine-tuning on TRL's SFTTrainer, of a LoRA adapter or of all the weights, always on a copy."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nla.data.examples import as_example
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.priming.anchors import anchored_loss, anchors_for
from nla.learning.schedule import Budget, Schedule, keyed, trainable
from nla.learning.supervision import LOSSES, Supervised, collate, supervise
from nla.learning.topk import ignore_largest, require_share
from nla.models.copies import shortened, twin
from nla.models.model import Model, as_model
from nla.runs.folder import Run, passing_run
from nla.runs.resources import require_memory

Loss = Callable[[Model, dict[str, Tensor]], Tensor]

RATES = {"lora": 1e-3, "full": 1e-4}
# Rows are sorted by length within so many batches, which saves most of the padding and keeps the order random.
SORTED_BATCHES = 16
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
    folder = None if out is None else Path(out).expanduser()
    if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise NLAError(f"{folder} is not an empty folder, and is left as it is. Choose another out=.")
    model, config = as_model(model), TuneConfig(**settings)
    rows = supervise(model, [as_example(*each) for each in enumerate(examples)], config.loss, config.window)
    with passing_run() as run:
        tuned = tune(model, rows, config, run, seed)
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
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        student = _student(model, config)
        parameters, steps = trainable(student.module), config.total_steps(len(rows))
        rate = RATES[config.method] if config.learning_rate is None else config.learning_rate
        optimizer = adam(parameters.values(), rate)
        schedule = Schedule(run, stage, Budget(steps), seed, parameters, [optimizer], {"loss": "loss"})
        starts = {name: weight.detach().clone() for name, weight in parameters.items() if config.ignore_topk}
        anchors = anchors_for(model, config.anchor, rows) if config.anchor else {}
        schedule.restore()
        if schedule.remaining > 0:
            order = _order([len(row.ids) for row in rows], steps, config.batch_size, seed)[schedule.step :]
            train_on(
                model,
                student,
                order,
                lambda numbers: collate([rows[number] for number in numbers], torch.device("cpu")),
                loss or (lambda trained, batch: anchored_loss(anchors, schedule.step, trained, batch)),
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
        fresh.append(save(tune(model, rows, config, run, seed, stage, loss), folder))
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
    tuned.module.save_pretrained(
        folder, **{"save_embedding_layers": False} if hasattr(tuned.module, "peft_config") else {}
    )
    tuned.tokenizer.save_pretrained(folder)
    # PEFT's model card is an empty form.
    (folder / "README.md").unlink(missing_ok=True)
    return Model(tuned.module, tuned.tokenizer, str(folder.resolve()))


def require_room(model: Model, rows: Sequence[Supervised], config: TuneConfig) -> None:
    depth = len(model.layers(config.keep_layers))
    weights = 16 * sum(weight.numel() for weight in model.module.parameters()) * (config.method == "full")
    longest = max(len(row.ids) for row in rows) * depth * model.width * 100
    logits = max(sum(row.taught) for row in rows) * model.config.vocab_size * 12
    needed = weights + min(config.batch_size, len(rows)) * (longest + logits)
    require_memory(model.device, needed, "Lower the batch size or the window, or train an adapter.")


def _student(model: Model, config: TuneConfig) -> Model:
    from peft import LoraConfig, get_peft_model

    module = (shortened(model, model.layers(config.keep_layers)) if config.keep_layers else twin(model)).module
    if config.method == "full":
        # Small updates are lost in bfloat16 weights. The products still run in it.
        module = copy.deepcopy(module).float().requires_grad_(True)
    else:
        transposed = any(type(part).__name__ == "Conv1D" for part in module.modules())
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=config.rank,
            lora_alpha=2 * config.rank,
            target_modules="all-linear",
            fan_in_fan_out=transposed,
        )
        module.name_or_path = model.name
        module = get_peft_model(module, lora, revision=model.revision)
    return Model(module, model.tokenizer, f"{model.name}, fine-tuned")


def _order(lengths: Sequence[int], steps: int, size: int, seed: int) -> list[list[int]]:
    """The rows of each step. Every row comes once before any comes again."""
    order: list[list[int]] = []
    while len(order) < steps:
        generator = keyed(seed, "order", len(order))
        shuffled = generator.permutation(len(lengths))[: (steps - len(order)) * size]
        for pool in np.split(shuffled, range(size * SORTED_BATCHES, len(shuffled), size * SORTED_BATCHES)):
            by_length = sorted(pool.tolist(), key=lengths.__getitem__)
            starts = generator.permutation(range(0, len(pool), size))
            order += [by_length[start : start + size] for start in starts]
    return order
