"""Topic labels with no teacher: a sentence embedder compares each passage with a list of topics."""

import hashlib
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from nla.data import lists
from nla.data.texts import lines_in
from nla.errors import NLAError
from nla.models.embedder import Embedder

# Turns cosine similarities into soft labels.
SHARPNESS = 30.0


def topic_lines(extra: Sequence[str]) -> list[str]:
    """The bundled topics and the user's. Each of theirs is "Name", "Name: what it covers", or a file of such lines."""
    return more_topic_lines(lists.topics(), extra)


def more_topic_lines(known: Sequence[str], extra: Sequence[str]) -> list[str]:
    """The known topics keep their places, even where the user describes one anew."""
    by_name = {topic_name(line).casefold(): line.strip() for line in [*known, *lines_in(extra)]}
    for name in by_name:
        if not name or set(name) & set('"“”\n') or name.endswith("."):
            raise NLAError(f"{name!r} cannot name a topic. Use words with no quotation marks and no final full stop.")
    return list(by_name.values())


def topic_name(line: str) -> str:
    name = line.partition(":")[0].strip()
    return name[:1].upper() + name[1:]


class Topics:
    def __init__(self, lines: Sequence[str], embedder: str, device: torch.device) -> None:
        self.names = [topic_name(line) for line in lines]
        self.digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
        self._embedder = Embedder(embedder, device)
        self._vectors = self._embedder(lines)

    def __call__(self, texts: Sequence[str]) -> Float[Tensor, "text topic"]:
        """Each text's distribution over the topics."""
        return (self._embedder(texts) @ self._vectors.T * SHARPNESS).softmax(-1)
