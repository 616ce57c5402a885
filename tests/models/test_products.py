import itertools

import pytest
import torch

import nla
from nla.models import products, tokens
from nla.models.sampling import sample


@pytest.fixture
def shared(monkeypatch):
    """On any processor. Returns the products that were shared out."""
    calls, times = [], products._times
    monkeypatch.setattr(products, "MKL_ON_AMD", True)
    monkeypatch.setattr(products, "OUTPUTS_AT_ONCE", 64)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(products, "_times", lambda *given: calls.append(1) or times(*given))
    return calls


@pytest.mark.parametrize("shape", [(5,), (2, 3, 5), (20, 5), (4, 10, 5)])
def test_a_shared_product_and_its_gradients_are_the_plain_ones(shared, shape):
    for outputs, turned in itertools.product((2, 9, 10, 150), (False, True)):
        weight = torch.randn(5, outputs).T if turned else torch.randn(outputs, 5)
        given = [each.requires_grad_() for each in (torch.randn(shape), weight, torch.randn(outputs))]
        results = products.product(*given), torch.nn.functional.linear(*given)
        torch.testing.assert_close(*results)
        gradients = (torch.autograd.grad(each.square().mean(), given) for each in results)
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
        assert shared and results[0].is_contiguous()


def test_a_result_takes_edits_in_place_second_derivatives_and_jacobians(shared):
    inputs, weight = torch.randn(20, 5, requires_grad=True), torch.randn(9, 5)

    def derivatives(times):
        (first,) = torch.autograd.grad(times(inputs).mul_(2).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(first.sum(), inputs), torch.func.jacrev(times)(inputs)

    ours = derivatives(lambda rows: products.product(rows, weight))
    torch.testing.assert_close(ours, derivatives(lambda rows: rows @ weight.T), atol=1e-4, rtol=1e-4)
    assert shared


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_a_model_computes_and_tunes_as_before(tiny, request, family, method):
    def scores():
        model, text = nla.Model.load(tiny(family), "float32"), "The King had three daughters. " * 3
        return nla.score(nla.finetune(model, [text], steps=2, method=method), ["The King"], [text])

    plain, calls = scores(), request.getfixturevalue("shared")
    assert torch.allclose(scores(), plain, atol=1e-2) and calls


def test_prompts_that_are_read_apart_continue_as_they_do_together(family_model, monkeypatch):
    prompts = [list(range(3, 3 + size)) for size in (2, 20, 9, 3, 19)]
    together = sample(family_model, prompts, 5, 0, share_prompts=False)
    monkeypatch.setattr(tokens, "PASS_TOKENS", 1)
    assert sample(family_model, prompts, 5, 0) == together
