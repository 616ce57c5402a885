"""Vectors with their true descriptions, collected into stores and drawn from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from nla.activations.store import Activations, StoreWriter
from nla.autoencoder.geometry import Layers, Vectors, grouped
from nla.autoencoder.lexicon import Lexicon
from nla.autoencoder.sources import Round, Source
from nla.autoencoder.topics import Topics
from nla.errors import NLAError
from nla.learning.schedule import progress_bar
from nla.models.tokens import opening_ids
from nla.runs import ranks

Rows = Int[Tensor, " row"]

# One passage in this many is kept from the warm start, so that RL meets vectors that the verbalizer has not memorised.
RESERVED_EVERY = 12
FEWEST_VECTORS = 10
CHUNK = 4096
PASSAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Batch:
    rows: Rows
    layers: Layers
    vectors: Vectors


class Examples:
    """Stores that each hold some of the layers, for their own passages. Rows are numbered across the stores."""

    def __init__(self, stores: Sequence[Activations], device: torch.device) -> None:
        self.stores, self.device = list(stores), device
        self.index = pd.concat([store.index for store in stores], ignore_index=True)
        firsts = np.cumsum([0, *map(len, stores)]).tolist()
        self._homes = {
            layer: (store, first) for store, first in zip(stores, firsts, strict=False) for layer in store.layers
        }
        self.layers = sorted(self._homes)
        self.labels: Int[Tensor, "row slot"] = torch.from_numpy(np.stack(self.index["labels"]))
        self.documents = torch.tensor(self.index["document"].to_numpy())
        # A passage's ids and topics stand on its first row.
        begins = self.index["ids"].notna().to_numpy()
        self.passages = torch.from_numpy(begins.cumsum() - 1)
        self._ids = self.index["ids"][begins].tolist()
        self._topics = torch.from_numpy(np.stack(self.index["topics"][begins])).float()

    def __len__(self) -> int:
        return len(self.index)

    @property
    def tokens(self) -> int:
        return sum(map(len, self._ids))

    def topics(self, rows: Rows) -> Float[Tensor, "row topic"]:
        return self._topics[self.passages[rows]].to(self.device)

    def around(self, row: int) -> tuple[list[int], list[int]]:
        """The ids of a row's passage up to and including its token, and those after."""
        ids, offset = self._ids[int(self.passages[row])].tolist(), self.index["offset"].iat[row]
        return ids[: offset + 1], ids[offset + 1 :]

    def rows(self, layer: int, reserved: bool = False) -> Rows:
        """The rows that have a vector at `layer`: those for the warm start, or those reserved for later."""
        return self._pools[self._homes[layer][1]][reserved]

    def batch(self, rows: Rows, layers: Layers | int) -> Batch:
        layers = torch.full_like(rows, layers) if isinstance(layers, int) else layers
        vectors = torch.empty(len(rows), self.stores[0].header["width"])
        for layer, chosen in grouped(layers):
            store, first = self._homes[layer]
            vectors[chosen] = store.vectors(layer, rows=rows[chosen].numpy() - first)
        return Batch(rows, layers.to(self.device), vectors.to(self.device))

    def draw(
        self, size: int, generator: np.random.Generator, reserved: bool = False, among: Sequence[int] = ()
    ) -> Batch:
        """Random rows, spread evenly over the layers, or over those in `among`."""
        layers = torch.from_numpy(np.sort(np.resize(generator.permutation(among or self.layers), size)))
        rows = torch.empty_like(layers)
        for layer, chosen in grouped(layers):
            pool = self.rows(layer, reserved)
            rows[chosen] = pool[generator.integers(len(pool), size=int(chosen.sum()))]
        return self.batch(rows, layers)

    def spread(self, layer: int, most: int) -> Rows:
        """Up to `most` evenly spaced warm-start rows."""
        rows = self.rows(layer)
        return rows[torch.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=torch.float64).long()]

    def chunks(self, layer: int, most: int) -> Iterator[Batch]:
        return (self.batch(rows, layer) for rows in self.spread(layer, most).split(CHUNK))

    @cached_property
    def _pools(self) -> dict[int, tuple[Rows, Rows]]:
        pools = {}
        for store, first in self._homes.values():
            rows = torch.arange(first, first + len(store))
            reserved = (self.passages[rows] - self.passages[first]) % RESERVED_EVERY == RESERVED_EVERY - 1
            pools[first] = (rows[~reserved], rows[reserved] if reserved.any() else rows)
        return pools


def collect(
    source: Source,
    lexicon: Lexicon,
    topics: Topics,
    folder: Path,
    shards: Sequence[Sequence[int]],
    size: int,
    progress: Callable[[int], float],
    committed: Callable[[], None] = lambda: None,
) -> Examples:
    """Take rounds of `size` passages, each into the next shard of layers, until `progress(passages)` reaches 1.

    A repeated call goes on after the last whole round.
    """
    model = lexicon.model
    writers = [
        StoreWriter(folder / str(number), model, [("residual", layer) for layer in layers], "bfloat16", "examples")
        for number, layers in enumerate(shards)
    ]

    def taken() -> int:
        return sum(writer.done for writer in writers)

    def due(later: int = 0) -> StoreWriter:
        return writers[(sum(writer.header["chunks"] for writer in writers) + later) % len(writers)]

    def wanting() -> bool:
        return ranks.agreed(progress(taken()) < 1) or not all(writer.done for writer in writers)

    if not writers[0].header["complete"]:
        with progress_bar(folder.name.replace("_", " "), min(1, progress(taken()))) as bar:
            more = wanting()
            while more:
                # Each rank makes the round that one process would have made in its turn.
                first, points = taken() + size * ranks.rank(), due(ranks.rank()).points
                fresh = source.round(first, size, points, lexicon.slots.expected)
                chunk = (_label(fresh, lexicon, topics), fresh.vectors, len(fresh.passages)) if fresh else None
                for rank in range(ranks.count()):
                    more = more and due().append(chunk, rank) and wanting()
                committed()
                bar.update(min(1, progress(taken())) - bar.n)
    if min(writer.header["rows"] for writer in writers) < FEWEST_VECTORS:
        raise NLAError(
            f"There are too few tokens for the {folder.name.replace('_', ' ')}. Give more text, in a new out=."
        )
    return Examples([writer.close() for writer in writers], model.device)


def collect_passages(
    source: Source, lexicon: Lexicon, topics: Topics, folder: Path, layers: Sequence[int], count: int
) -> Examples:
    """About `count` passages, each at all of `layers`."""
    size = math.ceil(count / math.ceil(count / PASSAGES_AT_ONCE))
    return collect(source, lexicon, topics, folder, [layers], size, lambda passages: passages / count)


def _label(fresh: Round, lexicon: Lexicon, topics: Topics) -> pd.DataFrame:
    blank, quoted = lexicon.blank, lexicon.slots.quoted
    skipped = len(opening_ids(lexicon.model.tokenizer))
    scores = topics(["".join(passage.tokens[skipped:]) for passage in fresh.passages])
    known, ids, soft = [], [], []
    for passage, score in zip(fresh.passages, scores, strict=True):
        padded, topic = [blank] * (quoted + skipped) + passage.ids[skipped:], int(score.argmax())
        known += [[topic, *padded[offset + quoted : offset : -1]] for offset in passage.keep]
        ids += [passage.ids] + [None] * (len(passage.keep) - 1)
        soft += [score.tolist()] + [None] * (len(passage.keep) - 1)
    labels = [
        [*row, *(min(token, blank) for token in tail)] for row, tail in zip(known, fresh.index["expected"], strict=True)
    ]
    return fresh.index.drop(columns="expected").assign(labels=labels, ids=ids, topics=soft)
