"""The format of the released checkpoints: two Hugging Face folders, each with nla_meta.yaml."""

import copy
from pathlib import Path
from typing import Any

import torch
import yaml
from transformers import AutoModel, AutoTokenizer
from transformers.utils import cached_file

from nla.autoencoder.geometry import Geometry
from nla.autoencoder.reference.recipe import Reference
from nla.autoencoder.reference.reconstructor import Reconstructor
from nla.autoencoder.reference.verbalizer import Verbalizer
from nla.errors import NLAError, first_line
from nla.learning.schedule import assign
from nla.models.model import Model
from nla.runs.files import filling, read_tensors, require_empty, write_tensors, write_text

META = "nla_meta.yaml"
HEAD = "value_head.safetensors"
SCHEMA_VERSION = 2
ROLES = {"av": "actor", "ar": "critic"}
MAX_TOKENS = 200


def load_released(verbalizer: str, reconstructor: str, dtype: str, device: str) -> tuple[Reference, str | None]:
    """Both halves, from folders or Hub ids, and the name of the model that they read."""
    try:
        writing, reading = _meta(verbalizer, "av"), _meta(reconstructor, "ar")
        model = Model.load(verbalizer, dtype, device, safetensors_only=True)
        limit = min(MAX_TOKENS, model.context // 2)
        marks = writing["tokens"]
        first = Verbalizer(
            model, writing["template"], marks["injection_char"], writing["extraction"]["injection_scale"], limit
        )
        recorded = [marks[f"injection_{name}_id"] for name in ("left_neighbor", "token", "right_neighbor")]
        if first.prompt[first.marker_at - 1 : first.marker_at + 2] != recorded:
            raise NLAError(
                f"In {verbalizer}, the marker and its neighbours are not the ids in {META}. Check the tokenizer."
            )
        second = _load_reconstructor(reconstructor, reading, model)
    except NLAError:
        raise
    except KeyError as error:
        raise NLAError(
            f"{META} in {verbalizer} or {reconstructor} lacks {error}. Copy the checkpoint again."
        ) from error
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        raise NLAError(f"Cannot load {verbalizer} with {reconstructor}: {first_line(error)}.") from error
    geometry = Geometry([second.layer], model.width).to(model.device)
    return Reference(geometry, first, second).eval(), writing.get("base_checkpoint")


def export_released(autoencoder: Reference, base: str, folder: Path) -> None:
    """Write `folder`/av and `folder`/ar, with the adapters merged."""
    require_empty(folder)
    first, second = autoencoder.verbalizer, autoencoder.reconstructor
    left, marker, right = first.prompt[first.marker_at - 1 : first.marker_at + 2]
    meta = {
        "kind": "nla_model",
        "schema_version": SCHEMA_VERSION,
        "base_checkpoint": base,
        "d_model": first.model.width,
        "extraction_layer_index": second.layer,
        "critic": {"extraction_layer_index": second.layer},
        "extraction": {"injection_scale": float(first.scale), "mse_scale": first.model.width**0.5},
        "tokens": {
            "injection_char": first.marker,
            "injection_token_id": marker,
            "injection_left_neighbor_id": left,
            "injection_right_neighbor_id": right,
            "critic_suffix_ids": None,
        },
        "prompt_templates": {"av": first.template, "ar": second.template},
    }
    with filling(folder) as staging:
        _write_halves(autoencoder, meta, staging)


def _write_halves(autoencoder: Reference, meta: dict[str, Any], staging: Path) -> None:
    first, second = autoencoder.verbalizer, autoencoder.reconstructor
    writer = _merged(first.model)
    writer.module.set_input_embeddings(writer.module.get_input_embeddings().embedding)
    writer.module.save_pretrained(staging / "av")

    reader = _merged(second.model)
    del reader.blocks[second.layer + 1 :]
    reader.config.num_hidden_layers = second.layer + 1
    if getattr(reader.config, "layer_types", None):
        reader.config.layer_types = reader.config.layer_types[: second.layer + 1]
    backbone = reader.module.base_model_prefix
    kept = {name: weight for name, weight in reader.module.state_dict().items() if name.startswith(f"{backbone}.")}
    reader.module.save_pretrained(staging / "ar", state_dict={n: w for n, w in kept.items() if not _is_final_norm(n)})
    write_tensors(staging / "ar" / HEAD, {"weight": second.head.weight})
    for role in ROLES:
        first.model.tokenizer.save_pretrained(staging / role)
        write_text(staging / role / META, yaml.safe_dump({**meta, "role": role}, allow_unicode=True))


def _meta(source: str, role: str) -> dict[str, Any]:
    meta = yaml.safe_load(Path(cached_file(source, META)).read_text(encoding="utf-8"))
    if meta["kind"] != "nla_model" or meta["schema_version"] != SCHEMA_VERSION:
        raise NLAError(f"{source} is not an nla_model of schema version {SCHEMA_VERSION}, the one that is read.")
    if meta["role"] not in (role, ROLES[role]):
        raise NLAError(f"{source} has the role {meta['role']}, not {role}. Give the verbalizer first.")
    templates = meta["prompt_templates"]
    return {**meta, "template": templates.get(role) or templates[ROLES[role]]}


def _load_reconstructor(source: str, meta: dict[str, Any], like: Model) -> Reconstructor:
    module, report = AutoModel.from_pretrained(
        source,
        dtype=like.module.dtype,
        device_map=like.device,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := [name for name in report["missing_keys"] if not _is_final_norm(name)]:
        raise NLAError(f"{source} has no weights for {min(missing)}. Copy the checkpoint again.")
    model = Model(module.requires_grad_(False), AutoTokenizer.from_pretrained(source, trust_remote_code=False), source)
    layer = meta.get("extraction_layer_index")
    layer = meta["critic"]["extraction_layer_index"] if layer is None else layer
    if (model.depth, model.width, meta["d_model"]) != (layer + 1, like.width, like.width):
        raise NLAError(
            f"{source} does not have the {layer + 1} blocks of width {like.width} that its verbalizer needs."
        )
    reconstructor = Reconstructor(model, layer, meta["template"])
    assign(dict(reconstructor.head.named_parameters()), read_tensors(Path(cached_file(source, HEAD)))[0])
    return reconstructor


def _is_final_norm(name: str) -> bool:
    *path, _ = name.split(".")
    return path[-1] in ("norm", "ln_f", "final_layer_norm", "final_layernorm") and not any(map(str.isdigit, path))


@torch.no_grad()
def _merged(model: Model) -> Model:
    """A copy with its LoRA layers, if it has any, folded into the weights."""
    from peft.tuners.lora import LoraLayer

    module = copy.deepcopy(model.module)
    for name, part in list(module.named_modules()):
        if isinstance(part, LoraLayer):
            part.merge()
            module.set_submodule(name, part.get_base_layer())
    vars(module).pop("peft_config", None)
    return Model(module, model.tokenizer, model.name)
