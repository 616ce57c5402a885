import copy

import pytest
import torch
from peft.tuners.lora import Linear

import nla
from nla.models.copies import adapted, twin

IDS = torch.arange(3, 43).view(2, 20)


@pytest.fixture
def pair(family_model):
    """An adapted model with fused layers, and the same with PEFT's."""
    ours = adapted(twin(family_model), 4)
    for name, weight in ours.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    stock = copy.deepcopy(ours)
    for part in stock.modules():
        if isinstance(part, Linear):
            assert type(part) is not Linear
            part.__class__ = Linear
    return ours, stock


def test_fused_layers_give_pefts_logits_and_gradients_and_can_be_turned_off(pair, family_model):
    def found(module):
        logits = module(input_ids=IDS).logits
        return logits, torch.autograd.grad(logits.square().mean(), [w for w in module.parameters() if w.requires_grad])

    torch.testing.assert_close(*map(found, pair), atol=1e-4, rtol=1e-3)
    with pair[0].disable_adapter():
        torch.testing.assert_close(pair[0](input_ids=IDS).logits, family_model.module(input_ids=IDS).logits)


def test_a_hook_on_an_adapters_matrix_is_still_called(model):
    module, seen = adapted(own := twin(model), 4), []
    own.blocks[0].mlp.up_proj.lora_A["default"].register_forward_hook(lambda *given: seen.append(given[2].shape))
    module(input_ids=IDS)
    assert seen == [(2, 20, 4)]
    own.blocks[1].mlp.up_proj.lora_B["default"].register_full_backward_hook(lambda *_: seen.append("back"))
    module(input_ids=IDS).logits.sum().backward()
    assert seen[-1] == "back"


def test_merging_or_editing_a_fine_tune_leaves_its_base_alone(model):
    digest, tuned = model.digest, nla.finetune(model, ["The King had three daughters."], steps=2)
    tuned.module.merge_and_unload().get_input_embeddings().weight.zero_()
    assert model.digest == digest
