"""Reading the trace that a lesson leaves on unrelated prefixes: at which layer its keyword shows, and what it says."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from nla.activations.snapshots import MEAN, offsets_in, snapshot
from nla.autoencoder.change import dictionary_of
from nla.autoencoder.description import Description
from nla.autoencoder.reader import NLA
from nla.data.samples import Sample
from nla.models.lenses import unembed
from nla.models.model import Model
from nla.models.tokens import encode_pairs, spell
from nla.probes.layerwise import Sweep, Target, sweep

SHOWS_WITHIN = 20
DECODINGS = 2


@torch.no_grad()
def read_traces(
    model: Model, traces: Float[np.ndarray, "row 2 layer width"], keywords: Sequence[Sequence[str]], reader: NLA | None
) -> pd.DataFrame:
    """A row for each trace and layer. A trace's first keyword is its own, and any others are its control.

    A keyword stands as its first token. It `shows` if that is among the logit lens's first few, and is `named` if a
    decoding has it. Without a reader, or at a layer that it does not read, there is no decoding.
    """
    raw, shifts = torch.from_numpy(traces).unbind(1)
    said: dict[int, list[str]] = {}
    if reader:
        dictionary = dictionary_of(reader)
        for layer in reader.layers:
            found = dictionary.read(shifts[:, layer, None], [layer], DECODINGS, len(reader.layers))
            said[layer] = [" ".join(meaning.text for meaning in own) for own in found]
    rows = []
    for row, words in enumerate(keywords):
        tokens = [ids[0] for ids in encode_pairs(model.tokenizer, ["a"] * len(words), [f" {w}" for w in words])[1]]
        spellings = spell(model.tokenizer, [[token] for token in tokens])
        # Taking away the opposite's logits cancels the biases of the final norm and the head.
        logits = (unembed(model, raw[row]) - unembed(model, -raw[row])).cpu()
        ranks = (logits[:, None] >= logits[:, tokens, None]).sum(-1).numpy()
        for layer, own in enumerate(ranks):
            signs = {"shows": own <= SHOWS_WITHIN}
            if layer in said:
                expected = {word.casefold() for word in Description.parse(said[layer][row]).expected}
                signs["named"] = np.array([spelling.casefold() in expected for spelling in spellings])
            rows.append(
                {"row": row, "layer": layer, "rank": int(own[0]), "decoding": said[layer][row] if layer in said else ""}
                | {name: float(hits[0]) for name, hits in signs.items()}
                | {f"{name}_control": hits[1:].mean() if len(hits) > 1 else np.nan for name, hits in signs.items()}
            )
    return pd.DataFrame(rows)


def first_layers(layers: pd.DataFrame) -> pd.Series:
    """For each trace, the first layer at which its keyword shows, or NaN."""
    return layers[layers["shows"] > 0].groupby("row")["layer"].min().reindex(layers["row"].unique())


def probe_before(model: Model, samples: Sequence[Sample], target: Target) -> Sweep[tuple[int, str]]:
    """Probes on the untrained model's activations: just before the keyword, at its end, and over the text to there."""
    contexts, answers = encode_pairs(model.tokenizer, [s.context for s in samples], [s.answer for s in samples])
    rows = [context + answer for context, answer in zip(contexts, answers, strict=True)]
    offsets = {"context": offsets_in(contexts, ["-1"])["-1"], "keyword": offsets_in(rows, ["-1"])["-1"], MEAN: None}
    return sweep(target, snapshot(model, rows, range(model.depth), offsets).cells())
