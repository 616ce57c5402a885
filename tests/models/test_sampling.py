import pytest
import torch

from nla.models.sampling import draw, sample
from nla.models.tokens import encode

TEXTS = ["The King had three daughters, and", "He", "He", "Once upon a time"]


def test_greedy_batches_equal_generate_row_by_row(family_model):
    prompts = encode(family_model.tokenizer, TEXTS)
    options = {"do_sample": False, "max_new_tokens": 12, "eos_token_id": None, "pad_token_id": 1}
    expected = [family_model.module.generate(torch.tensor([row]), **options)[0, len(row) :].tolist() for row in prompts]
    assert sample(family_model, prompts, 12, temperature=0, stop=()) == expected
    # Dropping a finished row must leave the others as they were.
    stop = expected[0][2]
    cut = [row[: row.index(stop) + 1] if stop in row else row for row in expected]
    assert sample(family_model, prompts, 12, temperature=0, stop=[stop]) == cut


def test_draws_follow_the_tempered_distribution():
    torch.manual_seed(0)
    logits = torch.tensor([-torch.inf, 0.0, 1.0, -torch.inf, 2.0, -torch.inf])
    shares = draw(logits.expand(40_000, -1), temperature=2.0).bincount(minlength=6) / 40_000
    assert shares.tolist() == pytest.approx((logits / 2).softmax(0).tolist(), abs=0.01)
    assert not shares[[0, 3, 5]].any()
