import torch

import nla
from nla.activations.snapshots import offsets_in, parse_offsets, snapshot
from nla.data import lists
from nla.learning.tuned_lens import fit_lens
from nla.models.lenses import IDENTITY_PROMPTS, patchscope, unembed
from nla.models.tokens import encode


@torch.no_grad()
def test_unembedding_the_last_residual_gives_the_logits(family_model):
    ids = torch.tensor(encode(family_model.tokenizer, ["The bird breeds in"]))
    residuals = nla.capture(family_model, "The bird breeds in", layers=[-1]).vectors(-1)
    assert torch.allclose(unembed(family_model, residuals), family_model.module(ids).logits[0], atol=1e-4)


@torch.no_grad()
def test_patching_a_prompt_with_its_own_activation_changes_nothing(model, monkeypatch):
    monkeypatch.setattr("nla.models.lenses.IDENTITY_PROMPTS", IDENTITY_PROMPTS[:1])
    own = nla.capture(model, IDENTITY_PROMPTS[0], positions=-1)
    patched = patchscope(model, torch.cat([9 * own.vectors(0), own.vectors(1), -own.vectors(1)]), [0, 1, 1])
    plain = unembed(model, own.vectors(2)).log_softmax(-1)[0]
    assert [torch.allclose(row, plain, atol=1e-4) for row in patched] == [True, True, False]


def test_a_snapshot_holds_the_captured_vectors(model):
    texts = ["The bird breeds in the north", "a"]
    rows = encode(model.tokenizer, texts)
    seen = snapshot(model, rows, [1], offsets_in(rows, parse_offsets("mean,-2:,1")))
    long, short = (nla.capture(model, text, layers=[1]).vectors(1) for text in texts)
    assert seen.positions == ["mean", "-2", "-1", "1"]
    assert torch.allclose(
        seen.vectors[0, :, 0], torch.stack([long[1:].mean(0), long[-2], long[-1], long[1]]), atol=1e-5
    )
    assert torch.allclose(seen.vectors[0, :, 1], short.expand(4, -1), atol=1e-5)


def test_the_tuned_lens_is_nearer_the_output_than_the_logit_lens_on_new_text(model):
    acts = nla.capture(model, lists.openings(), positions="1:")
    residuals = torch.stack([acts.vectors(layer) for layer in range(3)])
    lens, new = fit_lens(model, residuals[:, :-300], steps=5, seed=0), residuals[:, -300:]
    final = unembed(model, new[-1]).log_softmax(-1)
    tuned, plain = (
        (final.exp() * (final - each.log_softmax(-1))).sum(-1).mean(-1) for each in (lens(new), unembed(model, new))
    )
    assert (tuned[:2] < plain[:2]).all() and tuned[2] < 1e-6
