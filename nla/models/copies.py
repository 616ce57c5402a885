"""Copies of a model that leave the original as it is."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from nla.models.model import Model

BFLOAT16_BITS = 8


def twin(model: Model) -> Model:
    """A copy that shares the weights' memory, so it can take adapters and new modules at no cost."""
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.module.parameters()}
    if hasattr(model.module, "peft_config"):
        # A second adapter cannot go on top of the first, and merging writes to the weights.
        return Model(copy.deepcopy(model.module).merge_and_unload(), model.tokenizer, model.name, model.revision)
    return Model(copy.deepcopy(model.module, shared), model.tokenizer, model.name, model.revision)


def adapted(model: Model, rank: int, depth: int | None = None) -> nn.Module:
    """Put LoRA on a twin, in place: on every linear layer but the head, or on those of the first `depth` blocks."""
    from peft import LoraConfig, get_peft_model

    linear = {part for part in model.blocks[:depth].modules() if isinstance(part, nn.Linear | Conv1D)}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[name for name, part in model.module.named_modules() if part in linear]
        if depth
        else "all-linear",
        fan_in_fan_out=any(isinstance(part, Conv1D) for part in linear),
    )
    model.module.name_or_path = model.name
    from nla.models.adapters import fuse

    return fuse(get_peft_model(model.module, config, revision=model.revision)).eval()


def precise(model: Model) -> Model:
    """The model itself if it is in float32, and otherwise a copy that is."""
    if model.module.dtype == torch.float32:
        return model
    return Model(copy.deepcopy(model.module).float(), model.tokenizer, model.name, model.revision)


def shortened(model: Model, layers: Sequence[int]) -> Model:
    """A twin with these blocks alone, between its embeddings and its final norm and head."""
    short = twin(model)
    listed = [value for name, value in vars(short.config).items() if "layer" in name and isinstance(value, list)]
    # Settings such as layer_types have an entry for each block.
    lists: list[Any] = [short.blocks, *(value for value in listed if len(value) == model.depth)]
    for items in lists:
        for layer in sorted(set(range(model.depth)) - set(layers), reverse=True):
            del items[layer]
    for layer, block in enumerate(short.blocks):
        for part in block.modules():
            if hasattr(part, "layer_idx"):
                vars(part)["layer_idx"] = layer
    short.config.num_hidden_layers = len(layers)
    return Model(short.module, model.tokenizer, model.name, model.revision)


@torch.no_grad()
def rounded(model: Model) -> Model:
    """A copy whose weights are each off by as much as storing them in bfloat16 puts them off, at random."""
    noisy, generator = twin(model), torch.Generator().manual_seed(0)
    for weight in noisy.module.parameters():
        step = torch.exp2(weight.frexp().exponent.float() - BFLOAT16_BITS) * (weight != 0)
        weight.data = weight + (step * (torch.rand(weight.shape, generator=generator).to(step) - 0.5)).to(weight)
    return noisy
