import pytest
import torch

import nla
from nla.models import products, tokens
from nla.models.sampling import sample


@pytest.fixture
def shared(monkeypatch):
    """On any processor. Returns the batched products that were made."""
    calls, bmm = [], torch.bmm
    monkeypatch.setattr(products, "MKL_ON_AMD", True)
    monkeypatch.setattr(products, "NARROWEST_SLICE", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(torch, "bmm", lambda *both: calls.append(1) or bmm(*both))
    return calls


@pytest.mark.parametrize(("shape", "outputs"), [((5,), 9), ((2, 3, 5), 10), ((0, 5), 9)])
def test_a_shared_product_and_its_gradient_are_the_plain_ones(shared, shape, outputs):
    inputs, weight, bias = torch.randn(shape, requires_grad=True), torch.randn(outputs, 5), torch.randn(outputs)
    results = products.product(inputs, weight, bias), inputs @ weight.T + bias
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), inputs)[0] for each in results))
    assert shared


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_model_computes_and_tunes_as_before(tiny, request, family):
    def scores():
        tuned = nla.finetune(nla.Model.load(tiny(family), "float32"), ["The King had three"], steps=2)
        return nla.score(tuned, ["The King"], [" had three"])

    plain, calls = scores(), request.getfixturevalue("shared")
    assert torch.allclose(scores(), plain, atol=1e-3) and calls


def test_prompts_that_are_read_apart_continue_as_they_do_together(family_model, monkeypatch):
    prompts = [list(range(3, 3 + size)) for size in (2, 20, 9, 3, 19)]
    together = sample(family_model, prompts, 5, 0, share_prompts=False)
    monkeypatch.setattr(tokens, "PASS_TOKENS", 1)
    assert sample(family_model, prompts, 5, 0) == together
