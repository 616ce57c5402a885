"""What intermediate layers would answer: by the logit lens, the tuned lens, the NLA, and mentions in its decodings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from nla.activations.snapshots import Snapshot
from nla.autoencoder.reader import NLA
from nla.learning.tuned_lens import TunedLens, fit_lens
from nla.models.lenses import unembed
from nla.models.model import Model
from nla.probes.mentions import Mentions, mention_signal

Cell = tuple[int, str]


@dataclass(frozen=True)
class Questions:
    """Texts with their options, and the probability that the model gives each."""

    texts: list[str]
    options: list[list[str]]
    probabilities: list[np.ndarray]
    groups: np.ndarray
    aliases: Mapping[str, Sequence[str]]

    def rows(self, rows: Sequence[int] | np.ndarray) -> "Questions":
        texts, options, chances = (
            [each[row] for row in rows] for each in (self.texts, self.options, self.probabilities)
        )
        return Questions(texts, options, chances, self.groups[rows], self.aliases)  # type: ignore[arg-type]


@dataclass(frozen=True)
class MentionSweep:
    cells: dict[Cell, Mentions]
    best: Cell
    confirmed: Mentions
    """The best cell again, on examples that had no part in choosing it."""
    rows: np.ndarray
    decodings: list[list[str]]
    """Those examples, and their samples."""


def lens_from(model: Model, snapshot: Snapshot, steps: int, seed: int) -> TunedLens:
    """A tuned lens, fitted to every token of a snapshot that ends with the last layer."""
    columns = [snapshot.positions.index(name) for name in snapshot.tokens]
    return fit_lens(model, snapshot.vectors[:, columns].transpose(1, 2).flatten(1, 2), steps, seed)


@torch.no_grad()
def read_out(
    lens: TunedLens, reader: NLA | None, snapshot: Snapshot, position: str, candidates: Sequence[Sequence[int]] = ()
) -> pd.DataFrame:
    """A row for each readout, layer and text: its likeliest `token`, whether that is the model's, and the `kl` from
    the model's prediction. Among a text's `candidates`, it gives its `choice`, and the probability of them all."""
    model, tables = lens.model, []
    final = unembed(model, snapshot.at(model.depth - 1, position)).log_softmax(-1)
    for place, layer in enumerate(snapshot.layers):
        vectors = snapshot.at(layer, position)
        logits: dict[str, Tensor | None] = {
            "logit lens": unembed(model, vectors),
            "tuned lens": lens(vectors[None], slice(place, place + 1))[0],
            "NLA": reader.expectations(vectors, layer) if reader and layer in reader.layers else None,
        }
        for name, own in logits.items():
            if own is not None:
                logs, truth = own.log_softmax(-1), final[:, : own.shape[1]]
                columns = {
                    "token": logs.argmax(-1),
                    "same_token": logs.argmax(-1) == truth.argmax(-1),
                    "kl": (truth.exp() * (truth - logs)).nan_to_num().sum(-1),
                }
                if candidates:
                    among = [logs[row, ids] for row, ids in enumerate(candidates)]
                    columns["choice"] = torch.stack([each.argmax() for each in among])
                    columns["on_options"] = torch.stack([each.exp().sum() for each in among])
                table = pd.DataFrame({key: values.cpu().numpy() for key, values in columns.items()})
                tables.append(table.assign(readout=name, layer=layer, row=range(len(table))))
    return pd.concat(tables, ignore_index=True)


def sweep_mentions(
    reader: NLA,
    snapshot: Snapshot,
    cells: Sequence[Cell],
    questions: Questions,
    rows: tuple[np.ndarray, np.ndarray],
    samples: tuple[int, int],
    seed: int,
) -> MentionSweep:
    """On the first rows, every cell and then the layers around the best. On the second rows, the best of all."""

    def measure(cell: Cell, turn: int) -> tuple[Mentions, list[list[str]]]:
        own = questions.rows(rows[turn])
        decodings = reader.sample(snapshot.at(*cell)[rows[turn]], cell[0], samples[turn], seed)
        return mention_signal(decodings, own.options, own.probabilities, own.texts, own.aliases, own.groups), decodings

    def best() -> Cell:
        return max(found, key=lambda cell: found[cell].correlation.value)

    found = {cell: measure(cell, 0)[0] for cell in tqdm(cells, "mentions", unit="cell", delay=3, leave=False)}
    (layer, position), swept = best(), {cell[0] for cell in cells}
    below = max((other for other in swept if other < layer), default=-1)
    above = min((other for other in swept if other > layer), default=layer)
    between = set(range(below, above)) & set(snapshot.layers) & set(reader.layers) - swept
    found |= {(other, position): measure((other, position), 0)[0] for other in between}
    confirmed, decodings = measure(best(), 1)
    return MentionSweep(dict(sorted(found.items())), best(), confirmed, rows[1], decodings)


def spaced(layers: Sequence[int], most: int) -> list[int]:
    """At most so many layers, evenly spaced back from the last."""
    return list(layers)[:: -max(1, -(-len(layers) // most))][::-1]
