"""Each measure is given a planted truth, and then nothing."""

import pytest
import torch

import nla
from nla.autoencoder import behaviour, claims
from nla.autoencoder.evaluation import Attempt, Trial
from nla.autoencoder.examples import collect_passages
from nla.autoencoder.reader import Decoding
from nla.autoencoder.sources import split
from nla.autoencoder.topics import Topics
from nla.data import lists
from nla.data.texts import DataConfig
from nla.report.autoencoder import summarise


def make_trial(reader, embedder, folder, data):
    sources, lexicon = split(reader.model, data, 32, 1, 60, seen=()), reader.autoencoder.lexicon
    topics = Topics(lexicon.topics, embedder, reader.model.device)
    held_out = collect_passages(sources.held_out, lexicon, topics, folder / "held", [1], 60)
    return Trial(
        reader, held_out, collect_passages(sources.training, lexicon, topics, folder / "fit", [1], 150), 1, 240, 0
    )


@pytest.fixture(scope="module")
def trial(reader, tiny, tmp_path_factory):
    folder, openings = tmp_path_factory.mktemp("trial"), [line.replace("\n", " ") for line in lists.openings()]
    (folder / "a.txt").write_text("\n".join(" ".join((openings * 2)[n : n + 5]) for n in range(len(openings))))
    return make_trial(reader, tiny("bert"), folder, DataConfig(str(folder / "a.txt")))


@pytest.fixture(scope="module")
def truths(trial):
    return trial.independent.texts(trial.held_out, trial.rows)


def test_true_claims_are_right_and_others_are_at_chance(trial, truths):
    found = claims.claims(trial, truths)
    for name in ("current_token", "previous_token", "expectation"):
        assert found[name]["decoding"].value > 0.7 and found[name]["chance"].value < 0.1
    assert found["topic"]["decoding"].value == 1
    assert found["current_token"]["probe"].low > found["current_token"]["chance"].high
    assert all(each.value == 0 for each in claims.accuracy(trial, [""] * len(trial)).values())


def test_invention_and_repetition(trial, truths):
    honest, broken = claims.wording(trial, truths), claims.wording(trial, ['Reading "zzz zzz".'] * len(trial))
    assert honest["invented"]["decoding"].value < 0.02 < 0.5 < honest["invented"]["chance"].value
    assert broken["invented"]["decoding"].value == broken["repeating"]["decoding"].value == 1
    assert broken["distinct"] < 0.01 < 0.9 < honest["distinct"]


def test_trust_is_found_where_it_is_planted_and_not_elsewhere(trial, truths):
    texts = [truth if row % 2 else truths[row - 1] for row, truth in enumerate(truths)]
    # The score knows which are true; recurrence is unrelated to it.
    decodings = [Decoding(t, 0.0, row % 2, 1, False, (t if row % 4 < 2 else "",)) for row, t in enumerate(texts)]
    found = claims.trust(trial, decodings)
    assert found["high_score"]["current_token"]["difference"].low > 0.8
    assert found["recurs"]["current_token"]["difference"].low < 0 < found["recurs"]["current_token"]["difference"].high


def test_a_gain_that_only_the_own_reconstructor_sees_is_flagged(trial, truths):
    warm = trial.attempt(trial.reader)
    private = Attempt(warm.texts, trial.vectors)
    shared = Attempt(truths, trial.reader.reconstruct(truths, 1))
    results = trial.scores(warm, private)
    assert results["gain"]["unshared"]
    assert not trial.scores(warm, warm)["gain"]["unshared"]
    honest = trial.scores(Attempt(truths[::-1], shared.predictions.flip(0)), shared)["gain"]
    assert honest["rl"].low > 0 and not honest["unshared"]
    results |= {
        "claims": claims.claims(trial, truths),
        "wording": claims.wording(trial, truths),
        "layer": 1,
        "vectors": 1,
        "documents": 3,
    }
    report = summarise("", results, {"layers": trial.by_layer(warm, 0), "decodings": trial.table(warm)}, [], {})
    assert "independent reconstructor" in report.warnings[0] and "3 documents" in report.warnings[1]


def test_splicing_the_vector_itself_changes_nothing(trial, truths):
    found = behaviour.splice(trial, Attempt(truths, 3 * trial.vectors), 40)
    assert found["decoding"].high < 1e-6 < 0.01 < found["shuffled"].low


def test_steering_by_true_decodings_beats_a_random_vector_and_no_edit_does_not(trial, truths):
    swap = behaviour.steering(trial, truths, 200)["swap"]
    assert swap["edit"].low > swap["random"].high
    assert behaviour.steering(trial, [truths[0]] * len(trial), 50)["swap"]["edit"].value == 0


def test_a_real_model_picks_continuations_from_their_context_alone(trial, monkeypatch):
    """The judge is given English here, because a random model has no sense of what follows what."""
    judge = nla.Model.load("openai-community/gpt2", dtype="float32", device="cpu")
    texts = [line for line in lists.openings() if len(judge.tokenizer.encode(line)) >= 8][:40]
    sides = [(ids[:4], ids[4:8]) for ids in judge.tokenizer(texts).input_ids]
    monkeypatch.setattr(behaviour, "CONTINUATION_TOKENS", 4)
    monkeypatch.setattr(trial.lexicon, "model", judge)
    monkeypatch.setattr(trial, "rows", torch.arange(40))
    monkeypatch.setattr(trial, "documents", torch.arange(40))
    monkeypatch.setattr(trial.held_out, "around", sides.__getitem__)
    told = behaviour.continuation(trial, [judge.tokenizer.decode(before) for before, _ in sides], 20)
    blind = behaviour.continuation(trial, [""] * 40, 20)
    assert told["decoding"].value > 0.7 and blind["decoding"].value < 0.3
