"""How often what a decoding states is true, beside chance and a linear probe; and whether trust tracks truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nla.autoencoder.description import Description, words
from nla.autoencoder.evaluation import Trial
from nla.autoencoder.lexicon import Lexicon, Slots
from nla.autoencoder.reader import Decoding
from nla.autoencoder.steering import random_like
from nla.models.tokens import encode
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.linear import fit_probe

PROBE_ROWS = 20_000
UNSTATED = -1
FEWEST_TO_COMPARE = 20


def claim_slots(slots: Slots) -> dict[str, int]:
    earlier = {"previous_token": Slots.CURRENT + 1, "token_before_that": Slots.CURRENT + 2}
    quoted = {name: slot for name, slot in earlier.items() if slot < slots.quote.stop}
    return {"topic": Slots.TOPIC, "current_token": Slots.CURRENT, **quoted, "expectation": slots.expectation.start}


def stated(lexicon: Lexicon, texts: Sequence[str]) -> Tensor:
    """What each text says, as a row of slots. It is read from the string, so any recipe's text can be judged."""
    parsed = [Description.parse(text) for text in texts]
    rows = torch.full((len(texts), len(lexicon.slots)), UNSTATED)
    quotes = encode(lexicon.model.tokenizer, [description.quote for description in parsed], opening=False)
    for row, description, quote in zip(rows, parsed, quotes, strict=True):
        topic = lexicon.topic_of(description.topic)
        row[Slots.TOPIC] = UNSTATED if topic is None else topic
        for part, ids in (
            (lexicon.slots.quote, quote[::-1]),
            (lexicon.slots.expectation, map(lexicon.token_of, description.expected)),
        ):
            for slot, token in zip(range(part.start, part.stop), ids, strict=False):
                row[slot] = token
    return rows


def accuracy(trial: Trial, texts: Sequence[str]) -> dict[str, Estimate]:
    """The share of each kind of claim that is right, for the first vectors of the trial."""
    right = stated(trial.lexicon, texts) == trial.held_out.labels[trial.rows[: len(texts)]]
    return {
        name: bootstrap(right[:, slot], trial.documents[: len(texts)])
        for name, slot in claim_slots(trial.lexicon.slots).items()
    }


def claims(trial: Trial, texts: list[str]) -> dict[str, Any]:
    """For each kind of claim: the decodings, chance (the decodings of other vectors), and a linear probe."""
    geometry, training, lexicon = trial.reader.autoencoder.geometry, trial.training, trial.lexicon
    fitting = training.batch(training.spread(trial.layer, PROBE_ROWS), trial.layer)
    inputs, held_inputs = (geometry.whiten(batch.vectors, batch.layers).cpu() for batch in (fitting, trial.batch))
    own, chance, found = accuracy(trial, texts), accuracy(trial, [texts[-1], *texts[:-1]]), {}
    for name, slot in claim_slots(lexicon.slots).items():
        codes = None if slot == Slots.TOPIC else lexicon.codes(slot).cpu()
        probe = fit_probe(inputs, training.labels[fitting.rows, slot], training.documents[fitting.rows], codes)
        right = probe(held_inputs) == trial.held_out.labels[trial.rows, slot]
        found[name] = {"decoding": own[name], "chance": chance[name], "probe": bootstrap(right, trial.documents)}
    return found


def invented(text: str, source: str) -> list[str]:
    """The quoted words of a decoding that are not in the text that the model had read."""
    quote, known = Description.parse(text).quote, source.casefold()
    whole = set(words(known))
    # A quote may begin in the middle of a word.
    partial = quote[:1].isalnum()
    return [
        word for i, word in enumerate(words(quote)) if word.casefold() not in (known if partial and i == 0 else whole)
    ]


def wording(trial: Trial, texts: Sequence[str]) -> dict[str, Any]:
    """Repetition and invention in the quotes, beside the true quotes and other vectors' quotes."""
    lexicon, rows = trial.lexicon, trial.rows
    sources = lexicon.spell([trial.held_out.around(row)[0] for row in rows.tolist()])
    truths = [str(description) for description in lexicon.describe(trial.held_out.labels[rows])]

    def repeating(decodings: Sequence[str]) -> Estimate:
        quoted = [words(Description.parse(text).quote.casefold()) for text in decodings]
        return bootstrap([len(set(each)) < len(each) for each in quoted], trial.documents)

    def inventing(decodings: Sequence[str]) -> Estimate:
        made_up = [len(invented(text, source)) for text, source in zip(decodings, sources, strict=True)]
        total = [len(words(Description.parse(text).quote)) for text in decodings]
        return bootstrap([made_up, total], trial.documents, _ratio)

    return {
        "repeating": {"decoding": repeating(texts), "true": repeating(truths)},
        "invented": {"decoding": inventing(texts), "chance": inventing([texts[-1], *texts[:-1]])},
        "distinct": len(set(texts)) / len(texts),
    }


def trust(trial: Trial, decodings: Sequence[Decoding]) -> dict[str, Any]:
    """Accuracy where each signal says to trust a claim and where it does not, and their difference."""
    said = stated(trial.lexicon, [decoding.text for decoding in decodings])
    sampled = stated(trial.lexicon, [text for each in decodings for text in each.samples]).unflatten(0, (len(said), -1))
    scores = torch.tensor([decoding.cosine for decoding in decodings])
    # Ordinary vectors are too seldom marked to compare, so noise of any size up to half their norm is added.
    sizes = torch.rand(len(trial), 1, generator=torch.Generator().manual_seed(trial.seed)) / 2
    noisy = trial.reader.decode(trial.vectors + sizes * random_like(trial.vectors, trial.seed), trial.layer)
    familiar = torch.tensor([not decoding.unfamiliar for decoding in noisy])
    return {
        "high_score": _contrast(trial, said, (scores > scores.median())[:, None]),
        "recurs": _contrast(trial, said, (sampled == said[:, None]).float().mean(1) > 0.5),
        "familiar": _contrast(trial, stated(trial.lexicon, [each.text for each in noisy]), familiar[:, None]),
    }


def alarms(trial: Trial) -> dict[str, Estimate]:
    """How often the mark for unfamiliar vectors is raised: on held-out ones, and on random ones of the same norm."""
    geometry, layers = trial.reader.autoencoder.geometry, trial.batch.layers
    kinds = {"held_out": trial.vectors, "random": random_like(trial.vectors, trial.seed)}
    marks = {name: geometry.unfamiliar(vectors.to(layers.device), layers) for name, vectors in kinds.items()}
    return {name: bootstrap(marked.cpu(), trial.documents) for name, marked in marks.items()}


def _contrast(trial: Trial, said: Tensor, trusted: Tensor) -> dict[str, Any]:
    right, found = said == trial.held_out.labels[trial.rows], {}
    for name, slot in claim_slots(trial.lexicon.slots).items():
        yes, hit = trusted.expand_as(right)[:, slot].numpy(), right[:, slot].numpy()
        if min(yes.sum(), (~yes).sum()) >= FEWEST_TO_COMPARE:
            columns = [hit & yes, yes, hit & ~yes, ~yes]
            found[name] = {
                "share_trusted": float(yes.mean()),
                "trusted": bootstrap(columns[:2], trial.documents, _ratio),
                "others": bootstrap(columns[2:], trial.documents, _ratio),
                "difference": bootstrap(columns, trial.documents, lambda a, b, c, d: _ratio(a, b) - _ratio(c, d)),
            }
    return found


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1e-12)
