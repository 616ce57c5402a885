"""A LoRA layer in three products, where PEFT's takes five operations and as many calls of modules."""

from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from nla.models.hooks import undisturbed


class _Fused(Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs or not (name := self._plain(x)):
            return super().forward(x, *args, **kwargs)
        base, narrow = self.base_layer(x), x.reshape(-1, x.shape[-1]) @ self.lora_A[name].weight.T
        rows, wide = base.reshape(len(narrow), -1), self.lora_B[name].weight
        return torch.addmm(rows, narrow, wide.T, alpha=self.scaling[name]).view(base.shape)

    def _plain(self, inputs: Tensor) -> str | None:
        """The one active adapter, if it is no more than two matrices that nobody watches."""
        names = self.active_adapters
        if len(names) != 1 or names[0] not in self.lora_A or self.disable_adapters or self.merged or self.lora_variant:
            return None
        first, second, dropout = self.lora_A[names[0]], self.lora_B[names[0]], self.lora_dropout[names[0]]
        bare = second.bias is None and type(dropout) is nn.Identity and all(map(undisturbed, (first, second, dropout)))
        exact = inputs.dtype == first.weight.dtype and not torch.is_autocast_enabled(inputs.device.type)
        return names[0] if bare and exact and inputs.numel() else None


def fuse(module: nn.Module) -> nn.Module:
    for part in module.modules():
        if type(part) is Linear:
            part.__class__ = _Fused
    return module
