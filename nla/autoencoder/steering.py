"""Steering by words: the change between two decodings' reconstructions is added to one activation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nla.activations.capture import capture
from nla.autoencoder.geometry import Vectors
from nla.autoencoder.reader import NLA, main_layer
from nla.errors import NLAError, require_at_least
from nla.models.hooks import Point, hooked
from nla.models.model import Model
from nla.models.sampling import sample, writing_batches
from nla.models.tokens import encode


@dataclass(frozen=True)
class Steered:
    decoding: str
    plain: str
    steered: str
    random: str
    """The continuation under a random change of the same norm."""


def steer(reader: NLA, text: str, edited: str, layer: int | None, strength: float, new_tokens: int) -> Steered:
    require_at_least(1, new_tokens=new_tokens)
    require_at_least(0, strength=abs(strength))
    model = reader.model
    layer = main_layer(reader.layers, model.depth) if layer is None else model.layer(layer)
    reader.autoencoder.require_legible(edited)
    vector = capture(model, [text], [layer], positions=[-1]).vectors(layer)
    original = reader.describe(vector, layer)
    change = strength * changes(reader, original, [edited], vector, layer)
    if strength and not change.any():
        raise NLAError(f"The edit changes nothing that the reconstructor reads in: {original[0]}")
    pushes = torch.cat([0 * change, change, random_like(change, seed=0)])
    written = continue_with(model, encode(model.tokenizer, [text]) * 3, layer, pushes, new_tokens)
    return Steered(original[0], *model.tokenizer.batch_decode(written, skip_special_tokens=True))


def changes(reader: NLA, originals: Sequence[str], edits: Sequence[str], vectors: Vectors, layer: int) -> Vectors:
    """reconstruct(edited) - reconstruct(original), at the activation's norm; zero where the edit is not read."""
    after, before = reader.reconstruct([*edits, *originals], layer).chunk(2)
    real = (after - before).norm(dim=-1, keepdim=True) > 1e-3 * before.norm(dim=-1, keepdim=True)
    return normalize(after - before, dim=-1) * vectors.norm(dim=-1, keepdim=True) * real


def random_like(pushes: Vectors, seed: int) -> Vectors:
    noise = torch.randn(pushes.shape, generator=torch.Generator().manual_seed(seed)).to(pushes)
    return normalize(noise, dim=-1) * pushes.norm(dim=-1, keepdim=True)


def continue_with(
    model: Model, prompts: Sequence[list[int]], layer: int, pushes: Vectors, new_tokens: int
) -> list[list[int]]:
    """Greedy continuations, each with its push added at the last token of its prompt."""
    written: dict[int, list[int]] = {}
    for batch in writing_batches(model, prompts, new_tokens):
        pending = [pushes[batch]]

        def push(_point: Point, output: Tensor, pending: list[Tensor] = pending) -> Tensor | None:
            if not pending:
                return None
            return torch.cat([output[:, :-1], output[:, -1:] + pending.pop()[:, None].to(output)], dim=1)

        with hooked(model, [("residual", layer)], push):
            rows = sample(model, [prompts[row] for row in batch], new_tokens, temperature=0, share_prompts=False)
        written.update(zip(batch, rows, strict=True))
    return [written[row] for row in range(len(prompts))]
