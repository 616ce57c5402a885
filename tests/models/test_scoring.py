import pytest
import torch

import nla
from nla.models.scoring import score_ids
from nla.models.tokens import encode

PROMPTS = ["The King had three", "He", "The King had three", "She began singing jazz in the old"]
ANSWERS = [" daughters, and", " was", " a", " town"]


def by_hand(model, context, answer):
    logs = model.module(torch.tensor([context + answer])).logits[0].log_softmax(-1)
    return sum(float(logs[len(context) - 1 + i, token]) for i, token in enumerate(answer))


def test_a_batch_equals_plain_forward_passes(family_model):
    contexts, answers = encode(family_model.tokenizer, PROMPTS), encode(family_model.tokenizer, ANSWERS, opening=False)
    expected = [by_hand(family_model, *pair) for pair in zip(contexts, answers, strict=True)]
    assert nla.score(family_model, PROMPTS, ANSWERS).tolist() == pytest.approx(expected, abs=1e-4)


def test_a_token_across_the_join_is_scored_as_the_answer(model):
    context, whole = encode(model.tokenizer, ["of", "of the"])
    assert float(nla.score(model, ["of th"], ["e"])) == pytest.approx(
        by_hand(model, context, whole[len(context) :]), abs=1e-5
    )


def test_an_empty_prompt_is_scored_after_the_start_token(model):
    assert float(nla.score(model, [""], ["The"])) == pytest.approx(
        by_hand(model, [0], encode(model.tokenizer, ["The"])[0]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("prompts", "answers", "cause"),
    [(["a " * 400], ["b"], "Shorten"), (["a"], [""], "empty"), (["a"], [], "same length")],
)
def test_bad_pairs_are_refused(model, prompts, answers, cause):
    with pytest.raises(nla.NLAError, match=cause):
        nla.score(model, prompts, answers)


def test_shared_beginnings_are_read_once_and_change_no_score(family_model):
    stems = ["The King had three daughters, and the youngest of them was the one who", "She began singing jazz in the"]
    prompts = [stem + ending for stem in stems for ending in (" or", " a town or the sea", " a town or the sea")] + [
        "He"
    ]
    answers = [" sang well", " was", " a"] * 2 + [" was"]
    contexts, endings = (
        encode(family_model.tokenizer, prompts * 3),
        encode(family_model.tokenizer, answers + [" x y"] * 7 + [" z z"] * 7, opening=False),
    )
    read = []
    with family_model.module.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: read.append(ids[0].numel())
    ):
        scores = score_ids(family_model, contexts, endings)
    assert scores.tolist() == pytest.approx(
        [by_hand(family_model, *pair) for pair in zip(contexts, endings, strict=True)], abs=1e-4
    )
    assert sum(read) < sum(map(len, contexts)) * 0.8


def test_pairs_are_scored_in_parts_and_a_late_long_one_is_refused_first(model, monkeypatch):
    prompts, answers = ["The King", "He", "The King", "A", "So"], [" had", " ran off", " has", " cat", " it goes"]
    whole = nla.score(model, prompts, answers)
    monkeypatch.setattr("nla.models.scoring.PAIRS_AT_ONCE", 2)
    assert torch.allclose(nla.score(model, prompts, answers), whole, atol=1e-4)
    monkeypatch.setattr("nla.models.scoring.over_logits", None)
    with pytest.raises(nla.NLAError, match="Pair 5 has"):
        nla.score(model, [*prompts, "King " * 300], [*answers, " had"])
