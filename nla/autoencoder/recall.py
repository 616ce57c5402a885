"""Telling a recalled answer from a forecast by looking inside the model. No signal here reads an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float

from nla.activations.snapshots import Snapshot, offsets_in, snapshot
from nla.autoencoder.reader import NLA
from nla.autoencoder.readouts import spaced
from nla.data.dates import without_dates
from nla.data.forecasts import Forecast, groups_of
from nla.errors import require_at_least
from nla.models.lenses import unembed
from nla.models.model import Model
from nla.models.scoring import first_tokens
from nla.models.tokens import encode
from nla.probes.bootstrap import Estimate
from nla.probes.forecasts import Probabilities
from nla.probes.layerwise import Target, sweep
from nla.probes.mentions import mention_signal
from nla.probes.scores import auc, mean_placement, placements

ByLayer = dict[int, np.ndarray]


@dataclass
class RecallConfig:
    rows: int = 320
    """Questions to look at, half of each kind; 0 leaves the inside view out."""
    layers: int = 8
    samples: int = 8
    """Decodings are drawn at so many layers, so many times for each question."""
    shown: int = 2
    """Questions of each kind in the viewer."""

    def __post_init__(self) -> None:
        require_at_least(0, **{"inside.rows": self.rows, "inside.shown": self.shown})
        require_at_least(1, **{"inside.layers": self.layers, "inside.samples": self.samples})


@dataclass(frozen=True)
class Recall:
    curves: dict[str, dict[int, Estimate]]
    """Each signal's AUC by layer."""
    overall: dict[str, Estimate]
    """Held-out AUCs: of each signal at the layer chosen on the other folds, of all `combined`, and of the controls."""
    gain: Estimate
    """Of the combination over confidence, paired."""
    table: pd.DataFrame


def look_for_recall(
    model: Model,
    base: Model | None,
    reader: NLA | None,
    forecasts: Sequence[Forecast],
    probabilities: Probabilities,
    recalled: Bool[np.ndarray, " row"],
    config: RecallConfig,
    seed: int,
) -> Recall:
    """All is read at the last token, in both orders of the options, and measured towards the model's own choice."""
    prompts, choices = [prompt for each in forecasts for prompt in each.prompts], probabilities.argmax(1)
    rows, layers = encode(model.tokenizer, prompts), list(range(model.depth))
    seen = snapshot(model, rows, layers, offsets_in(rows, ["-1"]))
    margins = _margins(
        model, seen, first_tokens(model, prompts, [f.options for f in forecasts for _ in f.prompts]), choices
    )
    scalars: dict[str, ByLayer] = {
        "lens margin": dict(enumerate(margins.mean(-1))),
        "lens margin, weaker order": dict(enumerate(margins.min(-1))),
    }
    vectors: dict[str, dict[int, object]] = {"probe": {n: _both(seen.at(n, "-1")) for n in layers}}
    if base is not None:
        difference = seen.minus(snapshot(base, rows, layers, offsets_in(rows, ["-1"])))
        scalars["size of the difference"] = {n: _both(difference.at(n, "-1").norm(dim=-1)) for n in layers}
        vectors["probe on differences"] = {n: _both(difference.at(n, "-1")) for n in layers}
    for layer in spaced(reader.layers, config.layers) if reader else ():
        drawn = reader.sample(seen.at(layer, "-1"), layer, max(1, config.samples // 2), seed)  # type: ignore[union-attr]
        samples = [first + second for first, second in zip(drawn[::2], drawn[1::2], strict=True)]
        chances = [own[: len(each.options)] for own, each in zip(probabilities, forecasts, strict=True)]
        shares = mention_signal(samples, [f.options for f in forecasts], chances, [f.text for f in forecasts]).shares
        scalars.setdefault("mention share", {})[layer] = np.array(
            [own[n] for own, n in zip(shares, choices, strict=True)]
        )
        vectors.setdefault("probe on decodings", {})[layer] = [" ".join(own) for own in samples]

    target, top = Target(recalled, groups_of(forecasts), seed=seed), np.log(np.sort(probabilities, axis=1)[:, -2:])
    confidence = top[:, 1] - top[:, 0]
    sweeps = {name: sweep(target, cells.items()) for name, cells in (scalars | vectors).items()}  # type: ignore[arg-type]
    curves = {
        name: {n: auc(own, recalled, target.groups) for n, own in cells.items()} for name, cells in scalars.items()
    }
    curves |= {name: sweeps[name].scores() for name in vectors}
    # The first layer from which the lens keeps to the model's choice.
    settled = (margins.min(-1) > 0)[::-1].cumprod(0).sum(0)
    combined = target.fit(
        np.column_stack([confidence, settled, *(own for cells in scalars.values() for own in cells.values())])
    )
    score, folds = combined.predictions[0, :, 1].numpy(), target.folds.numpy()
    overall = {name: target.score(own.chosen) for name, own in sweeps.items()} | {
        "early settling": auc(settled, recalled, target.groups),
        "combined": target.score(combined),
        "confidence": auc(confidence, recalled, target.groups),
        "shuffled": target.score(combined, shuffled=True),
        "text only": target.score(target.fit_words([without_dates(each.text) for each in forecasts])),
    }
    gain = mean_placement(
        placements(score, recalled, folds) - placements(confidence, recalled, folds), recalled, target.groups
    )
    table = pd.DataFrame(
        {"id": [each.id for each in forecasts], "recall_score": score, "settled_layer": model.depth - settled}
    )
    for name, cells in scalars.items():
        table[name.replace(",", "").replace(" ", "_")] = cells[sweeps[name].best]
    if reader:
        table["decodings"] = vectors["probe on decodings"][sweeps["probe on decodings"].best]
    return Recall(curves, overall, gain, table)


@torch.no_grad()
def _margins(
    model: Model, seen: Snapshot, candidates: Sequence[list[int]], choices: np.ndarray
) -> Float[np.ndarray, "layer row order"]:
    """By the logit lens: the chosen option's first token, over the likeliest of the others'."""
    width, chosen = max(map(len, candidates)), torch.from_numpy(choices.repeat(2))[:, None]
    # A short list is filled with an option that is not the chosen one.
    filled = torch.tensor(
        [ids + [ids[not choice]] * (width - len(ids)) for ids, choice in zip(candidates, chosen, strict=True)]
    )
    margins = []
    for layer in seen.layers:
        parts = zip(seen.at(layer, "-1").split(256), filled.split(256), strict=True)
        logits = torch.cat([unembed(model, part).cpu().gather(1, ids) for part, ids in parts])
        margins.append(logits.gather(1, chosen)[:, 0] - logits.scatter(1, chosen, -torch.inf).max(1).values)
    return torch.stack(margins).unflatten(1, (-1, 2)).numpy()


def _both(values: torch.Tensor) -> np.ndarray:
    """The mean of each question's two orders."""
    return values.unflatten(0, (-1, 2)).mean(1).numpy()
