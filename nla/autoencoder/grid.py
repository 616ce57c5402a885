"""Decodings of texts over layers and tokens, and the choice of a grid that fits a budget."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd
import torch

from nla.activations.capture import CapturePlan, read_passages
from nla.activations.passages import Passage, Positions, cut
from nla.autoencoder.claims import invented
from nla.autoencoder.description import Description
from nla.autoencoder.reader import NLA, main_layer
from nla.models.model import Model
from nla.models.tokens import Text, encode, pieces

FEWEST_LAYERS = 6
CELLS_AT_ONCE = 2**15
TIMED_TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back to the woods where it lives. " * 4


@dataclass(frozen=True)
class Grid:
    reader: NLA
    texts: Sequence[Text]
    layers: list[int]
    passages: list[Passage]

    @classmethod
    def make(cls, reader: NLA, texts: Sequence[Text], layers: Sequence[int], positions: Positions = None) -> "Grid":
        # Making a plan refuses what is no text.
        CapturePlan.make(reader.model, texts, [], positions, None)
        return cls(reader, texts, list(layers), list(cut(reader.model, texts, positions=positions)))

    @property
    def columns(self) -> int:
        return sum(len(passage.keep) for passage in self.passages)

    @property
    def cells(self) -> int:
        return self.columns * len(self.layers)

    @property
    def tokens(self) -> int:
        return sum(len(passage.ids) for passage in self.passages)

    def thinned(self, cells: float, layers: bool = True, positions: bool = True) -> "Grid":
        """At most about `cells`: first fewer layers, then evenly spaced tokens. Each text keeps its last token."""
        grid, main = self, main_layer(self.layers, self.reader.model.depth)
        while layers and grid.cells > cells and len(grid.layers) > (FEWEST_LAYERS if positions else 1):
            grid = grid._halved(main)
        stride = int(np.ceil(grid.cells / max(cells, 1)))
        if positions and stride > 1:
            grid = replace(grid, passages=[replace(p, keep=p.keep[::-stride][::-1]) for p in grid.passages])
        while layers and grid.cells > 1.25 * cells and len(grid.layers) > 1:
            grid = grid._halved(main)
        return grid

    def decode(self, model: Model | None = None, **options: int) -> pd.DataFrame:
        """A row for each cell, of the reader's model or of another that reads the same tokens.

        A layer that the NLA was not trained on is read as the nearest one that it was.
        """
        reader, tables = self.reader, []
        nearest = [min(reader.layers, key=lambda trained: abs(trained - layer)) for layer in self.layers]
        points = [("residual", layer) for layer in self.layers]
        filled = np.cumsum([len(passage.keep) * len(points) for passage in self.passages]) // CELLS_AT_ONCE
        for _, numbered in groupby(zip(filled, self.passages, strict=True), key=lambda pair: pair[0]):
            passages = [passage for _, passage in numbered]
            index, vectors = read_passages(model or reader.model, passages, points)
            decodings = reader.decode(
                torch.cat([vectors[point] for point in points]), np.repeat(nearest, len(index)).tolist(), **options
            )
            sources = ["".join(p.tokens[: offset + 1]) for p in passages for offset in p.keep] * len(points)
            parsed = [Description.parse(decoding.text) for decoding in decodings]
            table = pd.concat([index[["document", "position", "token"]].assign(layer=layer) for layer in self.layers])
            tables.append(
                table.assign(
                    text=[decoding.text for decoding in decodings],
                    fve=[decoding.fve for decoding in decodings],
                    cosine=[decoding.cosine for decoding in decodings],
                    unfamiliar=[decoding.unfamiliar for decoding in decodings],
                    read_as=[decoding.layer for decoding in decodings],
                    topic=[description.topic for description in parsed],
                    quote=[description.quote for description in parsed],
                    expects=[list(description.expected) for description in parsed],
                    invented=[invented(d.text, source) for d, source in zip(decodings, sources, strict=True)],
                    recurring=[decoding.recurring for decoding in decodings],
                    samples=[list(decoding.samples) for decoding in decodings],
                )
            )
        return pd.concat(tables).sort_values(["document", "position", "layer"], ignore_index=True)

    def documents(self) -> list[list[str]]:
        """Every text's tokens, decoded or not."""
        tokenizer = self.reader.model.tokenizer
        return [pieces(tokenizer, ids) for ids in encode(tokenizer, self.texts)]

    def _halved(self, main: int) -> "Grid":
        return replace(self, layers=self.layers[self.layers.index(main) % 2 :: 2])


def measure_pace(reader: NLA, layers: Sequence[int], **options: int) -> tuple[float, float]:
    """Seconds for each token read and for each cell decoded, timed on this machine with a second or two of work."""
    layer = sorted(layers)[len(layers) // 2]
    nearest = min(reader.layers, key=lambda trained: abs(trained - layer))
    passage = next(cut(reader.model, [TIMED_TEXT]))
    for _ in range(2):
        began = time.perf_counter()
        read_passages(reader.model, [passage], [("residual", max(layers))])
        per_token = (time.perf_counter() - began) / len(passage.ids)
    vectors = read_passages(reader.model, [passage], [("residual", layer)])[1]["residual", layer]
    for count in (4, 16, 64):
        began = time.perf_counter()
        done = len(reader.decode(vectors[-count:], nearest, **options))
        if (spent := time.perf_counter() - began) > 2:
            break
    return per_token, spent / done
