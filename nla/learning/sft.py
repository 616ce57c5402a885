"""TRL's SFTTrainer, on batches that are chosen beforehand and with a loss that is given."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer
from trl.models.utils import _ForwardRedirection

from nla.learning.trainer import Driver, one_device, train, trainer_settings, unreported
from nla.models.model import Model
from nla.runs import ranks


def train_on(
    base: Model,
    student: Model,
    order: Sequence[list[int]],
    batch_of: Callable[[list[int]], dict[str, Tensor]],
    loss: Callable[[Model, dict[str, Tensor]], Tensor],
    schedule: Driver,
    clip: float = 1.0,
) -> None:
    """One step for each item of `order`, which every rank is given whole.

    `base` sets the device and the precision. `clip` is the gradient's limit.
    """

    class Trainer(SFTTrainer):
        # Without Triton, TRL's own loss applies the head at every position, prompts and padding included.
        def compute_loss(self, model: Any, inputs: dict[str, Tensor], *_: Any, **__: Any) -> Tensor:
            with self.accelerator.autocast():
                if model is student.module:
                    return loss(student, inputs)
                # The ranks share their gradients only for what is computed inside their wrapper.
                return _ForwardRedirection()(model, student.module, loss, student, inputs)

        # Where nothing is clipped, the stock one reads and rewrites every gradient, only to log the norm.
        def _get_grad_norm(self, _model: Any, grad_norm: Any = None) -> Any:
            return grad_norm

    arguments = SFTConfig(
        **trainer_settings(base, schedule),
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
        max_grad_norm=clip,
        use_cache=getattr(student.config, "use_cache", True),
    )
    # The trainer gives the tokenizer a pad token, and writes the tokenizer's special ids into the configurations.
    configurations = [student.module.config, student.module.generation_config]
    held = [copy.deepcopy(vars(each)) for each in configurations]
    try:
        with unreported():
            trainer = Trainer(
                student.module,
                one_device(arguments),
                data_collator=lambda steps: batch_of(steps[0]["rows"]),
                train_dataset=Dataset.from_dict({"rows": [rows for rows in order for _ in range(ranks.count())]}),
                processing_class=copy.deepcopy(student.tokenizer),
                optimizers=(schedule.optimizers[0], None),
                callbacks=[schedule],
            )
        train(trainer)
    finally:
        for configuration, values in zip(configurations, held, strict=True):
            vars(configuration).update(values)
        for module in (student.module, getattr(student.module, "get_base_model", lambda: student.module)()):
            vars(module).pop("forward", None)
