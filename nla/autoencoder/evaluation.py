"""FVE on held-out documents, beside its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from nla.autoencoder.controls import Control
from nla.autoencoder.description import Description
from nla.autoencoder.examples import Batch, Examples
from nla.autoencoder.geometry import Vectors
from nla.autoencoder.reader import NLA
from nla.probes.bootstrap import Estimate
from nla.probes.variance import fve, fve_gain
from nla.runs.chance import keyed

FIRST_POSITION = 12
VECTORS_PER_PASSAGE = 4


@dataclass(frozen=True)
class Attempt:
    """Decodings of the trial's vectors, and what the reader's own reconstructor makes of them."""

    texts: list[str]
    predictions: Vectors


class Trial:
    """Fixed held-out vectors of one layer. Controls and probes are fitted on `training`, which has other documents."""

    def __init__(self, reader: NLA, held_out: Examples, training: Examples, layer: int, count: int, seed: int) -> None:
        self.reader, self.lexicon, self.layer, self.seed = reader, reader.autoencoder.lexicon, layer, seed
        self.held_out, self.training = held_out, training
        offsets = torch.tensor(held_out.index["offset"].to_numpy())
        # Where texts are short, their later half stands in.
        pool = (offsets >= min(FIRST_POSITION, int(offsets.median()))).nonzero()[:, 0]
        self.rows = pool[keyed(seed, "trial").permutation(len(pool))[:count]]
        self.batch = held_out.batch(self.rows, layer)
        self.vectors, self.documents = self.batch.vectors.cpu(), held_out.documents[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def attempt(self, reader: NLA) -> Attempt:
        """Greedy decodings."""
        texts = reader.describe(self.vectors, self.layer)
        return Attempt(texts, reader.reconstruct(texts, self.layer))

    def fve(self, predictions: Vectors) -> Estimate:
        """Of predictions for the first vectors, or for all."""
        return fve(predictions, self.vectors[: len(predictions)], self.documents[: len(predictions)])

    def gain(self, after: Vectors, before: Vectors) -> Estimate:
        count = len(after)
        return fve_gain(after, before[:count], self.vectors[:count], self.documents[:count])

    def control(self, quoted: int | None, layers: Sequence[int] | None = None) -> Control:
        pairs = len(self) * 2 // (5 if layers else 3)
        geometry = self.reader.autoencoder.geometry
        return Control(geometry, self.lexicon, self.training, layers or [self.layer], quoted, max(32, pairs))

    @cached_property
    def last_token(self) -> Control:
        return self.control(1, self.held_out.layers)

    @cached_property
    def independent(self) -> Control:
        return self.control(None)

    def scores(self, warm: Attempt, final: Attempt) -> dict[str, Any]:
        """The headline figures, and whether the independent reconstructor shares RL's gain."""
        judged = [self.independent.predict(self.held_out, self.batch, each.texts) for each in (warm, final)]
        last_token = self.last_token.predict(self.held_out, self.batch)
        parsed = [Description.parse(text) for text in final.texts]
        unquoted = [str(Description(each.topic, "", each.expected)) for each in parsed]
        gain, judged_gain = self.gain(final.predictions, warm.predictions), self.gain(judged[1], judged[0])
        return {
            "fve": {
                "warm_start": self.fve(warm.predictions),
                "final": self.fve(final.predictions),
                # The rows are in random order, so each vector meets a stranger's decoding.
                "shuffled": self.fve(final.predictions.roll(1, 0)),
                "last_token": self.fve(last_token),
                "last_five": self.fve(self.control(5).predict(self.held_out, self.batch)),
                "independent": self.fve(judged[1]),
                "without_quote": self.fve(self.reader.reconstruct(unquoted, self.layer)),
                "topic_alone": self.fve(self.reader.reconstruct([each.topic for each in parsed], self.layer)),
            },
            "gain": {
                "over_last_token": self.gain(final.predictions, last_token),
                "rl": gain,
                "rl_independent": judged_gain,
                "unshared": gain.low > 0 and judged_gain.low <= 0,
            },
        }

    def by_layer(self, final: Attempt, count: int) -> pd.DataFrame:
        """FVE and the last-token control at each layer, on the first `count` vectors; at the trial's own, on all."""
        table = []
        others = [layer for layer in self.held_out.layers if layer != self.layer]
        for layer, batch, predictions in [(self.layer, self.batch, final.predictions), *self._others(others, count)]:
            vectors, documents = batch.vectors.cpu(), self.held_out.documents[batch.rows]
            control = self.last_token.predict(self.held_out, batch)
            measured = {
                "fve": fve(predictions, vectors, documents),
                "last_token": fve(control, vectors, documents),
                "gain": fve_gain(predictions, control, vectors, documents),
            }
            columns = {
                name + suffix: number for name, each in measured.items() for suffix, number in each.columns().items()
            }
            table.append({"layer": layer, "vectors": len(vectors), **columns})
        return pd.DataFrame(table).sort_values("layer", ignore_index=True)

    def table(self, final: Attempt) -> pd.DataFrame:
        """Each vector's context and decoding, under ids that stay the same from run to run."""
        index = self.held_out.index.iloc[self.rows.numpy()]
        scores = self.reader.autoencoder.geometry.explained(
            final.predictions.to(self.batch.vectors), self.batch.vectors, self.batch.layers
        )
        return pd.DataFrame(
            {
                "document": [f"{document:014x}" for document in index["document"]],
                "position": index["position"].to_numpy(),
                "layer": self.layer,
                "context": self.lexicon.spell([self.held_out.around(row)[0] for row in self.rows.tolist()]),
                "decoding": final.texts,
                "fve": scores.tolist(),
                "cosine": torch.cosine_similarity(final.predictions, self.vectors).tolist(),
            }
        )

    def _others(self, layers: Sequence[int], count: int) -> list[tuple[int, Batch, Vectors]]:
        batches = [(layer, self.held_out.batch(self.rows[:count], layer)) for layer in layers]
        return [(n, b, self.reader.reconstruct(self.reader.describe(b.vectors, n), n)) for n, b in batches]
