import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import nla
from nla.autoencoder.description import Description
from nla.autoencoder.steering import continue_with
from nla.models.sampling import sample
from nla.models.tokens import encode

TEXTS = ["The King had three daughters, and the youngest was very wise.", "India won the toss and chose to bat"]


@pytest.fixture(scope="module")
def vectors(reader):
    return nla.capture(reader.model, TEXTS, [1], positions=slice(1, None)).vectors(1)


def test_a_batch_decodes_as_its_rows_do_at_any_mix_of_layers(reader, vectors):
    layers = [row % 3 for row in range(len(vectors))]
    together = reader.decode(vectors, layers)
    alone = [reader.decode(vector, layer)[0] for vector, layer in zip(vectors, layers, strict=True)]
    assert [d.text for d in together] == [d.text for d in alone] == reader.describe(vectors, layers)
    assert [d.fve for d in together] == pytest.approx([d.fve for d in alone], abs=1e-4)


def test_a_score_comes_from_the_text_alone(trained, reader, vectors):
    decodings = reader.decode(vectors, layer=1)
    rebuilt = nla.NLA.load(trained, dtype="float32").reconstruct([d.text for d in decodings], layer=1)
    errors = 2 - 2 * torch.cosine_similarity(rebuilt, vectors)
    expected = 1 - errors / reader.autoencoder.geometry.spread[1]
    assert [d.fve for d in decodings] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("options", [{"best_of": 8}, {"search": 6}])
def test_a_search_never_loses_to_greedy_and_mostly_wins(reader, vectors, options):
    greedy, found = reader.decode(vectors, 1), reader.decode(vectors, 1, **options)
    gains = torch.tensor([after.fve - before.fve for after, before in zip(found, greedy, strict=True)])
    assert gains.min() > -1e-4 and gains.mean() > 0.01
    assert all(len(set(Description.parse(d.text).expected)) > 1 for d in found)


def test_samples_follow_their_seed_and_leave_the_global_generator(reader, vectors):
    state = torch.get_rng_state()
    first, again, other = (reader.decode(vectors, 1, samples=3, seed=seed) for seed in (0, 0, 1))
    assert first == again != other and len(first[0].samples) == 3
    assert torch.equal(state, torch.get_rng_state())


def test_strange_vectors_are_marked_and_ordinary_ones_are_not(reader, vectors):
    assert sum(d.unfamiliar for d in reader.decode(vectors, 1)) <= 2
    assert all(d.unfamiliar for d in reader.decode(20 * vectors, 1))


def test_stores_arrays_and_transformer_lens_caches_decode_alike(tiny, reader):
    from transformer_lens.model_bridge import TransformerBridge

    acts = nla.capture(reader.model, TEXTS[:1], [1])
    bridge = TransformerBridge.boot_transformers(tiny(), device="cpu")
    cache = bridge.run_with_cache(torch.tensor(encode(reader.model.tokenizer, TEXTS[:1])))[1]
    expected = reader.describe(acts.vectors(1).numpy(), 1)
    assert reader.describe(acts, 1) == [d.text for d in reader.decode(cache, "blocks.1.hook_out")] == expected
    bridge.enable_compatibility_mode()
    with pytest.raises(nla.NLAError, match="compatibility mode"):
        reader.decode(bridge.run_with_cache(torch.tensor([[5, 6]]))[1], 1)


@pytest.mark.parametrize(
    ("vector", "layer", "cause"),
    [
        (torch.ones(2, 31), 1, "width 31"),
        (torch.ones(2, 32), 7, "not trained on layer 7"),
        (torch.ones(2, 32), None, "layer="),
        (torch.ones(2, 32), [1], "1 layers for 2"),
        (torch.ones(2, 32), "blocks.1.hook_mlp_out", "residual"),
        (torch.full((1, 32), torch.nan), 1, "NaN"),
        (torch.zeros(1, 32), 1, "zero"),
        ("some text", 1, "no vectors"),
    ],
)
def test_bad_vectors_are_refused(reader, vector, layer, cause):
    with pytest.raises(nla.NLAError, match=cause):
        reader.decode(vector, layer)


def test_other_weights_are_refused(tiny, trained, reader):
    other = nla.Model.load(tiny(seed=1))
    with pytest.raises(nla.NLAError, match="other weights"):
        nla.NLA.load(trained, other)
    with pytest.raises(nla.NLAError, match="other weights"):
        reader.decode(nla.capture(other, TEXTS, [1]), 1)


def test_a_shared_run_cannot_bring_a_pickle_and_a_cut_one_is_named(tiny, trained, model, tmp_path):
    run = shutil.copytree(trained, tmp_path / "shared")
    inside = shutil.copytree(tiny(), run / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(model.module.state_dict(), inside / "pytorch_model.bin")
    header = run / "nla" / "nla.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"model": str(inside)}))
    with pytest.raises(nla.NLAError, match="safetensors"):
        nla.NLA.load(run)
    weights = run / "nla" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(nla.NLAError, match="damaged"):
        nla.NLA.load(run, model)


def test_a_push_lands_on_its_own_row_and_token(model):
    prompts = encode(model.tokenizer, [TEXTS[0], "He", "He"])
    plain = sample(model, prompts, 3, temperature=0)
    pushes = torch.zeros(3, 32)
    pushes[2] = 1000 * model.module.lm_head.weight[77]
    written = continue_with(model, prompts, 2, pushes, 3)
    # At the last block, a push changes the next token and nothing that later ones attend to.
    assert written == [*plain[:2], [77, *sample(model, [[*prompts[2], 77]], 2, temperature=0)[0]]]


def test_steering_applies_an_edit_and_refuses_none(reader):
    edited = 'Food. Reading "of the". Expects "and".'
    assert reader.steer(TEXTS[0], edited, strength=3) != reader.steer(TEXTS[0], edited, strength=0)
    same = reader.describe(nla.capture(reader.model, TEXTS[:1], [1], positions=[-1]), 1)[0]
    with pytest.raises(nla.NLAError, match="changes nothing"):
        reader.steer(TEXTS[0], same, layer=1)
    with pytest.raises(nla.NLAError, match="known topic"):
        reader.steer(TEXTS[0], 'Knitting. Expects "and".')


def test_text_outside_the_frame_is_still_reconstructed(reader):
    rebuilt = reader.reconstruct(["", "zebra crossing", "the old man", 'Expects "the".'], 1)
    assert_close(rebuilt.norm(dim=-1), reader.autoencoder.geometry.norms[1].expand(4))
    assert torch.pdist(rebuilt).min() > 1e-3
