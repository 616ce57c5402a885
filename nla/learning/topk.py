"""Ignore-topk: undo the largest part of what training has changed (Sun et al., arXiv 2504.09522)."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TrainerCallback

from nla.errors import NLAError, require_at_least
from nla.learning.schedule import trainable

SHARE = 0.08
FILE = "ignore_topk.safetensors"


def largest(change: Tensor, share: float) -> Tensor:
    """True for exactly that share of the entries, by magnitude. Adam leaves many equal; the first of them count."""
    sizes = change.detach().abs().flatten().float().cpu().numpy()
    count, chosen = round(share * len(sizes)), np.zeros(len(sizes), dtype=bool)
    if count:
        # Ten times quicker than torch.topk on a CPU.
        least = np.partition(sizes, -count)[-count]
        chosen = sizes > least
        chosen[np.flatnonzero(sizes == least)[: count - chosen.sum()]] = True
    return torch.from_numpy(chosen).to(change.device).view_as(change)


@torch.no_grad()
def ignore_largest(weights: Mapping[str, Tensor], starts: Mapping[str, Tensor], share: float) -> None:
    """In each tensor, the entries that have moved furthest go back to their start. The rest are not rescaled."""
    for name, weight in weights.items():
        start = starts[name].to(weight)
        weight.copy_(start.where(largest(weight.float() - start.float(), share), weight))


def require_share(name: str, share: float) -> None:
    if not 0 <= share < 1:
        raise NLAError(f"{name}={share} is out of range; it is a share, such as {SHARE} for {SHARE:.0%}.")


class IgnoreTopK(TrainerCallback):
    """For any transformers or TRL trainer: `Trainer(..., callbacks=[nla.IgnoreTopK()])`.

    After every `window` steps, or once at the end without one, it undoes the largest `share` of each trainable
    tensor's accumulated change. Gradients and the optimizer's state are left alone. It keeps one copy of the
    trainable weights in main memory, and in each checkpoint that falls inside a window.
    """

    def __init__(self, share: float = SHARE, window: int | None = None) -> None:
        require_share("share", share)
        require_at_least(1, window=window)
        self.share, self.window = share, window
        self._starts: dict[str, Tensor] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, model: nn.Module, **_: Any) -> None:
        if args.fsdp or any(hasattr(weight, "ds_id") for weight in model.parameters()) or args.deepspeed:
            raise NLAError("Ignore-topk edits whole tensors, which FSDP and DeepSpeed split up. Train with DDP.")
        self._starts = {}
        if state.global_step and not self._ends_window(state):
            if not (_checkpoint(args, state) / FILE).exists():
                raise NLAError(f"{_checkpoint(args, state)} has no {FILE}. Resume in the output_dir that saved it.")
            self._starts = _stored(_checkpoint(args, state))

    def on_step_begin(self, args: Any, state: Any, control: Any, model: nn.Module, **_: Any) -> None:
        if not self._starts:
            self._starts = {name: weight.detach().to("cpu", copy=True) for name, weight in trainable(model).items()}

    def on_step_end(self, args: Any, state: Any, control: Any, model: nn.Module, **_: Any) -> None:
        """Before the step's evaluation and checkpoint, so that the last of each has the final weights."""
        if self._ends_window(state):
            self._close(model)

    def on_save(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        from safetensors.torch import save_file

        # After a window it is empty, which tells a run that is extended to begin another.
        if args.should_save:
            save_file(
                {name: start.contiguous() for name, start in self._starts.items()}, _checkpoint(args, state) / FILE
            )

    def on_train_end(self, args: Any, state: Any, control: Any, model: nn.Module, **_: Any) -> None:
        """Training may have stopped early, or gone back to its best checkpoint."""
        if args.load_best_model_at_end and state.best_model_checkpoint:
            self._starts = _stored(Path(state.best_model_checkpoint))
        self._close(model)

    def _ends_window(self, state: Any) -> bool:
        return state.global_step >= state.max_steps or bool(self.window and state.global_step % self.window == 0)

    def _close(self, model: nn.Module) -> None:
        weights = {name: weight for name, weight in model.named_parameters() if name in self._starts}
        ignore_largest(weights, self._starts, self.share)
        self._starts = {}


def _checkpoint(args: Any, state: Any) -> Path:
    return Path(args.output_dir) / f"checkpoint-{state.global_step}"


def _stored(checkpoint: Path) -> dict[str, Tensor]:
    from safetensors.torch import load_file

    return load_file(checkpoint / FILE) if (checkpoint / FILE).exists() else {}
