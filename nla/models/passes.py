"""Logits at chosen positions of many rows, with what the rows share read once."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, pairwise, takewhile

import torch
from accelerate.utils import patch_environment
from jaxtyping import Float
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from nla.errors import NLAError
from nla.models.hooks import logits_at, recording
from nla.models.lanes import abreast, lane_batches
from nla.models.model import Model
from nla.models.tokens import PASS_TOKENS, batches, common_length, pad
from nla.runs.resources import require_memory

Rows = Sequence[Sequence[int]]
Logits = Float[Tensor, "position vocabulary"]
Families = list[tuple[int, list[int]]]
"""How many tokens some rows share, and their numbers."""

LARGEST_FAMILY = 64
# A copy of the cache costs memory, though little time: so many of its tokens count as one.
COPIED = 8
SHARED_KEYS = "TRANSFORMERS_SDPA_FORCE_GQA"


def attention_cache(model: Model) -> DynamicCache | None:
    """An empty cache, if it can be continued by many tokens at once. A recurrent state or a tuned prompt cannot."""
    if model.tunes_a_prompt:
        return None
    cache = DynamicCache(config=model.module.config)
    plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)
    return cache if plain and not getattr(model.module, "_is_stateful", False) else None


def logits_in(model: Model, rows: Rows, positions: Rows) -> Iterator[tuple[list[int], Logits]]:
    """Batches of row numbers, each with the logits at its rows' `positions`, which ascend."""
    for part in _parts(model, rows, positions):
        yield from _read(model, part, rows, positions)


def over_logits(model: Model, rows: Rows, positions: Rows, use: Callable[[list[int], Logits], None]) -> None:
    """Call `use` with what `logits_in` yields. Calls may overlap, in any order."""

    def work(lane: Model, part: Families) -> None:
        for found in _read(lane, part, rows, positions):
            use(*found)

    parts = _parts(model, rows, positions)
    tokens = [sum(shared + sum(len(rows[row]) - shared for row in own) for shared, own in part) for part in parts]
    with _keys_shared(model):
        abreast(model, work, parts, tokens)


class Beginnings:
    """Rows that are read once, and then continued many times, with gradients through the continuations alone."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows, self._past = model, rows, None
        if attention_cache(model) is not None and all(rows):
            needed = 8 * len(rows) * max(map(len, rows)) * model.depth * model.width
            require_memory(model.device, needed, "Give fewer or shorter questions.")
            with torch.no_grad():
                self._past = _begun(model, rows)

    def cost(self, row: int) -> int:
        return len(self.rows[row]) // (COPIED if self._past else 1)

    def reread(self, row: int) -> int:
        """The tokens of a row that each continuation reads again, where the model has no cache to share."""
        return 0 if self._past else len(self.rows[row])

    def last_logits(self, owners: Sequence[int], rests: Rows) -> Logits:
        rows = [[*self.rows[owner], *rest] for owner, rest in zip(owners, rests, strict=True)]
        starts = [len(self.rows[owner]) - self.reread(owner) for owner in owners]
        past = self._past and _copied(*self._past, list(owners))
        return _finish(self.model, list(range(len(rows))), rows, [[len(row) - 1] for row in rows], starts, past)[1]


def gathered(parts: Iterable[tuple[list[int], Logits]], positions: Rows) -> Logits:
    """What `logits_in` yields, in the order of the rows."""
    found: dict[int, Tensor] = {}
    for numbers, logits in parts:
        found.update(zip(numbers, logits.split([len(positions[row]) for row in numbers]), strict=True))
    return torch.cat([found[row] for row in range(len(positions))])


def _parts(model: Model, rows: Rows, positions: Rows) -> list[Families]:
    """Batches that need nothing of each other. One of unrelated rows is a family that shares nothing."""
    if (longest := max(map(len, rows), default=0)) > model.context:
        raise NLAError(f"A text has {longest} tokens and {model.name} reads {model.context}. Shorten it.")
    families = _families(rows, positions) if attention_cache(model) is not None else []
    if sum(shared * (len(members) - 1) for shared, members in families) < PASS_TOKENS:
        families = []
    related = {row for _, members in families for row in members}
    alone = [row for row in range(len(rows)) if row not in related]
    return [
        *([(0, [alone[n] for n in batch])] for batch in lane_batches(model, [len(rows[row]) for row in alone])),
        *([families[n] for n in batch] for batch in lane_batches(model, [shared for shared, _ in families])),
    ]


def _read(model: Model, families: Families, rows: Rows, positions: Rows) -> Iterator[tuple[list[int], Logits]]:
    if not families[0][0]:
        yield _finish(model, families[0][1], rows, positions, [0] * len(families[0][1]))
        return
    held, mask = _begun(model, [rows[own[0]][:shared] for shared, own in families])
    members = [(place, row, shared) for place, (shared, own) in enumerate(families) for row in own]
    for part in batches([len(rows[row]) - shared + shared // COPIED for _, row, shared in members], model.device):
        owners, numbers, starts = map(list, zip(*(members[member] for member in part), strict=True))
        yield _finish(model, numbers, rows, positions, starts, _copied(held, mask, owners))


def _families(rows: Rows, positions: Rows) -> Families:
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


def _begun(model: Model, rows: Rows) -> tuple[DynamicCache, Tensor]:
    """The rows' cache and its mask, padded on the left."""
    ids, mask = pad(rows, model.device, left=True)
    held, places = attention_cache(model), (mask.cumsum(1) - 1).clamp_(min=0)
    with recording(model, [("residual", model.depth - 1)], stop=True):
        model.module(input_ids=ids, attention_mask=mask, position_ids=places, past_key_values=held, use_cache=True)
    return held, mask


def _copied(cache: DynamicCache, mask: Tensor, rows: list[int]) -> tuple[DynamicCache, Tensor]:
    """These rows of a cache and its mask, without the padding that all of them have."""
    twin, mask = copy.copy(cache), mask[rows]
    twin.layers = [copy.copy(layer) for layer in cache.layers]
    if all(type(layer) is DynamicLayer for layer in twin.layers):
        mask = mask[:, (padding := int(mask.argmax(1).min())) :]
        for layer in twin.layers:
            layer.keys, layer.values = layer.keys[:, :, padding:], layer.values[:, :, padding:]
    twin.reorder_cache(torch.tensor(rows))
    return twin, mask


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
        return numbers, logits_at(model, ids, where)
    mask = torch.cat([past[1], mask], dim=1)
    places = (mask.cumsum(1) - 1)[:, -ids.shape[1] :]
    held = {"attention_mask": mask, "position_ids": places, "past_key_values": past[0], "use_cache": True}
    with _keys_shared(model):
        return numbers, logits_at(model, ids, where, **held)


def _keys_shared(model: Model) -> AbstractContextManager[None]:
    """Under a mask, transformers copies the keys for each head that shares them. The CPU's kernel needs no copy."""
    wanted = model.device.type == "cpu" and SHARED_KEYS not in os.environ
    return patch_environment(**{SHARED_KEYS: "1"} if wanted else {})
