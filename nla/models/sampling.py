"""The sampler. It knows only ids, reads each distinct prompt once, and drops rows as they finish."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from nla.errors import NLAError, require_at_least
from nla.models.divergence import Divergence
from nla.models.lanes import abreast, lanes_for
from nla.models.model import Model, as_model
from nla.models.steps import Logits, Prompts, begin
from nla.models.tokens import batches, encode, spell, start_id
from nla.runs.chance import seeded

Chances = Float[Tensor, "row step"]

# Each lane reads every weight at every step.
LANE_ROWS = 24


def draw(logits: Logits, temperature: float, chances: Float[Tensor, " row"] | None = None) -> Int[Tensor, " row"]:
    """One id a row from the whole distribution; the likeliest at temperature 0.

    It takes one uniform number a row, by default from torch's generator. torch.multinomial draws one for every id,
    which costs more than a small model.
    """
    if temperature == 0:
        return logits.argmax(-1)
    mass = (logits if temperature == 1 else logits.float() / temperature).softmax(-1, torch.float32).cumsum_(-1)
    chances = torch.rand(len(mass), device=mass.device) if chances is None else chances
    return torch.searchsorted(mass, (1 - chances[:, None]) * mass[:, -1:])[:, 0].clamp_(max=mass.shape[1] - 1)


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
    chances: Chances | None = None,
) -> list[list[int]]:
    """Continue one batch of prompts. A row ends with its stop token, or after `new_tokens`.

    `adjust` sees the step and the unfinished rows' logits, and returns the logits to draw from. Turn `share_prompts`
    off under a hook that treats equal prompts differently. `chances` are uniform, and by default torch's generator's.
    """
    if chances is None:
        chances = _chances(len(prompts), new_tokens, temperature).to(model.device)
    if adjust or isinstance(model, Divergence):
        return _continue(model, prompts, temperature, stop, adjust, share_prompts, chances)
    written: dict[int, list[int]] = {}

    def write(lane: Model, rows: list[int]) -> None:
        own = _continue(lane, [prompts[row] for row in rows], temperature, stop, None, share_prompts, chances[rows])
        written.update(zip(rows, own, strict=True))

    in_lanes(model, write, prompts, new_tokens)
    return [written[row] for row in range(len(prompts))]


@torch.no_grad()
def in_lanes(model: Model, write: Callable[[Model, list[int]], None], prompts: Prompts, new_tokens: int) -> None:
    """Call `write` with all the rows' numbers, or with a share for each lane. Like prompts stay together."""
    count = lanes_for(model) if len(prompts) >= 2 * LANE_ROWS else 1
    if count == 1 or len(prompts) < count * LANE_ROWS:
        return write(model, list(range(len(prompts))))
    order = np.array(sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), *prompts[row])))
    fresh = [True, *(prompts[first] != prompts[second] for first, second in pairwise(order))]
    tokens = new_tokens + np.array([len(prompts[row]) for row in order]) * fresh
    lanes = (tokens.cumsum() - 1) * count // tokens.sum()
    shares = [lanes == lane for lane in np.unique(lanes)]
    abreast(model, write, [order[share].tolist() for share in shares], [tokens[share].sum() for share in shares])


def _chances(rows: int, steps: int, temperature: float) -> Chances:
    return torch.rand(rows, steps) if temperature else torch.zeros(1).expand(rows, steps)


def _continue(
    model: Model | Divergence,
    prompts: Prompts,
    temperature: float,
    stop: Collection[int] | None,
    adjust: Callable[[int, Logits], Logits] | None,
    share_prompts: bool,
    chances: Chances,
) -> list[list[int]]:
    new_tokens = chances.shape[1]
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
        tokens = draw(adjust(step, logits) if adjust else logits, temperature, chances[live, step])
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
    model: Model | Divergence, prompts: Prompts, new_tokens: int, lanes: int = 1
) -> Iterator[list[int]]:
    """Larger than for reading, since a step reads one token of each row, and its padding costs little."""
    lengths = [len(row) + new_tokens for row in prompts]
    return batches(lengths, model.device, scale=8 * lanes, passes=4 * new_tokens * lanes)


@torch.no_grad()
def sample_all(
    model: Model | Divergence, prompts: Prompts, new_tokens: int, temperature: float
) -> Iterator[tuple[int, list[int]]]:
    """The number and the continuation of any number of prompts, as their batches end."""
    chances = _chances(len(prompts), new_tokens, temperature)
    for batch in writing_batches(model, prompts, new_tokens, lanes_for(model) if isinstance(model, Model) else 1):
        own = [prompts[row] for row in batch]
        yield from zip(
            batch, sample(model, own, new_tokens, temperature, chances=chances[batch].to(model.device)), strict=True
        )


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
    with seeded(seed):
        written = dict(sample_all(model, rows, new_tokens, temperature))
    return spell(tokenizer, [[token for token in written[row] if token not in ends] for row in range(len(rows))])
