"""What a fine-tune changed: whether anything did, and what the difference says, as a whole and layer by layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from nla.activations.differences import compare, output_distance, residuals, shift
from nla.activations.passages import Passage
from nla.autoencoder.compact.dictionary import Dictionary, Meaning
from nla.autoencoder.compact.recipe import Compact
from nla.autoencoder.topics import more_topic_lines
from nla.errors import NLAError
from nla.models.copies import precise, rounded
from nla.models.lenses import patchscope, unembed
from nla.models.model import Model
from nla.probes.bootstrap import Estimate, bootstrap

if TYPE_CHECKING:
    from nla.autoencoder.reader import NLA

MOST_DECODINGS = 5
ROUNDING_TOKENS = 200
# Two draws of rounding differ by up to a factor of two at a layer.
ROUNDING_MARGIN = 3.0


@dataclass(frozen=True)
class Rounding:
    """How far the tuned model is from the base, and how far rounding the base's weights takes it, on one sample."""

    sizes: Float[Tensor, " layer"]
    output: float
    tuned_output: float


class Change:
    """The comparison of `tuned` with the reader's model on some passages. Both run in float32."""

    def __init__(self, reader: "NLA", tuned: Model, passages: Sequence[Passage], topics: Sequence[str] = ()) -> None:
        self.dictionary = dictionary_of(reader, topics)
        self.base, self.tuned, self.passages = precise(reader.model), precise(tuned), list(passages)
        self.differences = compare(self.base, self.tuned, passages)
        longer = [passage for passage in passages if len(passage.ids) > 1]
        filled = accumulate([0, *(len(passage.ids) for passage in longer)])
        sample, noisy = (
            [p for p, before in zip(longer, filled, strict=False) if before < ROUNDING_TOKENS],
            rounded(self.base),
        )
        outputs = (output_distance(self.base, other, sample) for other in (noisy, self.tuned))
        self.rounding = Rounding(compare(self.base, noisy, sample).size, *outputs)
        self.moved: list[int] = (self.differences.size > ROUNDING_MARGIN * self.rounding.sizes).nonzero()[:, 0].tolist()
        """The layers that differ by more than rounding."""
        self.read = [layer for layer in self.moved if layer in reader.layers]
        self.pooled = [layer for layer in self.read if 3 * layer >= 2 * self.base.depth] or self.read[-1:]
        """The layers that the summary reads: the last third, where a fine-tune's subject is clearest."""

    def __repr__(self) -> str:
        return f"Change(changed={self.changed}, summary={self.summary})"

    @property
    def changed(self) -> bool:
        return bool(self.moved) or self.rounding.tuned_output > ROUNDING_MARGIN * self.rounding.output

    @property
    def summary(self) -> list[str]:
        """Decodings of the mean difference, strongest first. There are none where chance could give as much."""
        return [meaning.text for meaning in self.meanings]

    @cached_property
    def meanings(self) -> list[Meaning]:
        return self.decode(self.differences.shift[None], MOST_DECODINGS)[0]

    @cached_property
    def opposite(self) -> list[Meaning]:
        """What the fine-tune moved away from."""
        return self.decode(-self.differences.shift[None], MOST_DECODINGS)[0]

    def decode(self, shifts: Float[Tensor, "row layer width"], most: int = 1) -> list[list[Meaning]]:
        """Shifts at all of the model's layers, read at the pooled ones."""
        if not self.pooled:
            return [[] for _ in shifts]
        return self.dictionary.read(shifts[:, self.pooled], self.pooled, most, self._tests(len(shifts)))

    def cosine(self, meaning: Meaning, sign: int = 1) -> Estimate:
        """With an interval over the texts."""
        counts = self.differences.counts
        parts = self.dictionary.parts(meaning, sign * self.differences.shifts[:, self.pooled], counts, self.pooled)
        return bootstrap([parts * counts / counts.mean(), counts / counts.mean()], None, np.divide)

    def by_layer(self, words: int = 5) -> pd.DataFrame:
        """The mean difference at each layer: its size, its decoding, and as many `words` from each baseline."""
        differences, rows = self.differences, []
        baselines = self.baselines(self.moved, words) if self.moved else {"logit_lens": {}, "patchscopes": {}}
        for layer in range(self.base.depth):
            weighted = [differences.sizes[:, layer] * differences.counts, differences.counts]
            size = bootstrap(weighted, None, np.divide)
            found = self._at(differences.shift[None, layer], layer, len(self.read), 2)[0]
            rows.append(
                {"layer": layer, **{f"size{end}": value for end, value in size.columns().items()}}
                | {"rounding": float(self.rounding.sizes[layer]), "moved": layer in self.moved}
                | {
                    "decoding": " ".join(meaning.text for meaning in found),
                    "cosine": found[0].cosine if found else None,
                }
                | {name: listed.get(layer, []) for name, listed in baselines.items()}
            )
        return pd.DataFrame(rows)

    def baselines(self, layers: Sequence[int], count: int) -> dict[str, dict[int, list[str]]]:
        """The likeliest words of the mean difference, from the same vocabulary as the decodings'."""
        vectors = self.differences.raw[list(layers)]
        with torch.no_grad():
            scores = {"logit_lens": unembed(self.base, vectors), "patchscopes": patchscope(self.base, vectors, layers)}
        return {
            name: dict(zip(layers, self.dictionary.likeliest(logits, count), strict=True))
            for name, logits in scores.items()
        }

    def by_token(self, passages: Sequence[Passage], layers: Sequence[int]) -> pd.DataFrame:
        """A row for each kept token and layer, in that order."""
        before, after = (residuals(model, passages, layers) for model in (self.base, self.tuned))
        shifts, cells = shift(after, before), before[..., 0].numel()
        found = [self._at(shifts[:, place], layer, cells) for place, layer in enumerate(layers)]
        meanings = [each[0] if each else None for token in zip(*found, strict=True) for each in token]
        return pd.DataFrame(
            {
                "size": ((after - before).norm(dim=-1) / before.norm(dim=-1)).flatten().numpy(),
                "change": [meaning.text if meaning else "" for meaning in meanings],
                "change_cosine": [meaning.cosine if meaning else None for meaning in meanings],
            }
        )

    def _at(self, shifts: Float[Tensor, "row width"], layer: int, cells: int, most: int = 1) -> list[list[Meaning]]:
        if layer not in self.read:
            return [[] for _ in shifts]
        return self.dictionary.read(shifts[:, None], [layer], most, self._tests(cells))

    def _tests(self, cells: int) -> int:
        """Unless the mean has a meaning, a part of the difference must stand out from all the parts that are read."""
        return 1 if cells == 1 or self.meanings else cells


def dictionary_of(reader: "NLA", topics: Sequence[str] = ()) -> Dictionary:
    if not isinstance(reader.autoencoder, Compact) or reader.blueprint is None:
        raise NLAError("Only the compact recipe reads differences. Give a run of `nla train` with its default recipe.")
    return Dictionary(reader.autoencoder.reconstructor, more_topic_lines(reader.blueprint.topics, topics))
