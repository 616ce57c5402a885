"""From a name to a module and its tokenizer, on a device and in a precision that suit the machine."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import find_adapter_config_file

from nla.errors import NLAError, first_line, require_choice
from nla.models.hub import located
from nla.models.products import share_out
from nla.runs.resources import require_memory

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
TUNED_FOLDER = "model"


def require_loadable(name: str, trust_remote_code: bool) -> None:
    """A quick check of a name, for a model that is loaded only late in a run."""
    try:
        if base_of(name) is None:
            AutoConfig.from_pretrained(located(str(model_folder(name))), trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise NLAError(f"Cannot load the model {name}: {first_line(error)}. Give a Hub id or a folder.") from error


def base_of(name: str) -> str | None:
    """The model that an adapter goes on; None for anything else."""
    folder = model_folder(name)
    with suppress(OSError, ValueError):
        if found := find_adapter_config_file(str(folder) if folder.is_dir() else located(name)):
            return json.loads(Path(found).read_text(encoding="utf-8"))["base_model_name_or_path"]
    return None


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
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


def model_folder(name: str | Path) -> Path:
    folder = Path(name).expanduser()
    return folder / TUNED_FOLDER if (folder / "run.json").exists() and (folder / TUNED_FOLDER).is_dir() else folder


def load_weights(
    name: str, revision: str | None, trust: bool, device: torch.device, options: dict[str, Any]
) -> tuple[Any, Any]:
    name, source = located(name, revision), {"revision": revision, "trust_remote_code": trust}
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
    share_out(module)
    return module, load_tokenizer(name, source)


def _load_adapter(
    name: str, revision: str | None, trust: bool, device: torch.device, options: dict[str, Any]
) -> tuple[Any, Any]:
    from peft import PeftConfig, PeftModel
    from transformers.utils import has_file

    if options["use_safetensors"] and not has_file(name, "adapter_model.safetensors", revision=revision):
        raise NLAError(f"The adapter {name} is not stored as safetensors, so it is not read.")
    config = PeftConfig.from_pretrained(name, revision=revision)
    base, tokenizer = load_weights(
        base_beside(name, config.base_model_name_or_path), config.revision, trust, device, options
    )
    base = base.merge_and_unload() if isinstance(base, PeftModel) else base
    if has_file(name, "tokenizer_config.json", revision=revision):
        tokenizer = load_tokenizer(name, {"revision": revision, "trust_remote_code": trust})
        if len(tokenizer) > base.get_input_embeddings().num_embeddings:
            base.resize_token_embeddings(len(tokenizer))
    return PeftModel.from_pretrained(base, name, revision=revision, torch_device=str(device)), tokenizer


def base_beside(adapter: str, base: str) -> str:
    """An adapter names its base by an absolute path. In a run that has moved, the base has moved with it."""
    sibling = Path(adapter).parent / Path(base).name
    in_run = Path(base).is_absolute() and (sibling.parent / "run.json").exists() and sibling != Path(adapter)
    return str(sibling) if in_run and sibling.is_dir() and not Path(base).exists() else base


def load_tokenizer(name: str, source: dict[str, Any]) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(name, **source)
    # Where the files are absent, transformers builds a tokenizer that knows its special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise NLAError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer
