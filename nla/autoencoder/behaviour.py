"""Tests of decodings that run the target model: continuations, splicing, fluency, steering and rewording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from nla.autoencoder.compact.reconstructor import LEAD
from nla.autoencoder.description import Description
from nla.autoencoder.evaluation import Attempt, Trial
from nla.autoencoder.geometry import Vectors
from nla.autoencoder.steering import changes, continue_with, random_like
from nla.models.hooks import Point, hooked, logits_at
from nla.models.scoring import score_ids
from nla.models.tokens import batches, encode, pad
from nla.models.writer import Writer
from nla.probes.bootstrap import Estimate, bootstrap
from nla.runs.chance import keyed

CHOICES = 10
CONTINUATION_TOKENS = 8
REWORDING = """Rewrite a note as one sentence. Copy the words in quotation marks exactly.

Note: Cricket. Reading "India won by 35". Expects "runs", "wickets" or ".".
Sentence: A text about cricket says "India won by 35", and next may come "runs", "wickets" or ".".

Note: Space. Reading ", the moons of". Expects "Jupiter", "the" or "Mars".
Sentence: After ", the moons of" in a passage on space, the model predicts "Jupiter", "the" or "Mars".

Note: {text}
Sentence:"""


def continuation(trial: Trial, texts: Sequence[str], count: int) -> dict[str, Estimate]:
    """How often the true next tokens are picked from ten, by the target model reading only the decoding.

    A choice's score is its log-probability after the decoding, less that after no text. The others come from other
    documents. The control reads the true last token in place of the decoding.
    """
    model, held_out = trial.lexicon.model, trial.held_out
    sides = [held_out.around(row) for row in trial.rows.tolist()]
    usable = [item for item, (_, after) in enumerate(sides) if len(after) >= CONTINUATION_TOKENS]
    generator, documents, lineups = keyed(trial.seed, "continuation"), trial.documents.tolist(), {}
    for item in usable[:count]:
        others = [other for other in usable if documents[other] != documents[item]]
        if len(others) >= CHOICES - 1:
            # The truth goes last, so that a tie is not a win.
            lineups[item] = [*generator.choice(others, CHOICES - 1, replace=False).tolist(), item]
    if not lineups:
        return {}
    choices = [sides[other][1][:CONTINUATION_TOKENS] for lineup in lineups.values() for other in lineup]
    lead = encode(model.tokenizer, [LEAD])[0]
    unprompted = score_ids(model, [lead] * len(choices), choices)
    prompts = {
        "decoding": encode(model.tokenizer, [_as_prompt(texts[item]) for item in lineups]),
        "last_token": [lead + sides[item][0][-1:] for item in lineups],
    }
    found = {}
    for name, rows in prompts.items():
        lift = score_ids(model, [row for row in rows for _ in range(CHOICES)], choices) - unprompted
        found[name] = bootstrap(lift.view(-1, CHOICES).argmax(1) == CHOICES - 1, trial.documents[list(lineups)])
    return found


@torch.no_grad()
def splice(trial: Trial, final: Attempt, count: int) -> dict[str, Estimate]:
    """KL from the model's next-token distribution, in nats, with a reconstruction in place of the activation."""
    vectors = trial.vectors[:count]
    stand_ins = {
        "decoding": final.predictions[:count],
        "last_token": trial.last_token.predict(trial.held_out, trial.held_out.batch(trial.rows[:count], trial.layer)),
        "shuffled": final.predictions.roll(1, 0)[:count],
    }
    clean, found = _next_token(trial, vectors), {}
    for name, directions in stand_ins.items():
        spliced = _next_token(trial, normalize(directions, dim=-1) * vectors.norm(dim=-1, keepdim=True))
        found[name] = bootstrap(
            kl_div(spliced, clean, reduction="none", log_target=True).sum(-1), trial.documents[:count]
        )
    return found


def fluency(trial: Trial, texts: Sequence[str], count: int) -> dict[str, Estimate]:
    """The target's loss per token on the quotes, beside the true quotes and their tokens in random order."""
    model, lexicon, generator = trial.lexicon.model, trial.lexicon, keyed(trial.seed, "fluency")
    truths = [description.quote for description in lexicon.describe(trial.held_out.labels[trial.rows[:count]])]
    kinds = {
        "decoding": encode(
            model.tokenizer, [Description.parse(text).quote or text for text in texts[:count]], opening=False
        ),
        "true": encode(model.tokenizer, truths, opening=False),
    }
    kinds["scrambled"] = [generator.permutation(row).tolist() for row in kinds["true"]]
    lead, found = encode(model.tokenizer, [LEAD])[0], {}
    for name, rows in kinds.items():
        columns = [(-score_ids(model, [lead] * len(rows), rows)).tolist(), [max(1, len(row)) for row in rows]]
        found[name] = bootstrap(columns, trial.documents[:count], lambda loss, tokens: loss / tokens)
    return found


def steering(trial: Trial, texts: Sequence[str], count: int) -> dict[str, dict[str, Estimate]]:
    """How often an edit changes what the model writes next as it should, beside a random change of the same norm.

    In `word`, only the expectation is edited, to a random word that the model must then write. In `swap`, the whole
    decoding becomes another vector's, and the model must write what it would have written after that vector.
    """
    lexicon, generator = trial.lexicon, keyed(trial.seed, "steering")
    likeliest = trial.held_out.labels[:, lexicon.slots.expectation.start]
    spellings = {lexicon.spellings[token] for token in likeliest.tolist()}
    pool = sorted(word for word in spellings if word[0:1] == " " and word[1:].isalpha() and len(word) > 4)
    own, items = likeliest[trial.rows].tolist(), range(min(count, len(texts)))
    targets = generator.choice(pool, len(items)).tolist() if pool else []
    tasks = {
        "word": {i: (_expecting(texts[i], word), lexicon.token_of(word)) for i, word in enumerate(targets)},
        "swap": {i: (texts[i - 1], own[i - 1]) for i in items if own[i - 1] != own[i]},
    }
    return {name: _steered(trial, texts, edits) if edits else {} for name, edits in tasks.items()}


def _steered(trial: Trial, texts: Sequence[str], edits: dict[int, tuple[str, int]]) -> dict[str, Estimate]:
    items, (edited, wanted) = list(edits), zip(*edits.values(), strict=True)
    change = changes(trial.reader, [texts[item] for item in items], edited, trial.vectors[items], trial.layer)
    prompts, found = [trial.held_out.around(row)[0] for row in trial.rows[items].tolist()], {}
    for name, pushes in {"edit": change, "random": random_like(change, trial.seed)}.items():
        written = continue_with(trial.lexicon.model, prompts, trial.layer, pushes, new_tokens=1)
        hits = [row == [token] for token, row in zip(wanted, written, strict=True)]
        found[name] = bootstrap(hits, trial.documents[items])
    return found


def reworded(trial: Trial, final: Attempt, writer: Writer, count: int) -> tuple[dict[str, Any], list[str]]:
    """FVE after another model has put each decoding in its own words, beside the same decodings as they were."""
    originals = final.texts[:count]
    rewrites = writer([REWORDING.format(text=text) for text in originals])
    pairs = list(zip(originals, rewrites, strict=True))
    return {
        "fve": trial.fve(trial.reader.reconstruct(rewrites, trial.layer)),
        "original": trial.fve(final.predictions[:count]),
        "changed": sum(old != new for old, new in pairs) / len(pairs),
        "quote_kept": sum(Description.parse(old).quote.strip() in new for old, new in pairs) / len(pairs),
    }, rewrites


def _as_prompt(text: str) -> str:
    description = Description.parse(text)
    if not description.quote:
        return text or LEAD
    hints = " ".join(word.strip() for word in description.expected)
    return f"{description.topic} ({hints}) {LEAD}{description.quote}"


def _expecting(text: str, word: str) -> str:
    description = replace(Description.parse(text), expected=(word,))
    return str(description) if text.endswith('".') else description.open_ended()


def _next_token(trial: Trial, vectors: Vectors) -> Tensor:
    """Next-token log-probabilities after each context, with its last activation replaced."""
    model = trial.lexicon.model
    contexts = [trial.held_out.around(row)[0] for row in trial.rows[: len(vectors)].tolist()]
    found: dict[int, Tensor] = {}
    for batch in batches([len(context) for context in contexts], model.device):
        ids, mask = pad([contexts[row] for row in batch], model.device)
        last = torch.arange(ids.shape[1], device=ids.device) == mask.sum(1, keepdim=True) - 1

        def swap(_point: Point, output: Tensor, last: Tensor = last, batch: list[int] = batch) -> Tensor:
            return output.index_put((last,), vectors[batch].to(output))

        with hooked(model, [("residual", trial.layer)], swap):
            found.update(zip(batch, logits_at(model, ids, last).log_softmax(-1).cpu(), strict=True))
    return torch.stack([found[row] for row in range(len(contexts))])
