"""A batch of prompts, read once and then continued a token at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, StaticCache, StaticLayer

from nla.models.graph import Graph
from nla.models.hooks import head_on, only_recorded
from nla.models.model import Model
from nla.models.tokens import batches, pad

Logits = Float[Tensor, "row vocabulary"]
Prompts = Sequence[Sequence[int]]
Ids = Int[Tensor, "row token"]

# Capturing a step costs about as much as running it three times.
FEWEST_REPLAYS = 8


class Steps:
    """The model's own forward pass, on a cache that grows. `logits` are those after the latest token."""

    def __init__(self, model: Model, prompts: Prompts, length: int, whole: bool) -> None:
        ids, self._mask = pad(prompts, model.device, left=True)
        self.model, self._cache = model, DynamicCache(config=model.module.config)
        whole = whole or model.tunes_a_prompt or any(type(own) is not DynamicLayer for own in self._cache.layers)
        self._cache.layers = [_RoomyLayer(length) if type(own) is DynamicLayer else own for own in self._cache.layers]
        if whole or len(parts := list(batches(list(map(len, prompts)), model.device))) == 1:
            self.logits = _last_logits(model, ids, self._mask, _positions(self._mask), self._cache)
        else:
            self.logits = self._read_apart(ids, parts)

    def keep(self, rows: Int[Tensor, " row"]) -> None:
        """Go on with these rows. Before the first step, a row may be named more than once."""
        self._cache.reorder_cache(rows)
        self._mask, self.logits = self._mask[rows], self.logits[rows]

    def advance(self, tokens: Int[Tensor, " row"]) -> None:
        mask = self._mask = functional.pad(self._mask, (0, 1), value=1)
        self.logits = _last_logits(self.model, tokens[:, None], mask, _positions(mask)[:, -1:], self._cache)

    def _read_apart(self, ids: Ids, parts: list[list[int]]) -> Logits:
        """Prompts of like length together, which spares their padding, and then their caches joined."""
        caches, logits = [DynamicCache(config=self.model.module.config) for _ in parts], []
        for rows, cache in zip(parts, caches, strict=True):
            mask = self._mask[rows, -int(self._mask[rows[0]].sum()) :]
            logits.append(_last_logits(self.model, ids[rows, -mask.shape[1] :], mask, _positions(mask), cache))
        order = torch.tensor([row for rows in parts for row in rows]).argsort()

        def joined(states: list[Tensor]) -> Tensor:
            return torch.cat([functional.pad(own, (0, 0, ids.shape[1] - own.shape[2], 0)) for own in states])[order]

        for layer in self._cache.layers:
            held = [cache.layers.pop(0) for cache in caches]
            layer.update(joined([own.keys for own in held]), joined([own.values for own in held]))
        return torch.cat(logits)[order]


class ReplayedSteps(Steps):
    """For a GPU, where launching a step's kernels takes longer than running them: they are recorded once and replayed.

    So every tensor keeps its shape and its address, and a finished row is still computed.
    """

    _live: Int[Tensor, " row"]

    def __init__(self, model: Model, prompts: Prompts, length: int) -> None:
        ids, mask = pad(prompts, model.device, left=True)
        self.model, self._cache = model, StaticCache(model.module.config, length)
        self._mask = functional.pad(mask, (0, length - mask.shape[1]), value=1)
        self.logits = _last_logits(model, ids, self._mask, _positions(mask), self._cache)
        self._places = mask.sum(1, keepdim=True)
        self._replay: Callable[[], Logits] | None = None

    def keep(self, rows: Int[Tensor, " row"]) -> None:
        if self._replay:
            self._live, self.logits = self._live[rows], self.logits[rows]
        else:
            super().keep(rows)
            self._places = self._places[rows]

    def advance(self, tokens: Int[Tensor, " row"]) -> None:
        if not self._replay:
            self._tokens: Ids = tokens[:, None].clone()
            self._live = torch.arange(len(tokens), device=tokens.device)
            held = self.model, self._tokens, self._mask, self._places, self._cache
            self._replay = Graph(lambda: _last_logits(*held))
        self._tokens[self._live, 0] = tokens
        self.logits = self._replay()[self._live]
        self._places += 1


def begin(model: Model, prompts: Prompts, length: int, whole: bool) -> Steps:
    """Read prompts that will grow to `length`. With `whole`, a hook sees them in one pass, in their order."""
    if model.device.type == "cuda" and length - max(map(len, prompts)) > FEWEST_REPLAYS and replayable(model):
        return ReplayedSteps(model, prompts, length)
    return Steps(model, prompts, length, whole)


def replayable(model: Model) -> bool:
    """A replay runs no Python, which a sliding window, a tuned prompt and a user's hook all need."""
    return (
        getattr(model.module, "_can_compile_fullgraph", False)
        and not model.tunes_a_prompt
        and all(type(layer) is StaticLayer for layer in StaticCache(model.module.config, 1).layers)
        and only_recorded(model)
    )


def _positions(mask: Ids) -> Ids:
    return (mask.cumsum(1) - 1).clamp_(min=0)


def _last_logits(model: Model, ids: Ids, mask: Ids, positions: Ids, cache: Cache) -> Logits:
    # Contiguous, or a bfloat16 head is expanded once for each row.
    with head_on(model, lambda states: states[:, -1:].contiguous()):
        output = model.module(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
    return output.logits[:, -1]


class _RoomyLayer(DynamicLayer):
    """A cache layer that writes into spare room, where the stock one copies all of itself at every step."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity
        self._room: list[Tensor] = []

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        held, fresh = self.get_seq_length(), (key_states, value_states)
        # Reordering rows leaves the keys outside the room.
        if not self._room or self.keys.data_ptr() != self._room[0].data_ptr():  # type: ignore[has-type]
            self._room = [new.new_empty(*new.shape[:2], self._capacity, new.shape[3]) for new in fresh]
            if held:
                self._room[0][:, :, :held], self._room[1][:, :, :held] = self.keys, self.values  # type: ignore[has-type]
        end = held + key_states.shape[2]
        for room, new in zip(self._room, fresh, strict=True):
            room[:, :, held:end] = new
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values
