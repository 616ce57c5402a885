"""Membership scores: how much a text looks like one that a model was trained on. Higher is always more so."""

import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from nla.models.model import Model
from nla.models.passes import Logits, Rows, over_logits
from nla.models.scoring import score_ids
from nla.models.tokens import encode, opening_ids, spell, start_id

LOWEST_SHARE = 0.2


def within(model: Model, texts: Sequence[str], window: int) -> list[str]:
    """Each text's first `window` tokens."""
    rows = encode(model.tokenizer, texts, opening=False)
    return [
        text if len(ids) <= window else spell(model.tokenizer, [ids[:window]])[0]
        for text, ids in zip(texts, rows, strict=True)
    ]


@torch.no_grad()
def membership(model: Model, texts: Sequence[str], reference: Model | None = None, prefix: str = "") -> pd.DataFrame:
    """One pass over each text gives `loss`, `zlib`, `min_k`, `min_k_plus` and `extraction`.

    A `reference` model adds its own pass and score. A `prefix` of text that is known not to be a member adds
    `recall`; the prefix is read once for all the texts.
    """
    start, answers = _start(model), encode(model.tokenizer, texts, opening=False)
    rows, found = [[*start, *ids[:-1]] for ids in answers], {}

    def add(numbers: list[int], logits: Logits) -> None:
        for row, own in zip(numbers, logits.split([len(answers[row]) for row in numbers]), strict=True):
            found[row] = _scores(own, torch.tensor(answers[row], device=own.device))
        bar.update(len(numbers))

    with tqdm(desc="score", total=len(rows), unit="text", delay=5, leave=False) as bar:
        over_logits(model, rows, [range(len(ids)) for ids in answers], add)
    table = pd.DataFrame([found[row] for row in range(len(rows))])
    table["zlib"] = table["loss"] / [len(zlib.compress(text.encode())) for text in texts]
    if reference is not None:
        theirs = encode(reference.tokenizer, texts, opening=False)
        table["reference"] = table["loss"] - _mean_logs(reference, _start(reference), theirs)
    if prefix:
        table["recall"] = _mean_logs(model, encode(model.tokenizer, [prefix])[0], answers) / table["loss"].clip(
            upper=-1e-9
        )
    return table


def _scores(logits: torch.Tensor, tokens: torch.Tensor) -> dict[str, float]:
    logs = logits.log_softmax(-1).clamp_(min=-1e4)
    own, chances = logs.gather(1, tokens[:, None])[:, 0], logs.exp()
    greedy = logs.max(-1).values == own
    mean = torch.einsum("tv,tv->t", chances, logs)
    deviation = torch.einsum("tv,tv->t", chances, logs.sub_(mean[:, None]).square_()).sqrt().clamp(min=1e-6)
    count = max(1, int(LOWEST_SHARE * len(own)))
    return {
        "loss": float(own.mean()),
        "min_k": float(own.topk(count, largest=False).values.mean()),
        "min_k_plus": float(((own - mean) / deviation).topk(count, largest=False).values.mean()),
        # Given the text up to some token, greedy decoding writes the rest exactly if each later token is the likeliest.
        "extraction": float(greedy.flip(0).cumprod(0).sum() / len(own)),
    }


def _start(model: Model) -> list[int]:
    return opening_ids(model.tokenizer) or [start_id(model.tokenizer)]


def _mean_logs(model: Model, context: list[int], answers: Rows) -> np.ndarray:
    return score_ids(model, [context] * len(answers), answers).numpy() / [len(ids) for ids in answers]
