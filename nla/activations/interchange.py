"""Vectors from and to other tools: arrays, TransformerLens caches, and the released checkpoints' Parquet."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from jaxtyping import Float
from torch import Tensor

from nla.activations.store import Activations
from nla.errors import NLAError, first_line
from nla.runs.files import replacing

VECTOR = "activation_vector"
ROWS_AT_ONCE = 4096


def vectors_from(source: Any, layer: Callable[[], int], fingerprint: str | None = None) -> Float[Tensor, "row width"]:
    """Float32 rows on the CPU. `layer` is asked only where the source holds several."""
    if isinstance(source, Activations):
        if fingerprint not in (None, source.header["fingerprint"]):
            raise NLAError(
                f"This store is from other weights ({source.header['model']}). Pass its .vectors() to insist."
            )
        return source.vectors(layer(), site="residual")
    if hasattr(source, "cache_dict"):
        if getattr(source.model, "compatibility_mode", False):
            raise NLAError(
                "This cache is from compatibility mode, which changes the residuals. Boot the bridge without."
            )
        names = [f"blocks.{layer()}.{hook}" for hook in ("hook_out", "hook_resid_post")]
        if not (held := [name for name in names if name in source.cache_dict]):
            raise NLAError(f"This cache has no {names[0]}. Run the model again without filtering it out.")
        source = source[held[0]]
    try:
        if isinstance(source, list | tuple) and source and isinstance(source[0], Tensor):
            source = torch.stack(list(source))
        vectors = (
            source.detach() if isinstance(source, Tensor) else torch.from_numpy(np.array(source, dtype=np.float32))
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise NLAError(f"A {type(source).__name__} like this holds no vectors. Give a [rows, width] array.") from error
    return torch.atleast_2d(vectors).flatten(0, -2).to("cpu", torch.float32)


def write_parquet(activations: Activations, path: str | Path, layer: int) -> None:
    """One layer of a store, in the released checkpoints' columns."""
    index, width = activations.index, activations.header["width"]
    columns = {
        VECTOR: pa.list_(pa.float32(), width),
        "n_raw_tokens": pa.int64(),
        "activation_layer": pa.int64(),
        "doc_id": pa.string(),
    }
    schema, number = pa.schema(columns), layer % activations.header["depth"]
    with replacing(Path(path).expanduser()) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        for start in range(0, len(activations), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            vectors, part = activations.vectors(layer, "residual", rows), index.iloc[rows]
            listed = pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), width)
            arrays = [listed, part["position"] + 1, [number] * len(part), part["document"].astype(str)]
            writer.write_table(pa.table(arrays, schema=schema))


def read_parquet(path: str | Path) -> tuple[Float[Tensor, "row width"], pd.DataFrame]:
    """The vectors of a file in the released checkpoints' format, and its other columns."""
    try:
        table = pq.read_table(Path(path).expanduser())
    except (OSError, pa.ArrowException) as error:
        raise NLAError(f"Cannot read {path} as Parquet: {first_line(error)}. Check the path and the file.") from error
    if VECTOR not in table.column_names or not len(table) or not pa.types.is_nested(table[VECTOR].type):
        raise NLAError(f"{path} has no rows with a list in the column {VECTOR}.")
    if table[VECTOR].null_count or len(pc.list_value_length(table[VECTOR]).unique()) > 1:
        raise NLAError(f"In {path}, some vectors are missing or differ in width. Give one whole vector in each row.")
    flat = pc.list_flatten(table[VECTOR]).to_numpy().astype(np.float32)
    return torch.from_numpy(flat).reshape(len(table), -1), table.drop_columns(VECTOR).to_pandas()
