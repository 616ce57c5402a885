"""The sampler. It knows only ids, reads each distinct prompt once, and drops rows as they finish."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from nla.errors import NLAError, require_at_least
from nla.models.divergence import Divergence
from nla.models.model import Model, as_model
from nla.models.steps import Logits, begin
from nla.models.tokens import batches, encode, spell, start_id
from nla.runs.chance import seeded


def draw(logits: Logits, temperature: float) -> Int[Tensor, " row"]:
    """One id a row from the whole distribution, with the global torch generator; the likeliest at temperature 0."""
    if temperature == 0:
        return logits.argmax(-1)
    # One uniform number a row. torch.multinomial draws one for every id, which costs more than a small model.
    mass = (logits if temperature == 1 else logits.float() / temperature).softmax(-1, torch.float32).cumsum_(-1)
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
    length = max(map(len, prompts)) + new_tokens - 1
    if length > model.context:
        raise NLAError(f"A prompt and its continuation take {length} tokens; {model.name} reads {model.context}.")
    ends = torch.tensor(sorted(stop_ids(model) if stop is None else stop), dtype=torch.long, device=model.device)
    steps = begin(model, list(distinct) if share_prompts else prompts, length, whole=not share_prompts)
    if len(steps.logits) < len(prompts):
        steps.keep(torch.tensor([distinct[tuple(prompt)] for prompt in prompts], device=model.device))
    written: list[list[int]] = [[] for _ in prompts]
    live = torch.arange(len(prompts), device=model.device)
    for step in range(new_tokens):
        if (logits := steps.logits).sum().isnan():
            raise NLAError(f"{model.name} gives NaN logits. Check its weights, or use dtype=float32.")
        if steer:
            logits = steer([[*prompts[row], *written[row]] for row in live.tolist()], live.tolist(), logits)
        tokens = draw(adjust(step, logits) if adjust else logits, temperature)
        for row, token in zip(live.tolist(), tokens.tolist(), strict=True):
            written[row].append(token)
        going = (~torch.isin(tokens, ends)).nonzero()[:, 0]
        if step == new_tokens - 1 or not len(going):
            break
        if len(going) < len(live):
            steps.keep(going)
            live, tokens = live[going], tokens[going]
        steps.advance(tokens)
    return written


def writing_batches(
    model: Model | Divergence, prompts: Sequence[Sequence[int]], new_tokens: int
) -> Iterator[list[int]]:
    """Larger than for reading, since a step reads one token of each row, and its padding costs little."""
    return batches([len(row) + new_tokens for row in prompts], model.device, scale=8, passes=4 * new_tokens)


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
    with seeded(seed):
        for batch in writing_batches(model, rows, new_tokens):
            written.update(
                zip(batch, sample(model, [rows[row] for row in batch], new_tokens, temperature), strict=True)
            )
    return spell(tokenizer, [[token for token in written[row] if token not in ends] for row in range(len(rows))])
