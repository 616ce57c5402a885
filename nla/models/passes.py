"""Logits at chosen positions of many rows, with what the rows share read once."""

import copy
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, takewhile

import torch
from jaxtyping import Float
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from nla.errors import NLAError
from nla.models.hooks import logits_at, recording
from nla.models.model import Model
from nla.models.tokens import batches, common_length, pad

Rows = Sequence[Sequence[int]]
Logits = Float[Tensor, "position vocabulary"]

# A pass of its own costs about as much as this many tokens.
FEWEST_SAVED = 48
LARGEST_FAMILY = 64


def attention_cache(model: Model) -> DynamicCache | None:
    """An empty cache, if it can be continued by many tokens at once. A recurrent state or a tuned prompt cannot."""
    if any(config.is_prompt_learning for config in getattr(model.module, "peft_config", {}).values()):
        return None
    cache = DynamicCache(config=model.module.config)
    plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
    return cache if plain and not getattr(model.module, "_is_stateful", False) else None


def logits_in(model: Model, rows: Rows, positions: Rows) -> Iterator[tuple[list[int], Logits]]:
    """Batches of row numbers, each with the logits at its rows' `positions`, which ascend."""
    if (longest := max(map(len, rows), default=0)) > model.context:
        raise NLAError(f"A text has {longest} tokens and {model.name} reads {model.context}. Shorten it.")
    families = _families(rows, positions) if attention_cache(model) is not None else []
    if sum(shared * (len(members) - 1) for shared, members in families) < FEWEST_SAVED:
        families = []
    related = {row for _, members in families for row in members}
    alone = [row for row in range(len(rows)) if row not in related]
    for batch in batches([len(rows[row]) for row in alone], model.device):
        yield _finish(model, [alone[place] for place in batch], rows, positions, [0] * len(batch))
    for batch in batches([shared for shared, _ in families], model.device):
        ids, mask = pad([rows[families[n][1][0]][: families[n][0]] for n in batch], model.device, left=True)
        held = attention_cache(model)
        with recording(model, [("residual", model.depth - 1)], stop=True):
            places = (mask.cumsum(1) - 1).clamp_(min=0)
            model.module(input_ids=ids, attention_mask=mask, position_ids=places, past_key_values=held, use_cache=True)
        members = [(place, row, families[n][0]) for place, n in enumerate(batch) for row in families[n][1]]
        # A member's copy of the cache costs memory, though little time.
        for part in batches([len(rows[row]) - shared + shared // 8 for _, row, shared in members], model.device):
            owners, numbers, starts = map(list, zip(*(members[member] for member in part), strict=True))
            yield _finish(model, numbers, rows, positions, starts, (_copied(held, owners), mask[owners]))


def gathered(parts: Iterator[tuple[list[int], Logits]], positions: Rows) -> Logits:
    """What `logits_in` yields, in the order of the rows."""
    found: dict[int, Tensor] = {}
    for numbers, logits in parts:
        found.update(zip(numbers, logits.split([len(positions[row]) for row in numbers]), strict=True))
    return torch.cat([found[row] for row in range(len(positions))])


def _families(rows: Rows, positions: Rows) -> list[tuple[int, list[int]]]:
    """Rows that begin alike, with the length of that beginning, which ends before any position that is wanted.

    The sorted rows are cut into the runs that save the most tokens.
    """
    order = sorted(range(len(rows)), key=lambda row: tuple(rows[row]))
    common = [min(common_length(rows[a], rows[b]), positions[a][0], positions[b][0]) for a, b in pairwise(order)]
    # For each number of rows: the most that they can save, and the size and shared length of their last run.
    best = [(0, 0, 0)]
    for end in range(1, len(order) + 1):
        shared = takewhile(bool, accumulate(reversed(common[max(0, end - LARGEST_FAMILY) : end - 1]), min))
        runs = [(best[end - size][0] + (size - 1) * length, size, length) for size, length in enumerate(shared, 2)]
        best.append(max([(best[-1][0], 1, 0), *runs]))
    families, end = [], len(order)
    while end:
        _, size, length = best[end]
        families += [(length, order[end - size : end])] * (size > 1)
        end -= size
    return families


def _copied(cache: DynamicCache, rows: list[int]) -> DynamicCache:
    twin = copy.copy(cache)
    twin.layers = [copy.copy(layer) for layer in cache.layers]
    twin.reorder_cache(torch.tensor(rows))
    return twin


def _finish(
    model: Model,
    numbers: list[int],
    rows: Rows,
    positions: Rows,
    starts: Sequence[int],
    past: tuple[DynamicCache, Tensor] | None = None,
) -> tuple[list[int], Logits]:
    """Read each row from its start on. The past is padded on the left and the rest on the right, so no gap opens."""
    ids, mask = pad([rows[row][start:] for row, start in zip(numbers, starts, strict=True)], model.device)
    where = torch.zeros_like(mask, dtype=torch.bool)
    for place, (row, start) in enumerate(zip(numbers, starts, strict=True)):
        where[place, [position - start for position in positions[row]]] = True
    if past is None:
        return numbers, logits_at(model, ids, mask, where)
    mask = torch.cat([past[1], mask], dim=1)
    places = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
    return numbers, logits_at(model, ids, mask, where, position_ids=places, past_key_values=past[0], use_cache=True)
