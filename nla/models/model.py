"""A causal language model with its tokenizer."""

import hashlib
import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import find_adapter_config_file

from nla.errors import NLAError, first_line, require_choice
from nla.models.structure import find_blocks, parse_layer
from nla.runs.resources import require_memory

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
SAMPLED_WEIGHTS = 4096
TUNED_FOLDER = "model"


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
        name, source = str(_model_folder(self.name)), {"trust_remote_code": self.trust_remote_code}
        require_loadable(self.name, self.trust_remote_code)
        if base := base_of(self.name):
            return replace(self, name=_beside(name, base), revision=None).tokenizing()
        config = AutoConfig.from_pretrained(name, revision=self.revision, **source)
        return _load_tokenizer(name, source | {"revision": self.revision}), _context(config.get_text_config())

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
        folder = _model_folder(name)
        name = str(folder.resolve()) if folder.is_dir() else str(name)
        place = choose_device(device)
        options = {"dtype": choose_dtype(dtype, place), "use_safetensors": safetensors_only or None}
        try:
            module, tokenizer = _load(name, revision, trust_remote_code, place, options)
        except NLAError:
            raise
        except Exception as error:
            # The Hub, safetensors, torch and transformers each raise their own kinds.
            if not folder.exists() and folder.parent != Path() and folder.parent.is_dir():
                raise NLAError(f"Cannot load the model {name}: there is no such folder. Check the path.") from error
            raise NLAError(
                f"Cannot load the model {name}: {first_line(error)}. Give the Hub id or folder of a causal model."
            ) from error
        return cls(module.requires_grad_(False), tokenizer, name, _commit(name, revision))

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


def require_loadable(name: str, trust_remote_code: bool) -> None:
    """A quick check of a name, for a model that is loaded only late in a run."""
    try:
        if base_of(name) is None:
            AutoConfig.from_pretrained(str(_model_folder(name)), trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise NLAError(f"Cannot load the model {name}: {first_line(error)}. Give a Hub id or a folder.") from error


def base_of(name: str) -> str | None:
    """The model that an adapter goes on; None for anything else."""
    folder = _model_folder(name)
    with suppress(OSError, ValueError):
        if found := find_adapter_config_file(str(folder) if folder.is_dir() else name):
            return json.loads(Path(found).read_text(encoding="utf-8"))["base_model_name_or_path"]
    return None


def fingerprint(module: nn.Module) -> str:
    """A digest of evenly spaced weights of every tensor, the same in either dtype and under any names."""
    digests = []
    for parameter in module.parameters():
        flat = parameter.detach().flatten()
        # An odd stride does not keep to one column of a matrix.
        sample = flat[:: len(flat) // SAMPLED_WEIGHTS | 1].to("cpu", torch.bfloat16).float()
        digests.append(hashlib.sha256(sample.numpy().tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise NLAError(f"device={name} cannot be used: {first_line(error)}. Use auto or cpu.") from error


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    require_choice("dtype", name, ("auto", *DTYPES))
    if name != "auto":
        return DTYPES[name]
    # Emulated bfloat16 is several times slower than float32.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = device.type == "cpu" and any(features.get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def _context(config: Any) -> int:
    # Bloom and Mamba state no limit.
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 2**20)


def _model_folder(name: str | Path) -> Path:
    folder = Path(name).expanduser()
    return folder / TUNED_FOLDER if (folder / "run.json").exists() and (folder / TUNED_FOLDER).is_dir() else folder


def _load(
    name: str, revision: str | None, trust: bool, device: torch.device, options: dict[str, Any]
) -> tuple[Any, Any]:
    source = {"revision": revision, "trust_remote_code": trust}
    if find_adapter_config_file(name, revision=revision):
        return _load_adapter(name, revision, trust, device, options)
    config = AutoConfig.from_pretrained(name, **source)
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(config, trust_remote_code=trust).num_parameters()
    require_memory(device, size * options["dtype"].itemsize, f"Choose a smaller model than {name}, or dtype=bfloat16.")
    module, report = AutoModelForCausalLM.from_pretrained(
        name, device_map=device, output_loading_info=True, **source, **options
    )
    if report["missing_keys"]:
        raise NLAError(f"{name} has no weights for {min(report['missing_keys'])}; it is not a whole causal model.")
    return module, _load_tokenizer(name, source)


def _load_adapter(
    name: str, revision: str | None, trust: bool, device: torch.device, options: dict[str, Any]
) -> tuple[Any, Any]:
    from peft import PeftConfig, PeftModel
    from transformers.utils import has_file

    if options["use_safetensors"] and not has_file(name, "adapter_model.safetensors", revision=revision):
        raise NLAError(f"The adapter {name} is not stored as safetensors, so it is not read.")
    config = PeftConfig.from_pretrained(name, revision=revision)
    base, tokenizer = _load(_beside(name, config.base_model_name_or_path), config.revision, trust, device, options)
    base = base.merge_and_unload() if isinstance(base, PeftModel) else base
    if has_file(name, "tokenizer_config.json", revision=revision):
        tokenizer = _load_tokenizer(name, {"revision": revision, "trust_remote_code": trust})
        if len(tokenizer) > base.get_input_embeddings().num_embeddings:
            base.resize_token_embeddings(len(tokenizer))
    return PeftModel.from_pretrained(base, name, revision=revision, torch_device=str(device)), tokenizer


def _beside(adapter: str, base: str) -> str:
    """An adapter names its base by an absolute path. In a run that has moved, the base has moved with it."""
    sibling = Path(adapter).parent / Path(base).name
    in_run = Path(base).is_absolute() and (sibling.parent / "run.json").exists() and sibling != Path(adapter)
    return str(sibling) if in_run and sibling.is_dir() and not Path(base).exists() else base


def _load_tokenizer(name: str, source: dict[str, Any]) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(name, **source)
    # Where the files are absent, transformers builds a tokenizer that knows its special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise NLAError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def _commit(name: str, revision: str | None) -> str | None:
    """The commit that a Hub id stood for, so that a run still finds its weights after the branch has moved."""
    for file in () if Path(name).is_dir() else ("adapter_config.json", "config.json"):
        if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(cached).parent.name
    return revision


def _is_bridge(module: Any) -> bool:
    bridges = sys.modules.get("transformer_lens.model_bridge")
    return bridges is not None and isinstance(module, bridges.TransformerBridge)
