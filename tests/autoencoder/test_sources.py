import json

import pytest
import torch
from torch.testing import assert_close

from nla import NLAError
from nla.activations.capture import read_passages
from nla.autoencoder import sources
from nla.autoencoder.examples import collect
from nla.autoencoder.lexicon import Lexicon, Slots
from nla.autoencoder.sources import split
from nla.autoencoder.topics import Topics
from nla.data import lists
from nla.data.texts import DataConfig

POINTS = [("residual", 1)]


def documents(source):
    return {passage.document for passage in source.round(0, 1000, POINTS, 1).passages}


def test_vectors_kept_while_writing_equal_a_capture_of_the_text(family_model):
    written = split(family_model, DataConfig(), 20, 0, 4).training.round(0, 4, POINTS, 2)
    index, vectors = read_passages(family_model, written.passages, POINTS, expected=2)
    assert_close(written.vectors[POINTS[0]].float(), vectors[POINTS[0]], atol=1e-3, rtol=1e-2)
    assert index.equals(written.index)


def test_no_document_is_on_both_sides_even_with_copies(model, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text * 3}) for text in lists.openings()[:60] * 2))
    data = DataConfig(str(tmp_path / "a.jsonl"))
    first = split(model, data, 16, 0, 100)
    trained, held = documents(first.training), documents(first.held_out)
    assert (len(trained), len(held)) == (50, 10) and not trained & held
    assert documents(split(model, data, 16, 0, 100, seen=trained).held_out) == held
    with pytest.raises(NLAError, match="was trained on"):
        split(model, data, 16, 0, 100, seen=trained | held)


def test_one_long_document_is_split_into_stretches(model, tmp_path):
    (tmp_path / "a.txt").write_text(" ".join(lists.openings()))
    sources = split(model, DataConfig(str(tmp_path / "a.txt"), unit="file"), 16, 0, 100)
    assert "stretches" in sources.summary and not documents(sources.training) & documents(sources.held_out)


def test_labels_and_vectors_stay_with_their_rows_across_shards(model, tiny, tmp_path):
    lexicon = Lexicon(model, ["A", "B"], Slots(quoted=3, expected=2))
    topics, source = Topics(["A", "B"], tiny("bert"), model.device), split(model, DataConfig(), 16, 0, 4).training
    examples = collect(source, lexicon, topics, tmp_path, [[0, 2], [1]], 12, lambda passages: passages / 48)
    for layer in (0, 1):
        assert not set(examples.rows(layer).tolist()) & set(examples.rows(layer, reserved=True).tolist())
        batch = examples.batch(examples.rows(layer)[::37], layer)
        for row, vector in zip(batch.rows.tolist(), batch.vectors, strict=True):
            ids = examples.around(row)[0]
            output = model.module(torch.tensor([ids]), output_hidden_states=True)
            assert_close(vector, output.hidden_states[layer + 1][0, -1], atol=1e-3, rtol=1e-2)
            likeliest = output.logits[0, -1].topk(2).indices.clamp(max=lexicon.blank).tolist()
            assert examples.labels[row, 1:].tolist() == [*ids[::-1], lexicon.blank][:3] + likeliest


def test_every_window_comes_once_and_each_document_has_its_turn(model):
    documents = {number: "The King had three daughters. " * size for number, size in enumerate([1, 3, 40, 9])}
    source = sources.Documents(model, documents, 8, 0)
    own = [source._windows(number) for number in documents]
    in_turn = [windows[turn] for turn in range(len(own[2])) for windows in own if turn < len(windows)]
    assert list(source._passages()) == in_turn and len(own[2]) > 16


def test_the_documents_that_are_drawn_fit_and_do_not_depend_on_their_order(monkeypatch):
    texts = lists.openings()
    everything = list(sources._drawn(texts).items())
    monkeypatch.setattr(sources, "MOST_CHARACTERS", 1000)
    drawn = list(sources._drawn(texts + texts).items())
    assert drawn == list(sources._drawn(reversed(texts)).items()) == everything[: len(drawn)]
    assert 0 <= 1000 - sum(len(text) for _, text in drawn) < len(everything[len(drawn)][1])
