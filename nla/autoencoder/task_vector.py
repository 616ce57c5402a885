"""A difference at each example's last token, as a task vector that all share and a remainder of each one's own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nla.activations.differences import shift
from nla.autoencoder.change import MOST_DECODINGS, Change
from nla.autoencoder.compact.dictionary import Meaning
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.layerwise import Target
from nla.probes.scores import correlation

FEWEST_FOR_A_HEAD = 20


@dataclass(frozen=True)
class TaskSplit:
    task: list[Meaning]
    remainders: list[str]
    shared: dict[int, Estimate]
    """The task vector's share of the summed squares, by layer; of unit vectors, or one outlier would be all."""
    heads: dict[str, dict[int, Estimate]]
    """By layer, the correlation of the probability with a head's reading of held-out examples. It is fitted to the
    `tuned` activations, and applied to those, to the `remainder` and to the `base`; `shuffled` is the remainder
    under a head fitted to shuffled probabilities."""
    table: pd.DataFrame


def split_task(change: Change, probabilities: np.ndarray, seed: int = 0) -> TaskSplit:
    base, tuned = change.differences.last
    shifts, differences = shift(tuned, base), tuned - base
    remainders, count = differences - differences.mean(0), len(differences)
    # An example is left out of the task vector that it is compared with, or few examples would share much by chance.
    left = (shifts - shifts.mean(0)).square().sum(-1) * (count / max(count - 1, 1)) ** 2
    whole = shifts.square().sum(-1).clamp(min=1e-20)
    shared = {n: bootstrap([left[:, n], whole[:, n]], None, lambda own, all: 1 - own / all) for n in change.moved}
    texts = [found[0].text if found else "" for found in change.decode(shifts - shifts.mean(0))]
    table = pd.DataFrame({"probability": probabilities, "remainder": texts})
    heads: dict[str, dict[int, Estimate]] = {}
    groups = [str(passage.ids) for passage in change.passages]
    if len(set(groups)) >= FEWEST_FOR_A_HEAD and probabilities.std() > 0:
        target = Target(probabilities, groups, classify=False, seed=seed)
        for layer in change.moved:
            centre = tuned[:, layer].mean(0)
            fit = target.fit(
                tuned[:, layer], others=[centre + remainders[:, layer], base[:, layer], centre.expand(count, -1)]
            )
            own, alone, nothing = fit.transferred[..., 0]
            # Each fold's head has its own intercept, which says nothing of the remainder.
            readings = {"tuned": fit.predictions[0, :, 0], "remainder": own[0] - nothing[0], "base": alone[0]}
            for name, reading in (readings | {"shuffled": own[1] - nothing[1]}).items():
                centred = pd.Series(reading).groupby(target.folds.numpy()).transform(lambda x: x - x.mean())
                heads.setdefault(name, {})[layer] = correlation(centred, probabilities, target.groups)
            table[f"remainder_on_head_{layer}"] = readings["remainder"].numpy()
    return TaskSplit(change.decode(shifts.mean(0, keepdim=True), MOST_DECODINGS)[0], texts, shared, heads, table)
