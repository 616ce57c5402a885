"""Where a model keeps its blocks and their parts, found by structure and not by family."""

import operator
import re
from contextlib import suppress

from torch import nn

from nla.errors import NLAError, require_choice

SITES = ("residual", "mlp", "attention")

# The first path that a block has gives what the sublayer adds to the residual stream. Bloom and MPT add the
# residual inside the sublayer, so their last projection comes before the sublayer itself.
PATHS = {
    "mlp": ("mlp.dense_4h_to_h", "ffn.down_proj", "mlp", "feed_forward", "block_sparse_moe", "fc2"),
    "attention": ("self_attention.dense", "self_attn", "attn", "attention"),
}
# Gemma 2 and OLMo 2 normalise a sublayer's output. In Llama, the second name is the MLP's input norm.
OUTPUT_NORMS = {"mlp": "post_feedforward_layernorm", "attention": "post_attention_layernorm"}

HOOK_NAMES = {
    "hook_out": "residual",
    "hook_resid_post": "residual",
    "hook_mlp_out": "mlp",
    "mlp.hook_out": "mlp",
    "hook_attn_out": "attention",
    "attn.hook_out": "attention",
}


def find_blocks(module: nn.Module, depth: int) -> nn.ModuleList:
    lists = [child for child in module.modules() if isinstance(child, nn.ModuleList) and len(child) == depth]
    if not lists:
        raise NLAError(f"{type(module).__name__} has no list of {depth} blocks, so its layers cannot be hooked.")
    # A vision tower or a list of experts can be as long, but is smaller.
    return max(lists, key=lambda blocks: sum(parameter.numel() for parameter in blocks.parameters()))


def find_site(block: nn.Module, site: str) -> nn.Module:
    require_choice("site", site, SITES)
    if site == "residual":
        return block
    for path in (OUTPUT_NORMS[site],) if hasattr(block, OUTPUT_NORMS["mlp"]) else PATHS[site]:
        with suppress(AttributeError):
            return block.get_submodule(path)
    raise NLAError(f"A {type(block).__name__} has no {site} sublayer. Capture the residual instead.")


def parse_layer(layer: int | str) -> tuple[int, str | None]:
    """A block's index, and the site too where `layer` is a TransformerLens hook name."""
    with suppress(TypeError, ValueError):
        return int(layer) if isinstance(layer, str) else operator.index(layer), None
    match = re.fullmatch(r"blocks\.(\d+)\.(.+)", str(layer))
    if not match or match[2] not in HOOK_NAMES:
        raise NLAError(f"{layer} is not a layer. Give a block's number, or a name such as blocks.3.hook_out.")
    return int(match[1]), HOOK_NAMES[match[2]]
