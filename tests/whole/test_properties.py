"""Seeded random inputs, each against a plain account of what should happen."""

import random
from contextlib import suppress

import pytest
import torch

import nla
from nla.activations import capture
from nla.activations.store import StoreWriter
from nla.data import lists
from nla.models import tokens
from nla.models.sampling import sample
from nla.models.scoring import score_ids

CPU = torch.device("cpu")


@pytest.fixture(params=range(6))
def chance(request):
    return random.Random(request.param)


def related_rows(chance, count):
    """Many begin alike, and id 0, which pads, is among them."""
    rows = [[chance.randrange(4)]]
    for _ in range(count - 1):
        parent = chance.choice(rows)
        rows.append(parent[: chance.randint(0, 40)] + [chance.randrange(4) for _ in range(chance.randint(1, 20))])
    return rows


def test_padding_loses_and_adds_nothing(chance):
    rows, left = [*related_rows(chance, 20), []], chance.random() < 0.5
    ids, mask = tokens.pad(rows, CPU, left)
    assert [own[kept.bool()].tolist() for own, kept in zip(ids, mask, strict=True)] == rows
    assert mask.equal(mask.sort(descending=not left).values)


def test_batches_hold_each_row_once_within_their_budget(chance):
    lengths = [int(chance.paretovariate(0.5)) for _ in range(chance.randint(0, 400))]
    found = list(tokens.batches(lengths, CPU))
    assert sorted(row for batch in found for row in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * max(lengths[row] for row in b) <= tokens.CPU_BATCH_TOKENS for b in found)


def test_a_row_scores_and_continues_the_same_in_any_company(chance, tiny, monkeypatch):
    model = nla.Model.load(tiny(chance.choice(["llama", "gpt2", "gemma2", "bloom"])), "float32")
    monkeypatch.setattr(tokens, "CPU_BATCH_TOKENS", chance.choice([16, 100, 1000]))
    contexts, answers = related_rows(chance, 24), [row[:3] for row in related_rows(chance, 24)]
    expected = [
        model.module(torch.tensor([c + a])).logits[0, len(c) - 1 :].log_softmax(-1)[range(len(a)), a].sum()
        for c, a in zip(contexts, answers, strict=True)
    ]
    assert torch.allclose(score_ids(model, contexts, answers), torch.stack(expected), atol=1e-4)
    assert sample(model, contexts[:8], 4, 0) == [sample(model, [row], 4, 0)[0] for row in contexts[:8]]


def test_a_store_is_the_same_however_it_was_chunked_and_stopped(chance, model, monkeypatch):
    texts = [*chance.sample(lists.openings(), 30), "é😀" * 40]
    options = {"window": chance.randint(4, 40), "positions": slice(chance.randint(0, 2), None, chance.randint(1, 3))}
    whole, append = nla.capture(model, texts, **options), StoreWriter.append

    def failing(writer, *chunk):
        if chance.random() < 0.3:
            with (writer.folder / "residual.1.bin").open("ab") as file:
                file.write(chance.randbytes(chance.randint(1, 999)))
            raise KeyboardInterrupt
        return append(writer, *chunk)

    monkeypatch.setattr(StoreWriter, "append", failing)
    monkeypatch.setattr(capture, "CHUNK_TOKENS", chance.randint(1, 100))
    store = None
    while store is None:
        with suppress(KeyboardInterrupt):
            store = nla.capture(model, texts, out="store", **options)
    rows = chance.choices(range(len(whole)), k=50)
    assert store.index.equals(whole.index) and torch.allclose(
        store.vectors(1, rows=rows), whole.vectors(1)[rows], atol=1e-5
    )
