"""Reading a residual as next-token logits: the logit lens and Patchscopes."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from nla.models.hooks import Point, hooked, logits_at
from nla.models.model import Model
from nla.models.tokens import batches, encode, pad

# Each shows that a token is repeated after the arrow. The vector takes the place of the last token.
IDENTITY_PROMPTS = ("cat -> cat\n1135 -> 1135\nhello -> hello\n?", "man -> man\nblue -> blue\nbear -> bear\n?")


def unembed(model: Model, residuals: Float[Tensor, "*row width"]) -> Float[Tensor, "*row vocabulary"]:
    """The logit lens. The residuals replace the last block's output in a pass over one token.

    So the model's own final norm, head and cap apply, whatever its family calls them.
    """
    flat = residuals.reshape(1, -1, model.width).to(model.device, model.module.dtype)
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with hooked(model, [("residual", model.depth - 1)], lambda *_: flat):
        logits = model.module(input_ids=token, use_cache=False).logits
    return logits.reshape(*residuals.shape[:-1], -1).float()


@torch.no_grad()
def patchscope(
    model: Model, vectors: Float[Tensor, "row width"], layers: Sequence[int]
) -> Float[Tensor, "row vocabulary"]:
    """Token-identity Patchscopes: each vector's direction, at its own layer and at the norm of what it replaces.

    Returns the next token's log-probabilities, averaged over the prompts.
    """
    total = []
    for prompt in encode(model.tokenizer, IDENTITY_PROMPTS):
        parts = batches([len(prompt)] * len(vectors), model.device)
        total.append(torch.cat([_patched(model, prompt, vectors[rows], [layers[r] for r in rows]) for rows in parts]))
    return torch.stack(total).mean(0)


def _patched(model: Model, prompt: list[int], vectors: Tensor, layers: Sequence[int]) -> Tensor:
    ids = pad([prompt] * len(vectors), model.device)[0]
    directions = torch.nn.functional.normalize(vectors, dim=-1).to(model.device)

    def patch(point: Point, output: Tensor) -> Tensor:
        rows = [row for row, layer in enumerate(layers) if layer == point[1]]
        output[rows, -1] = (directions[rows] * output[rows, -1].norm(dim=-1, keepdim=True)).to(output)
        return output

    last = torch.arange(len(prompt), device=model.device).expand_as(ids) == len(prompt) - 1
    with hooked(model, [("residual", layer) for layer in set(layers)], patch):
        return logits_at(model, ids, last).log_softmax(-1)
