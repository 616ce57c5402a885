"""The one trainer set-up. transformers' and TRL's trainers run the loops, and a Schedule drives them."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from huggingface_hub import constants as hub
from torch import Tensor, nn
from transformers import PrinterCallback, Trainer, TrainingArguments

from nla.errors import NLAError
from nla.learning.schedule import Schedule
from nla.models.model import Model
from nla.runs import ranks
from nla.runs.folder import Run


def adam(parameters: Iterable[Any], rate: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, rate, betas=(0.9, 0.95), weight_decay=decay, fused=True)


class Driver(Protocol):
    """The callback that runs a trainer: a Schedule, or something simpler."""

    run: Run
    seed: int
    optimizers: list[torch.optim.Optimizer]

    @property
    def remaining(self) -> int: ...


def trainer_settings(model: Model, schedule: Driver) -> dict[str, Any]:
    """Arguments for any trainer. Saving, logging and the rate are the schedule's."""
    if model.device.index and ranks.count() == 1:
        raise NLAError(f"Training uses the first visible GPU. Set CUDA_VISIBLE_DEVICES={model.device.index} instead.")
    return {
        "output_dir": str(schedule.run.scratch),
        "max_steps": schedule.remaining,
        "seed": schedule.seed,
        "use_cpu": model.device.type == "cpu",
        "bf16": model.module.dtype == torch.bfloat16,
        "activation_checkpointing": False,
        "lr_scheduler_type": "constant",
        "save_strategy": "no",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "report_to": [],
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        "remove_unused_columns": False,
        # This also keeps the gradients' buckets as they are, and so the order of their sums after a resume.
        "ddp_find_unused_parameters": True,
        "ddp_broadcast_buffers": False,
    }


def one_device(arguments: Any) -> Any:
    """Keep a trainer that sees several GPUs from using DataParallel, which hooks do not survive."""
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


@contextmanager
def unreported() -> Iterator[None]:
    """TRL reports each trainer that is made to the Hub. The variable that stops it is read only on import."""
    held, hub.HF_HUB_DISABLE_TELEMETRY = hub.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        hub.HF_HUB_DISABLE_TELEMETRY = held


def train(trainer: Any) -> None:
    trainer.remove_callback(PrinterCallback)
    # A trainer collects garbage as it starts, which walks every object of every imported library.
    gc.freeze()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "find_unused_parameters")
            trainer.train()
    finally:
        gc.unfreeze()
        # After an error the trainer tells no callback, and a bar would be drawn below the message.
        for schedule in (each for each in trainer.callback_handler.callbacks if isinstance(each, Schedule)):
            schedule.close()
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()


def minimise(model: Model, module: nn.Module, loss_at: Callable[[int], Tensor], schedule: Schedule) -> int:
    """Train `module` on `loss_at(step)`, which draws its own batch. Returns the steps reached."""
    schedule.restore()
    if schedule.remaining > 0:
        arguments = TrainingArguments(
            **trainer_settings(model, schedule), per_device_train_batch_size=1, train_sampling_strategy="sequential"
        )
        trainer = Trainer(
            _Objective(module, lambda: loss_at(schedule.step)),
            one_device(arguments),
            data_collator=lambda turns: {"turn": turns[0]},
            train_dataset=range(schedule.remaining * ranks.count()),
            optimizers=(schedule.optimizers[0], None),
            callbacks=[schedule],
        )
        train(trainer)
    return schedule.step


class _Objective(nn.Module):
    def __init__(self, module: nn.Module, loss: Callable[[], Tensor]) -> None:
        super().__init__()
        self.trained, self.loss = module, loss

    def forward(self, turn: int) -> dict[str, Tensor]:
        return {"loss": self.loss()}
