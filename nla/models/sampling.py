"""The sampler. It knows only ids, reads each distinct prompt once, and drops rows as they finish."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from nla.errors import NLAError, require_at_least
from nla.models.divergence import Divergence
from nla.models.model import Model, as_model
from nla.models.tokens import batches, encode, pad, spell, start_id

Logits = Float[Tensor, "row vocabulary"]


def draw(logits: Logits, temperature: float) -> Int[Tensor, " row"]:
    """One id a row from the whole distribution, with the global torch generator; the likeliest at temperature 0."""
    if temperature == 0:
        return logits.argmax(-1)
    # One uniform number a row. torch.multinomial draws one for every id, which costs more than a small model.
    mass = (logits.float() / temperature).softmax(-1).cumsum_(-1)
    point = (1 - torch.rand(len(mass), 1, device=mass.device)) * mass[:, -1:]
    return torch.searchsorted(mass, point)[:, 0].clamp_(max=mass.shape[1] - 1)


def stop_ids(model: Model) -> set[int]:
    listed = model.module.generation_config.eos_token_id
    return {*(listed if isinstance(listed, list) else [listed]), model.tokenizer.eos_token_id} - {None}


@torch.no_grad()
def sample(
    model: Model | Divergence,
    prompts: Sequence[Sequence[int]],
    new_tokens: int,
    temperature: float = 1.0,
    stop: Collection[int] | None = None,
    adjust: Callable[[int, Logits], Logits] | None = None,
    share_prompts: bool = True,
) -> list[list[int]]:
    """Continue one batch of prompts. A row ends with its stop token, or after `new_tokens`.

    `adjust` sees the step and the unfinished rows' logits, and returns the logits to draw from. Turn `share_prompts`
    off under a hook that treats equal prompts differently.
    """
    steer, model = (model.follow(), model.base) if isinstance(model, Divergence) else (None, model)
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    ids, mask = pad(list(distinct) if share_prompts else prompts, model.device, left=True)
    length = ids.shape[1] + new_tokens - 1
    if length > model.context:
        raise NLAError(f"A prompt and its continuation take {length} tokens; {model.name} reads {model.context}.")
    ends = torch.tensor(sorted(stop_ids(model) if stop is None else stop), dtype=torch.long, device=model.device)
    cache = DynamicCache(config=model.module.config)
    cache.layers = [_RoomyLayer(length) if type(layer) is DynamicLayer else layer for layer in cache.layers]

    logits = _next_logits(model, ids, mask, cache)
    if len(ids) < len(prompts):
        copies = torch.tensor([distinct[tuple(prompt)] for prompt in prompts], device=model.device)
        cache.reorder_cache(copies)
        logits, mask = logits[copies], mask[copies]
    written: list[list[int]] = [[] for _ in prompts]
    live = torch.arange(len(prompts), device=model.device)
    for step in range(new_tokens):
        if steer:
            logits = steer([[*prompts[row], *written[row]] for row in live.tolist()], live.tolist(), logits)
        tokens = draw(adjust(step, logits) if adjust else logits, temperature)
        for row, token in zip(live.tolist(), tokens.tolist(), strict=True):
            written[row].append(token)
        going = (~torch.isin(tokens, ends)).nonzero()[:, 0]
        if step == new_tokens - 1 or not len(going):
            break
        if len(going) < len(live):
            cache.reorder_cache(going)
            live, tokens, mask = live[going], tokens[going], mask[going]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        logits = _next_logits(model, tokens[:, None], mask, cache)
    return written


def generate(
    model: Model | Divergence | Any,
    prompts: Sequence[str] | str,
    new_tokens: int = 32,
    temperature: float = 0.0,
    seed: int = 0,
) -> list[str]:
    """The continuation of each prompt, greedy by default, without its stop token."""
    require_at_least(1, new_tokens=new_tokens)
    require_at_least(0, temperature=temperature)
    model = model if isinstance(model, Divergence) else as_model(model)
    tokenizer, ends = model.tokenizer, stop_ids(model.base if isinstance(model, Divergence) else model)
    rows = [
        ids or [start_id(tokenizer)] for ids in encode(tokenizer, [prompts] if isinstance(prompts, str) else prompts)
    ]
    written: dict[int, list[int]] = {}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        for batch in batches([len(row) + new_tokens for row in rows], model.device, scale=8):
            written.update(
                zip(batch, sample(model, [rows[row] for row in batch], new_tokens, temperature), strict=True)
            )
    return spell(tokenizer, [[token for token in written[row] if token not in ends] for row in range(len(rows))])


def _next_logits(model: Model, ids: Tensor, mask: Tensor, cache: DynamicCache) -> Logits:
    positions = (mask.cumsum(1) - 1).clamp_(min=0)[:, -ids.shape[1] :]
    # Contiguous, or a bfloat16 head is expanded once for each row.
    with model.module.get_output_embeddings().register_forward_pre_hook(lambda _, x: (x[0][:, -1:].contiguous(),)):
        output = model.module(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
    if output.logits.sum().isnan():
        raise NLAError(f"{model.name} gives NaN logits. Check its weights, or use dtype=float32.")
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
