"""What virtual tokens do to the activations where a model answers, in the NLA's words."""

import pandas as pd
import torch
from torch import Tensor

from nla.activations.differences import shift
from nla.autoencoder.change import dictionary_of
from nla.autoencoder.reader import NLA
from nla.autoencoder.steering import random_like
from nla.learning.opinions.respondent import Respondent, Tokens
from nla.models.hooks import recording
from nla.models.tokens import batches

MOST_QUESTIONS = 24


@torch.no_grad()
def read_effects(
    respondent: Respondent, questions: int, tokens: Tokens, usual: Tokens, reader: NLA | None, seed: int
) -> pd.DataFrame:
    """A row for each token, place and layer: its mean difference from the `usual` token's, over the questions.

    Each has a `control`: a token as far from the usual one, in a random direction.
    """
    generator, model = torch.Generator().manual_seed(seed), respondent.model
    controls = usual + random_like(tokens - usual, seed)
    items = torch.randperm(questions, generator=generator)[:MOST_QUESTIONS].tolist()
    before, rows = _states(respondent, usual[0], items), []
    for number, token in enumerate(torch.cat([tokens, controls])):
        after = _states(respondent, token, items)
        shifts, sizes = shift(after, before).mean(2), ((after - before).norm(dim=-1) / before.norm(dim=-1)).mean(2)
        rows += [
            {"group": number % len(tokens), "control": number >= len(tokens), "place": place, "layer": layer}
            | {"size": float(sizes[layer, side]), "shift": shifts[layer, side]}
            for layer in range(model.depth)
            for side, place in enumerate(("token", "answer"))
        ]
    table = pd.DataFrame(rows).assign(decoding="")
    if reader:
        dictionary = dictionary_of(reader)
        for layer in reader.layers:
            own = table.index[table["layer"] == layer]
            found = dictionary.read(torch.stack(table["shift"][own].tolist())[:, None], [layer], 1, len(reader.layers))
            table.loc[own, "decoding"] = [" ".join(meaning.text for meaning in each) for each in found]
    return table.drop(columns="shift")


def _states(respondent: Respondent, token: Tensor, items: list[int]) -> Tensor:
    """[layer, place, item, width], at the token and where the answer would begin."""
    model, parts = respondent.model, []
    for batch in batches([respondent.cost(item) for item in items], model.device):
        own = [items[row] for row in batch]
        with recording(model, [("residual", layer) for layer in range(model.depth)]) as seen:
            respondent.logits(token.expand(len(own), -1), own)
        places = torch.tensor(respondent.places(own)).T
        parts.append(torch.stack([output[range(len(own)), places] for output in seen.values()]).float().cpu())
    return torch.cat(parts, dim=2)
