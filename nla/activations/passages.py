"""Documents cut into windows that a model can read, with the positions to keep."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from nla.errors import NLAError
from nla.models.model import Model
from nla.models.tokens import Text, encode, opening_ids, pieces

Positions = slice | Sequence[int] | None

DOCUMENTS_AT_ONCE = 256
# Attention's cost grows with the square of a window, and a model may claim 100,000 tokens and more.
LONGEST_DEFAULT_WINDOW = 8192


@dataclass(frozen=True)
class Passage:
    document: int
    start: int
    """The position in the document that offset 0 stands for."""
    ids: list[int]
    tokens: list[str]
    keep: Sequence[int]
    """The offsets whose activations are wanted, in order."""


def parse_positions(text: str | None) -> Positions:
    """Positions as a user types them: `12:`, `0:48:4`, `-1`, `[3,7,-1]` or `all`."""
    if text is None:
        return None
    if text == "all":
        return slice(None)
    try:
        if ":" in text:
            span = slice(*(int(part) if part.strip() else None for part in text.split(":")))
            span.indices(1)
            return span
        return [int(part) for part in text.strip("[]").split(",")]
    except (ValueError, TypeError) as error:
        raise NLAError(
            f"{text} is not a choice of positions. Give a list such as [3,7,-1] or a range, 12:48."
        ) from error


def cut(
    model: Model, texts: Iterable[Text], window: int | None = None, positions: Positions = None
) -> Iterator[Passage]:
    """Consecutive windows of each text. Each begins as the model expects, with a BOS token if it wants one."""
    opening = opening_ids(model.tokenizer)
    window = min(model.context, LONGEST_DEFAULT_WINDOW) if window is None else window
    if not len(opening) < window <= model.context:
        raise NLAError(
            f"window={window} is out of range; {model.name} reads {len(opening) + 1} to {model.context} tokens."
        )
    remaining, document = iter(texts), 0
    while group := list(islice(remaining, DOCUMENTS_AT_ONCE)):
        for ids in encode(model.tokenizer, group):
            tokens = pieces(model.tokenizer, ids)
            wanted = _select(positions, len(ids) if ids != opening else 0, document)
            for start in range(0, len(ids) - len(opening), window - len(opening)):
                first = start + len(opening)
                low, high = wanted.searchsorted([first if start else 0, start + window])
                if low < high:
                    # No later token changes an earlier activation.
                    end = int(wanted[high - 1]) + 1
                    head = tokens[: len(opening)]
                    keep = (wanted[low:high] - start).tolist()
                    yield Passage(document, start, opening + ids[first:end], head + tokens[first:end], keep)
            document += 1


def index_of(passages: Sequence[Passage]) -> pd.DataFrame:
    rows = [(p.document, p.start + i, i, p.ids[i], p.tokens[i]) for p in passages for i in p.keep]
    return pd.DataFrame(rows, columns=["document", "position", "offset", "token_id", "token"])


def _select(positions: Positions, length: int, document: int) -> np.ndarray:
    everything = np.arange(length)
    if positions is None or not length:
        return everything
    if isinstance(positions, slice):
        return np.sort(everything[positions])
    for position in positions:
        if not -length <= position < length:
            raise NLAError(
                f"Document {document} has {length} tokens, so it has no position {position}. "
                f"A range such as {position}:{position + 1 or ''} skips what is not there."
            )
    return np.unique(everything[list(positions)])
