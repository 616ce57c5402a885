"""The callback under every trainer: the budget, the learning rate, the log, and checkpoints without pickle."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm
from transformers import TrainerCallback

from nla.errors import NLAError
from nla.runs import ranks
from nla.runs.chance import drawn
from nla.runs.files import read_tensors, write_tensors
from nla.runs.folder import Run

CHECKPOINT_SECONDS = 30.0
# A checkpoint that takes longer is written less often, in proportion.
USUAL_SAVE_SECONDS = 3.0
WARM_UP = 0.03
MOST_STEPS = 10**7


@dataclass(frozen=True)
class Budget:
    """Stop after `steps`; or, without them, when the run's clock reaches `deadline` or the steps reach `most`."""

    steps: int | None = None
    deadline: float = 0.0
    most: int = MOST_STEPS

    def progress(self, step: int, began: float, now: float) -> float:
        """The share that is spent, from 0 to 1."""
        if self.steps is not None:
            return min(1.0, step / self.steps)
        return ranks.agreed(min(1.0, max(step / self.most, (now - began) / max(self.deadline - began, 1e-9))))


def progress_bar(name: str, done: float = 0.0) -> tqdm:
    layout = "{desc:<14}{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}"
    quiet = bool(ranks.rank())
    return tqdm(desc=name, total=1.0, initial=done, bar_format=layout, mininterval=1.0, smoothing=0, disable=quiet)


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


@torch.no_grad()
def assign(parameters: Mapping[str, torch.Tensor], values: dict[str, torch.Tensor]) -> None:
    for name, parameter in parameters.items():
        if name not in values or values[name].shape != parameter.shape:
            raise NLAError(f"The checkpoint does not fit its settings at {name}. Copy the run again, or retrain.")
        parameter.copy_(values[name])


class Schedule(TrainerCallback):
    """Drives one stage of a run. After a kill, `restore` brings back its latest checkpoint and `step`.

    `parameters` are all that `optimizers` update. The rate rises briefly, then falls to zero at the budget's end.
    """

    def __init__(
        self,
        run: Run,
        stage: str,
        budget: Budget,
        seed: int,
        parameters: dict[str, nn.Parameter],
        optimizers: list[torch.optim.Optimizer],
        logged: dict[str, str],
    ) -> None:
        self.run, self.stage, self.budget, self.seed = run, stage, budget, seed
        self.parameters, self.optimizers, self.logged = parameters, optimizers, logged
        self.step, self._began = 0, run.seconds
        self._rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        self._path = run.scratch / f"{stage}.safetensors"

    def restore(self) -> None:
        if saved := self.run.recall(self._path, read_tensors):
            self._load(*saved)
        self.run.rewind(self.stage, self.step)

    @property
    def remaining(self) -> int:
        """The most steps still to take."""
        return (MOST_STEPS if self.budget.steps is None else self.budget.steps) - self.step

    @property
    def progress(self) -> float:
        return self.budget.progress(self.step, self._began, self.run.seconds)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._due = time.monotonic() + CHECKPOINT_SECONDS
        self._bar = progress_bar(self.stage.replace("_", " "), self.progress)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        torch.manual_seed(drawn(self.seed, self.stage, self.step).integers(2**62))
        done = self.progress
        for group, peak in self._rates:
            group["lr"] = peak * min(0.1 + done / WARM_UP, 1 - done)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **__: Any) -> None:
        """Ends a step. The trainer logs every step, and only here are its loss and gradient known."""
        if "loss" not in logs:
            return
        self.step += 1
        if not math.isfinite(logs["loss"] + logs["grad_norm"]):
            raise NLAError(f"The {self.stage} loss is NaN at step {self.step}. Lower its learning rate, in a new out=.")
        metrics = {name: float(logs[key]) for key, name in self.logged.items() if logs.get(key) is not None}
        self.run.log(self.stage, self.step, metrics)
        done = self.progress
        self._bar.set_postfix({"step": self.step, **metrics}, refresh=False)
        self._bar.update(done - self._bar.n)
        control.should_training_stop |= done >= 1
        if ranks.agreed(time.monotonic() >= self._due):
            began = time.monotonic()
            ranks.own(self._save)
            self._due = (now := time.monotonic()) + CHECKPOINT_SECONDS * max(1, (now - began) / USUAL_SAVE_SECONDS)

    def close(self) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()

    def _save(self) -> None:
        tensors: dict[str, torch.Tensor] = dict(self.parameters)
        for number, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer/{number}/{index}/{name}": value for name, value in state.items()}
        write_tensors(self._path, tensors, {"step": self.step, "began": self._began})
        self.run.mark_progress()

    def _load(self, tensors: dict[str, torch.Tensor], notes: dict[str, Any]) -> None:
        assign(self.parameters, tensors)
        self.step, self._began = notes["step"], notes["began"]
        for key, value in tensors.items():
            if key.startswith("optimizer/"):
                _, number, index, name = key.split("/")
                optimizer = self.optimizers[int(number)]
                owner = [parameter for group in optimizer.param_groups for parameter in group["params"]][int(index)]
                optimizer.state[owner][name] = value.to(owner.device, copy=True)
