"""A causal language model with its tokenizer."""

import hashlib
import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn
from transformers import AutoConfig

from nla.errors import NLAError, first_line
from nla.models.hub import located, snapshot
from nla.models.loading import (
    base_beside,
    base_of,
    choose_device,
    choose_dtype,
    load_tokenizer,
    load_weights,
    model_folder,
    require_loadable,
)
from nla.models.structure import find_blocks, parse_layer

SAMPLED_WEIGHTS = 4096


@dataclass
class ModelConfig:
    name: str = "HuggingFaceTB/SmolLM2-135M"
    """A Hub id or a folder, of a causal language model or a PEFT adapter."""
    revision: str | None = None
    dtype: str = "auto"
    """float32, bfloat16, or auto: bfloat16 where the processor computes in it."""
    device: str = "auto"
    """A torch device, or auto: a CUDA GPU where there is one."""
    trust_remote_code: bool = False

    def exact(self) -> "ModelConfig":
        """In float32 unless a dtype is named: a fine-tune's difference can be as small as bfloat16's rounding."""
        return replace(self, dtype="float32") if self.dtype == "auto" else self

    def tokenizing(self) -> tuple[Any, int]:
        """The model's tokenizer and its context, without its weights."""
        name, source = str(model_folder(self.name)), {"trust_remote_code": self.trust_remote_code}
        require_loadable(self.name, self.trust_remote_code)
        if base := base_of(self.name):
            return replace(self, name=base_beside(name, base), revision=None).tokenizing()
        name = located(name, self.revision)
        config = AutoConfig.from_pretrained(name, revision=self.revision, **source)
        return load_tokenizer(name, source | {"revision": self.revision}), _context(config.get_text_config())

    def load(self, other: str | None = None) -> "Model":
        """This model, or another with the same precision and device."""
        return Model.load(**asdict(replace(self, name=other, revision=None) if other else self))


class Model:
    """A Hugging Face causal model, a PEFT model or a TransformerLens bridge, with its tokenizer."""

    def __init__(
        self, module: Any, tokenizer: Any = None, name: str | None = None, revision: str | None = None
    ) -> None:
        if _is_bridge(module):
            if module.compatibility_mode:
                raise NLAError("This bridge is in compatibility mode, which changes its residuals. Boot it without.")
            module, tokenizer = module.original_model, tokenizer or module.tokenizer
        if tokenizer is None:
            raise NLAError("A bare model needs its tokenizer: pass nla.Model(model, tokenizer).")
        self.module = module.eval()
        self.tokenizer = tokenizer
        self.config = module.config.get_text_config()
        self.name: str = name or module.config.name_or_path
        self.revision = revision
        self.blocks = find_blocks(module, self.config.num_hidden_layers)

    @classmethod
    def load(
        cls,
        name: str | Path,
        dtype: str = "auto",
        device: str = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
        safetensors_only: bool = False,
    ) -> "Model":
        """Load a model, or an adapter on its base, from a Hub id, a folder or a run that fine-tuned it."""
        folder = model_folder(name)
        name = str(folder.resolve()) if folder.is_dir() else str(name)
        place = choose_device(device)
        options = {"dtype": choose_dtype(dtype, place), "use_safetensors": safetensors_only or None}
        try:
            module, tokenizer = load_weights(name, revision, trust_remote_code, place, options)
        except NLAError:
            raise
        except Exception as error:
            # The Hub, safetensors, torch and transformers each raise their own kinds.
            if isinstance(error, SafetensorError):
                raise NLAError(
                    f"A .safetensors file in {name} is damaged: {first_line(error)}. Copy it again."
                ) from error
            if not folder.exists() and folder.parent != Path() and folder.parent.is_dir():
                raise NLAError(f"Cannot load the model {name}: there is no such folder. Check the path.") from error
            raise NLAError(
                f"Cannot load the model {name}: {first_line(error)}. Give the Hub id or folder of a causal model."
            ) from error
        # With the commit, a run still finds its weights after the branch has moved.
        cached = snapshot(name, revision)
        return cls(module.requires_grad_(False), tokenizer, name, cached.name if cached else revision)

    @property
    def depth(self) -> int:
        return len(self.blocks)

    @property
    def width(self) -> int:
        return self.config.hidden_size

    @property
    def device(self) -> torch.device:
        return self.module.device

    @property
    def context(self) -> int:
        """The most tokens that the model reads at once."""
        return _context(self.config)

    @property
    def tunes_a_prompt(self) -> bool:
        """Whether an adapter puts virtual tokens before every pass."""
        return any(config.is_prompt_learning for config in getattr(self.module, "peft_config", {}).values())

    @property
    def cache_bytes(self) -> int:
        """Of the keys and values of one token."""
        heads = getattr(self.config, "num_attention_heads", 1)
        size = getattr(self.config, "head_dim", None) or self.width // heads
        shared = getattr(self.config, "num_key_value_heads", None) or heads
        return 2 * self.depth * shared * size * self.module.dtype.itemsize

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.module)

    @property
    def digest(self) -> str:
        """Unlike the fingerprint, it changes with any weight, however little."""
        sums = [float(weight.detach().sum(dtype=torch.float64)) for weight in self.module.parameters()]
        return hashlib.sha256(repr([self.fingerprint, sums]).encode()).hexdigest()[:16]

    def layer(self, layer: int | str) -> int:
        """The block that an index, a negative index or a TransformerLens hook name stands for."""
        index, _ = parse_layer(layer)
        if not -self.depth <= index < self.depth:
            raise NLAError(f"There is no layer {index} in {self.name}; choose from 0 to {self.depth - 1}.")
        return index % self.depth

    def layers(self, layers: Iterable[int | str] | None) -> list[int]:
        """Distinct blocks in order. An item may be a range such as "10:30:2", or "all"; None stands for all."""
        chosen: set[int] = set()
        for item in ["all"] if layers is None else layers:
            if isinstance(item, str) and re.fullmatch(r"all|(-?\d+)?:(-?\d+)?(:[1-9]\d*)?", item):
                ends = [None] if item == "all" else [int(end) if end else None for end in item.split(":")]
                chosen.update(range(self.depth)[slice(*ends)])
            else:
                chosen.add(self.layer(item))
        if not chosen:
            raise NLAError(f"The choice of layers is empty; choose from 0 to {self.depth - 1}.")
        return sorted(chosen)


def as_model(model: Any) -> Model:
    if isinstance(model, str | Path):
        raise NLAError(f"{model} is a name, and a model is needed. Load it with nla.Model.load.")
    return model if isinstance(model, Model) else Model(model)


def fingerprint(module: nn.Module) -> str:
    """A digest of evenly spaced weights of every tensor, the same in either dtype and under any names."""
    digests = []
    for parameter in module.parameters():
        flat = parameter.detach().flatten()
        # An odd stride does not keep to one column of a matrix.
        sample = flat[:: len(flat) // SAMPLED_WEIGHTS | 1].to("cpu", torch.bfloat16).float()
        digests.append(hashlib.sha256(sample.numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def _context(config: Any) -> int:
    # Bloom and Mamba state no limit.
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 2**20)


def _is_bridge(module: Any) -> bool:
    bridges = sys.modules.get("transformer_lens.model_bridge")
    return bridges is not None and isinstance(module, bridges.TransformerBridge)
