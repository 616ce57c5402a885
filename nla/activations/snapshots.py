"""A few vectors of each text, lined up as layer, position and row, which is how probes and lenses take them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from tqdm.auto import tqdm

from nla.errors import NLAError
from nla.models.hooks import read
from nla.models.lanes import in_batches
from nla.models.model import Model
from nla.models.tokens import pad
from nla.runs.resources import require_memory

MEAN = "mean"
MOST_POSITIONS = 64


@dataclass(frozen=True)
class Snapshot:
    layers: list[int]
    positions: list[str]
    vectors: Float[Tensor, "layer position row width"]

    def at(self, layer: int, position: str) -> Float[Tensor, "row width"]:
        return self.vectors[self.layers.index(layer), self.positions.index(position)]

    @property
    def tokens(self) -> list[str]:
        """The positions that are single tokens."""
        return [position for position in self.positions if position != MEAN]

    def cells(
        self, layers: Sequence[int] = (), positions: Sequence[str] = ()
    ) -> Iterator[tuple[tuple[int, str], Tensor]]:
        return ((cell, self.at(*cell)) for cell in product(layers or self.layers, positions or self.positions))

    def rows(self, rows: Sequence[int] | np.ndarray) -> "Snapshot":
        return replace(self, vectors=self.vectors[:, :, rows])

    def minus(self, other: "Snapshot") -> "Snapshot":
        return replace(self, vectors=self.vectors - other.vectors)


def parse_offsets(text: str) -> list[str]:
    """Positions as a user types them: numbers, ranges such as -4: or 0:8, and `mean`, between commas."""
    names: list[str] = []
    for item in (part.strip() for part in text.strip("[]").split(",")):
        if span := re.fullmatch(r"(-\d{1,4}):(-\d{1,4})?|(\d{1,4})?:(\d{1,4})", item):
            names += map(str, range(int(span[1] or span[3] or 0), int(span[2] or span[4] or 0)))
        elif re.fullmatch(rf"-?\d{{1,6}}|{MEAN}", item):
            names.append(item if item == MEAN else str(int(item)))
        else:
            raise NLAError(f"{item!r} is not a position that every text has. Give such as -1, -4:, 0:8 or mean.")
    if not 0 < len(set(names)) <= MOST_POSITIONS:
        raise NLAError(f"positions={text} names {len(set(names))} positions. Name from 1 to {MOST_POSITIONS}.")
    return list(dict.fromkeys(names))


def offsets_in(rows: Sequence[Sequence[int]], names: Sequence[str]) -> dict[str, np.ndarray | None]:
    """Each position's offset in each row. A text that is too short gives its nearest token."""
    lengths = np.array([len(row) for row in rows])
    return {
        name: None if name == MEAN else np.clip(int(name) + lengths * (int(name) < 0), 0, lengths - 1) for name in names
    }


def require_room(model: Model, rows: Sequence[Sequence[int]], cells: int) -> None:
    if (longest := max(map(len, rows))) > model.context:
        row = [len(row) for row in rows].index(longest)
        raise NLAError(f"Text {row} has {longest} tokens, and {model.name} reads {model.context}. Shorten it.")
    advice = "Choose fewer layers= or positions=, or set data.max_rows=."
    require_memory(torch.device("cpu"), 4 * cells * len(rows) * model.width, advice)


@torch.no_grad()
def snapshot(
    model: Model,
    rows: Sequence[Sequence[int]],
    layers: Sequence[int],
    offsets: dict[str, Int[np.ndarray, " row"] | None],
) -> Snapshot:
    """A position whose offsets are None is the mean of all tokens but the first, an attention sink."""
    require_room(model, rows, len(layers) * len(offsets))
    vectors = torch.empty(len(layers), len(offsets), len(rows), model.width)

    def fill(model: Model, batch: list[int]) -> None:
        ids, mask = pad([rows[row] for row in batch], model.device)
        seen = read(model, ids, [("residual", layer) for layer in layers])
        counted = mask.float()
        counted[:, 0] = mask.sum(1) == 1
        counted /= counted.sum(1, keepdim=True)
        for place, layer in enumerate(layers):
            output = seen["residual", layer].float()
            for column, own in enumerate(offsets.values()):
                picked = (counted[:, None] @ output)[:, 0] if own is None else output[range(len(batch)), own[batch]]
                vectors[place, column, batch] = picked.cpu()
        bar.update(len(batch))

    with tqdm(desc="capture", total=len(rows), unit="text", delay=3, leave=False) as bar:
        in_batches(model, fill, [len(row) for row in rows])
    if not vectors.sum().isfinite():
        raise NLAError(f"{model.name} has NaN or infinite activations. Check its weights, or use model.dtype=float32.")
    return Snapshot(list(layers), list(offsets), vectors)
