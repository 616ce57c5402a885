"""The activation store: one raw array for each site and layer, and an index with a row for each vector.

Chunks are appended to the arrays and then committed in store.json, so a killed writer loses one chunk at most.
"""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import torch
from jaxtyping import Float
from torch import Tensor

from nla.errors import NLAError, first_line, require_choice
from nla.models.hooks import Point
from nla.models.loading import DTYPES
from nla.models.model import Model
from nla.models.structure import parse_layer
from nla.runs import ranks
from nla.runs.files import read_json, replacing, require_ours, write_json

Rows: TypeAlias = slice | Sequence[int] | np.ndarray | Tensor | pd.Series | pd.Index
Chunk: TypeAlias = tuple[pd.DataFrame, Mapping[Point, Float[Tensor, "row width"]], int]
"""An index, its vectors, and the number of passages that they are of."""

REMEDY = "Copy the store again, or delete its run and repeat the command."


class Activations:
    """A store, read from disk on demand."""

    def __init__(self, folder: Path, owner: object = None) -> None:
        self.folder = folder.absolute()
        self.header = read_json(folder / "store.json")
        self._dtype = DTYPES[self.header["dtype"]]
        # A temporary folder lives as long as its owner does.
        self._owner = owner
        if not self.header["complete"]:
            raise NLAError(f"The capture into {folder} did not finish. Repeat it to resume.")
        _require_whole(folder, self.header)

    @classmethod
    def load(cls, folder: str | Path) -> "Activations":
        """Open a store, or the run that `nla capture` left."""
        folder = Path(folder).expanduser()
        return cls(folder / "activations" if (folder / "activations").is_dir() else folder)

    def __len__(self) -> int:
        return self.header["rows"]

    def __repr__(self) -> str:
        return f"Activations({len(self)} tokens, layers={self.layers}, sites={self.sites})"

    @property
    def layers(self) -> list[int]:
        return sorted({layer for _, layer in self.header["points"]})

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(site for site, _ in self.header["points"]))

    @cached_property
    def index(self) -> pd.DataFrame:
        """Each row's document, position in it, offset in its window, token_id and token."""
        chunks = [pd.read_parquet(_index_path(self.folder, chunk)) for chunk in range(self.header["chunks"])]
        return pd.concat(chunks, ignore_index=True)

    def vectors(
        self, layer: int | str, site: str | None = None, rows: Rows | None = None
    ) -> Float[Tensor, "row width"]:
        """Raw vectors as float32, in text order. `rows` is a slice, row numbers or a mask over the index."""
        number, named_site = parse_layer(layer)
        number += self.header["depth"] if number < 0 else 0
        point = (site or named_site or ("residual" if "residual" in self.sites else self.sites[0]), number)
        if list(point) not in self.header["points"]:
            raise NLAError(f"{self} holds no {point[0]} at layer {layer}. Capture it with layers= and sites=.")
        # NumPy has no bfloat16, so the bytes are mapped and torch gives them their type.
        raw = np.memmap(_array_path(self.folder, point), np.uint8, "r").reshape(len(self), -1)
        if rows is not None and not isinstance(rows, slice):
            rows = np.atleast_1d(np.asarray(rows, dtype=None if np.size(rows) else int))
        try:
            chosen = np.array(raw if rows is None else raw[rows])
        except IndexError as error:
            raise NLAError(f"rows= does not fit the store's {len(self)} rows: {first_line(error)}.") from error
        return torch.from_numpy(chosen).view(self._dtype).float()


class StoreWriter:
    """Appends chunks to a store, after those that an earlier attempt at the same capture committed.

    `source` is a digest of what is captured, and `done` counts the passages committed so far.
    """

    def __init__(self, folder: Path, model: Model, points: Sequence[Point], dtype: str, source: str) -> None:
        require_choice("store dtype", dtype, DTYPES)
        self.folder, self.points = folder, list(points)
        identity = {
            "fingerprint": model.fingerprint,
            "model_dtype": str(model.module.dtype).removeprefix("torch."),
            "depth": model.depth,
            "width": model.width,
            "dtype": dtype,
            "points": [list(point) for point in points],
            "source": source,
        }
        self.header = ranks.once(lambda: self._resume(model.name, identity))

    def _resume(self, model: str, identity: dict[str, Any]) -> dict[str, Any]:
        require_ours(folder := self.folder, "store.json", "a store")
        if not (folder / "store.json").exists():
            fresh = {"rows": 0, "chunks": 0, "passages": 0, "complete": False}
            write_json(folder / "store.json", {"model": model, **identity, **fresh})
        header = read_json(folder / "store.json")
        if any(header[name] != value for name, value in identity.items()):
            raise NLAError(f"{folder} holds another capture, and is left as it is. Choose another out=.")
        for point in self.points:
            with _array_path(folder, point).open("ab") as file:
                file.truncate(min(file.tell(), _array_bytes(header)))
        _require_whole(folder, header)
        return header

    @property
    def done(self) -> int:
        return self.header["passages"]

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.header["dtype"]]

    @property
    def row_bytes(self) -> int:
        return len(self.points) * self.header["width"] * self.dtype.itemsize

    def append(self, chunk: Chunk | None, owner: int = 0) -> bool:
        """Commit the `owner`'s chunk, and say whether it had one. Every rank calls this for each owner in turn."""
        before, self.header = self.done, ranks.once(lambda: self._commit(*chunk) if chunk else self.header, owner)
        return self.done > before

    def _commit(self, index: pd.DataFrame, vectors: Mapping[Point, Tensor], passages: int) -> dict[str, Any]:
        for (site, layer), block in vectors.items():
            if not (finite := block.sum(-1, dtype=torch.float32).isfinite()).all():
                row = index.iloc[int(finite.int().argmin())]
                raise NLAError(
                    f"The {site} at layer {layer} is NaN or infinite at document {row['document']}, position "
                    f"{row['position']}. Check the model's weights, or use dtype=float32."
                )
        for point in self.points:
            with _array_path(self.folder, point).open("ab") as file:
                file.write(vectors[point].to("cpu", self.dtype).contiguous().view(torch.uint8).numpy().data)
                file.flush()
                os.fsync(file.fileno())
        with replacing(_index_path(self.folder, self.header["chunks"])) as scratch:
            index.to_parquet(scratch, index=False)
        for name, more in {"rows": len(index), "chunks": 1, "passages": passages}.items():
            self.header[name] += more
        write_json(self.folder / "store.json", self.header)
        return self.header

    def close(self, owner: object = None) -> Activations:
        ranks.own(lambda: write_json(self.folder / "store.json", {**self.header, "complete": True}))
        return Activations(self.folder, owner)


def _array_path(folder: Path, point: Sequence[Any]) -> Path:
    return folder / f"{point[0]}.{point[1]}.bin"


def _index_path(folder: Path, chunk: int) -> Path:
    return folder / "index" / f"{chunk:06d}.parquet"


def _array_bytes(header: Mapping[str, Any]) -> int:
    return header["rows"] * header["width"] * DTYPES[header["dtype"]].itemsize


def _require_whole(folder: Path, header: Mapping[str, Any]) -> None:
    for point in header["points"]:
        path = _array_path(folder, point)
        if not path.exists() or path.stat().st_size != _array_bytes(header):
            raise NLAError(f"{path} is missing or cut short. {REMEDY}")
    for path in (_index_path(folder, chunk) for chunk in range(header["chunks"])):
        try:
            pq.read_metadata(path)
        except (OSError, ValueError) as error:
            raise NLAError(f"{path} is missing or cut short. {REMEDY}") from error
