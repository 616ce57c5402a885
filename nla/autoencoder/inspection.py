"""The lenses and the mention signal over a snapshot, each fitted or chosen on some rows and measured on the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nla.activations.snapshots import Snapshot
from nla.autoencoder.reader import NLA
from nla.autoencoder.readouts import MentionSweep, Questions, lens_from, read_out, spaced, sweep_mentions
from nla.errors import require_at_least
from nla.models.model import Model
from nla.models.scoring import first_tokens
from nla.probes.layerwise import Target
from nla.runs.chance import keyed

LENS_TOKENS = 8000


@dataclass
class InspectConfig:
    layers: int = 8
    positions: int = 3
    """Decodings are read at so many evenly spaced layers, and so many of the last positions."""
    samples: int = 8
    fresh_samples: int = 96
    """Decodings drawn for each vector, for the mention signal: at every cell, and again at the best."""
    trial: int = 64
    """Rows on which every cell's mention signal is measured."""
    fresh: int = 200
    """Other rows, on which the lenses and the best cell's mention signal are measured."""
    lens_steps: int = 16

    def __post_init__(self) -> None:
        require_at_least(
            1, **{f"inside.{name}": getattr(self, name) for name in ("layers", "positions", "samples", "fresh_samples")}
        )
        require_at_least(2, **{"inside.trial": self.trial, "inside.fresh": self.fresh})
        require_at_least(0, **{"inside.lens_steps": self.lens_steps})

    def cells(self, reader: NLA, snapshot: Snapshot) -> list[tuple[int, str]]:
        layers = spaced([layer for layer in snapshot.layers if layer in reader.layers], self.layers)
        return [(layer, position) for layer in layers for position in snapshot.tokens[-self.positions :]]


@dataclass(frozen=True)
class Inspection:
    readouts: pd.DataFrame
    """As `read_out` gives them, with each row's `position` and `group`, its token as `word`, and with options,
    whether its choice is the model's (`same_choice`) and another text's (`by_chance`)."""
    mentions: MentionSweep | None
    questions: Questions | None


def inspect(
    model: Model,
    reader: NLA | None,
    snapshot: Snapshot,
    positions: Sequence[str],
    target: Target,
    questions: Questions | None,
    config: InspectConfig,
    seed: int,
) -> Inspection:
    """The lenses read `positions`. The snapshot ends with the model's last layer."""
    order = keyed(seed, "inspection").permutation(len(target.groups))
    is_fresh = target.folds.numpy()[order] % 2 == 1
    fitting, fresh = order[~is_fresh], np.sort(order[is_fresh][: config.fresh])
    lens = lens_from(model, snapshot.rows(fitting[: LENS_TOKENS // len(snapshot.tokens)]), config.lens_steps, seed)
    asked = questions.rows(fresh) if questions else None
    candidates = first_tokens(model, asked.texts, asked.options) if asked else []
    tables = [
        read_out(lens, reader, snapshot.rows(fresh), name, candidates).assign(position=name) for name in positions
    ]
    table = pd.concat(tables, ignore_index=True)
    if asked:
        choices = np.array([each.argmax() for each in asked.probabilities])
        # No lens can tell two options apart that begin with the same token.
        clear = np.array([len(set(ids)) == len(ids) for ids in candidates])[table["row"]]
        for name, own in {"same_choice": choices, "by_chance": np.roll(choices, len(choices) // 2)}.items():
            table[name] = np.where(clear, table["choice"] == own[table["row"]], np.nan)
    words = {token: model.tokenizer.decode([token]) for token in table["token"].unique().tolist()}
    table = table.assign(
        word=table["token"].map(words), row=fresh[table["row"]], group=target.groups[fresh[table["row"]]]
    )
    mentions = None
    if reader and questions and (cells := config.cells(reader, snapshot)):
        rows, samples = (fitting[: config.trial], fresh), (config.samples, config.fresh_samples)
        mentions = sweep_mentions(reader, snapshot, cells, questions, rows, samples, seed)
    return Inspection(table, mentions, questions)
