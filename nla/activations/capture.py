"""Run a model over texts and stream the chosen activations into a store."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from nla.activations.passages import Passage, Positions, cut, index_of, parse_positions
from nla.activations.store import Activations, StoreWriter
from nla.errors import NLAError, require_rows
from nla.models.hooks import Point, by_token, logits_at, read, recording
from nla.models.lanes import in_batches
from nla.models.model import Model, as_model
from nla.models.structure import find_site, parse_layer
from nla.models.tokens import Text, pad
from nla.runs import ranks
from nla.runs.files import claimed, require_ours
from nla.runs.resources import require_disk

CHUNK_BYTES = 2**28
CHUNK_TOKENS = 16384


def capture(
    model: Model | Any,
    texts: Iterable[Text] | str,
    layers: Sequence[int | str] | int | None = None,
    sites: Sequence[str] | str = ("residual",),
    positions: Positions | int | str = None,
    window: int | None = None,
    out: str | Path | None = None,
    dtype: str = "float32",
) -> Activations:
    """Capture `sites` at `layers` (default: all) for `positions` (default: all) of each text or chat.

    Layer K is the output of block K, counted from 0. A text longer than `window` (default: the model's context)
    is read in consecutive windows. The store is kept in `out`, where a repeated call resumes, or else in a
    temporary folder that lives as long as the result.
    """
    model = as_model(model)
    positions = parse_positions(str(positions)) if isinstance(positions, int | str) else positions
    plan = CapturePlan.make(model, texts, points_of(model, layers, sites), positions, window)
    if plan.skipped:
        warnings.warn(f"{plan.skipped} texts are empty or hold none of the positions, and have no rows.", stacklevel=2)
    if out is not None:
        require_ours(folder := Path(out).expanduser(), "store.json", "a store")
        with claimed(folder):
            return plan.write(folder, dtype)
    owner = TemporaryDirectory(prefix="nla-")
    return plan.write(Path(owner.name), dtype, owner)


def points_of(model: Model, layers: Sequence[int | str] | int | None, sites: Sequence[str] | str) -> list[Point]:
    """Every site at every layer, except that a TransformerLens hook name brings its own site."""
    named = list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    points = set()
    for item in named:
        own = parse_layer(str(item))[1] if str(item).startswith("blocks.") else None
        wanted = [own] if own else [sites] if isinstance(sites, str) else sites
        points |= {(site, layer) for site in wanted for layer in model.layers(None if item is None else [item])}
    if not points:
        raise NLAError("There is nothing to capture: the list of layers or of sites is empty.")
    for site, layer in points:
        find_site(model.blocks[layer], site)
    return sorted(points)


@dataclass(frozen=True)
class CapturePlan:
    """A capture whose texts have been read once, to find bad input and the size before the model runs."""

    model: Model
    texts: Iterable[Text]
    points: list[Point]
    positions: Positions
    window: int | None
    rows: int
    skipped: int
    digest: str

    @classmethod
    def make(
        cls, model: Model, texts: Iterable[Text] | str, points: list[Point], positions: Positions, window: int | None
    ) -> "CapturePlan":
        require_rows(texts)
        texts = [texts] if isinstance(texts, str) else list(texts) if isinstance(texts, Iterator) else texts
        digest, rows, seen, kept, latest = hashlib.sha256(), 0, 0, 0, None

        def checked() -> Iterator[Text]:
            nonlocal seen
            for text in texts:
                if not isinstance(text, str | list | tuple):
                    raise NLAError(f"Text {seen} is {text!r:.40}. Give a string, or a list of chat messages.")
                seen += 1
                yield text

        for passage in cut(model, checked(), window, positions):
            digest.update(np.array([passage.document, *passage.ids, -1, *passage.keep], np.int64).tobytes())
            rows, kept, latest = rows + len(passage.keep), kept + (passage.document != latest), passage.document
        if not rows:
            raise NLAError("There is no text to capture: every text is empty, or holds none of the positions.")
        return cls(model, texts, points, positions, window, rows, seen - kept, digest.hexdigest()[:16])

    def require_room(self, folder: Path, itemsize: int, written: int = 0) -> None:
        needed = (self.rows - written) * len(self.points) * self.model.width * itemsize
        require_disk(folder, needed, "Capture fewer layers, positions or texts, or store bfloat16.")

    def write(self, folder: Path, dtype: str, owner: object = None) -> Activations:
        writer = StoreWriter(folder, self.model, self.points, dtype, self.digest)
        self.require_room(folder, writer.dtype.itemsize, writer.header["rows"])
        remaining = islice(cut(self.model, self.texts, self.window, self.positions), writer.done, None)
        shown = {"desc": "capture", "unit": "vector", "delay": 2, "disable": bool(ranks.rank())}
        with tqdm(total=self.rows, initial=writer.header["rows"], **shown) as bar:
            chunks = _chunks(remaining, CHUNK_BYTES // writer.row_bytes)
            while turn := list(islice(chunks, ranks.count())):
                own = turn[ranks.rank()] if ranks.rank() < len(turn) else None
                read = (*read_passages(self.model, own, self.points, writer.dtype, bar=bar), len(own)) if own else None
                for rank in range(len(turn)):
                    writer.append(read, rank)
                # Otherwise two chunks would be held while the next is read.
                del read
                bar.update(writer.header["rows"] - bar.n)
        return writer.close(owner)


@torch.no_grad()
def read_passages(
    model: Model,
    passages: Sequence[Passage],
    points: Sequence[Point],
    dtype: torch.dtype = torch.float32,
    expected: int = 0,
    bar: tqdm | None = None,
) -> tuple[pd.DataFrame, dict[Point, Tensor]]:
    """The index and vectors of some passages, in memory. `expected` adds the likeliest next ids as a column."""
    index = index_of(passages)
    firsts = [0, *accumulate(len(passage.keep) for passage in passages)]
    vectors = {point: torch.empty(len(index), model.width, dtype=dtype) for point in points}
    likeliest = torch.empty(len(index), expected, dtype=torch.long)

    def fill(model: Model, batch: list[int]) -> None:
        ids, mask = pad([passages[row].ids for row in batch], model.device)
        where = torch.zeros_like(mask, dtype=torch.bool)
        for place, row in enumerate(batch):
            where[place, passages[row].keep] = True
        rows = torch.cat([torch.arange(firsts[row], firsts[row + 1]) for row in batch])
        if expected:
            with recording(model, points) as seen:
                likeliest[rows] = logits_at(model, ids, where).topk(expected).indices.cpu()
        else:
            seen = read(model, ids, points)
        for point in points:
            vectors[point][rows] = by_token(seen[point], ids)[where].to("cpu", dtype)
        if bar is not None:
            bar.update(len(rows))

    in_batches(model, fill, [len(passage.ids) for passage in passages])
    return index.assign(expected=likeliest.tolist()) if expected else index, vectors


def _chunks(passages: Iterable[Passage], most_rows: int) -> Iterator[list[Passage]]:
    chunk, rows, tokens = [], 0, 0
    for passage in passages:
        chunk.append(passage)
        rows, tokens = rows + len(passage.keep), tokens + len(passage.ids)
        if rows >= most_rows or tokens >= CHUNK_TOKENS:
            yield chunk
            chunk, rows, tokens = [], 0, 0
    if chunk:
        yield chunk
