import copy
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from torch.testing import assert_close

import nla
from nla.activations import capture as capturing
from nla.activations.store import StoreWriter
from nla.models.structure import SITES
from nla.models.tokens import encode

TEXTS = ["The King had three daughters, and the youngest was wise.", "He", "naïve 日本語\nend"]
CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def hidden_states(module, tokenizer, texts):
    passes = [module(torch.tensor([row]), output_hidden_states=True).hidden_states for row in encode(tokenizer, texts)]
    return [torch.cat([states[0] for states in layer]).detach() for layer in zip(*passes, strict=True)]


def test_a_batch_equals_plain_hugging_face_row_by_row(family_model):
    acts = nla.capture(family_model, TEXTS)
    expected = hidden_states(family_model.module, family_model.tokenizer, TEXTS)
    for layer in (0, 1):
        assert_close(acts.vectors(layer), expected[layer + 1], **CLOSE)
    assert acts.index["token_id"].tolist() == [token for row in encode(family_model.tokenizer, TEXTS) for token in row]


def test_the_sublayers_add_up_to_the_residual(family_model):
    acts = nla.capture(family_model, TEXTS, sites=SITES)
    for layer in (1, 2):
        added = acts.vectors(layer, "attention") + acts.vectors(layer, "mlp")
        assert_close(acts.vectors(layer), acts.vectors(layer - 1) + added, **CLOSE)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models_equal_transformer_lens_and_hugging_face(name):
    from transformer_lens.model_bridge import TransformerBridge

    model, texts = nla.Model.load(name, dtype="float32", device="cpu"), TEXTS[:2]
    acts = nla.capture(model, texts, layers=[0, 7, -1], sites=SITES)
    bridge = TransformerBridge.boot_transformers(name, hf_model=copy.deepcopy(model.module), device="cpu")
    caches = [bridge.run_with_cache(torch.tensor([row]))[1] for row in encode(model.tokenizer, texts)]
    close = {"atol": 2e-3, "rtol": 1e-3}
    for layer in acts.layers:
        for hook in ("hook_out", "hook_mlp_out", "hook_attn_out"):
            point = f"blocks.{layer}.{hook}"
            assert_close(acts.vectors(point), torch.cat([cache[point][0] for cache in caches]), **close)
    assert_close(acts.vectors(7), hidden_states(model.module, model.tokenizer, texts)[8], **close)
    through_bridge = nla.capture(nla.Model(bridge, model.tokenizer), texts, layers=["blocks.7.hook_resid_post"])
    assert_close(through_bridge.vectors(7), acts.vectors(7), **close)


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"),
        PromptTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM"),
    ],
)
def test_an_adapter_is_loaded_on_its_base(model, tmp_path, config):
    plain = nla.capture(model, TEXTS[:1], [1]).vectors(1)
    adapted = get_peft_model(model.module, config).eval()
    adapted.save_pretrained(tmp_path)
    vectors = nla.capture(nla.Model.load(tmp_path, dtype="float32", device="cpu"), TEXTS[:1], [1]).vectors(1)
    assert_close(vectors, hidden_states(adapted, model.tokenizer, TEXTS[:1])[2][-len(plain) :], **CLOSE)
    assert not torch.allclose(vectors, plain, atol=1e-3)


def test_later_blocks_do_not_run_and_only_our_hooks_are_removed(model):
    calls = []
    model.blocks[2].register_forward_hook(lambda *_: calls.append(2))
    nla.capture(model, TEXTS, layers=[1])
    assert not calls
    model.blocks[0].register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nla.capture(model, TEXTS)
    assert [len(block._forward_hooks) for block in model.blocks] == [1, 0, 1]


def test_positions_and_rows_choose_from_the_whole(model):
    whole = nla.capture(model, TEXTS, [1])
    last = nla.capture(model, TEXTS, [1], positions=-1)
    ends = whole.index.groupby("document").tail(1).index
    assert_close(last.vectors(1), whole.vectors(1, rows=ends), **CLOSE)
    with pytest.warns(UserWarning, match="1 texts"):
        later = nla.capture(model, TEXTS, [1], positions="4:")
    assert_close(later.vectors(1), whole.vectors(1, rows=whole.index["position"] >= 4), **CLOSE)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_long_text_is_windowed_and_loses_no_token(tiny, family):
    model, text = nla.Model.load(tiny(family), dtype="float32", device="cpu"), TEXTS[0] * 40
    ids = encode(model.tokenizer, [text])[0]
    acts = nla.capture(model, [text], [0])
    assert len(ids) > 2 * model.context
    assert acts.index["token_id"].tolist() == ids and acts.index["position"].tolist() == list(range(len(ids)))
    opening = [0] if family == "gemma2" else []
    second = model.module(torch.tensor([opening + ids[256:260]]), output_hidden_states=True).hidden_states[1][0]
    assert_close(acts.vectors(0, rows=slice(256, 260)), second[len(opening) :], **CLOSE)


def test_a_killed_capture_resumes_and_another_is_refused(model, tmp_path, monkeypatch):
    texts = [f"{TEXTS[0]} {number}" for number in range(12)]
    monkeypatch.setattr(capturing, "CHUNK_TOKENS", 50)
    expected, append, chunks = nla.capture(model, texts, [1]), StoreWriter.append, []

    def dying(writer, *chunk):
        chunks.append(chunk)
        if len(chunks) == 3:
            with (tmp_path / "residual.1.bin").open("ab") as file:
                file.write(b"half a chunk")
            raise KeyboardInterrupt
        append(writer, *chunk)

    monkeypatch.setattr(StoreWriter, "append", dying)
    with pytest.raises(KeyboardInterrupt):
        nla.capture(model, texts, [1], out=tmp_path)
    with pytest.raises(nla.NLAError, match="did not finish"):
        nla.Activations.load(tmp_path)
    with pytest.raises(nla.NLAError, match="another capture"):
        nla.capture(model, texts[1:], [1], out=tmp_path)
    resumed = nla.capture(model, iter(texts), [1], out=tmp_path)
    assert len(chunks) == expected.header["chunks"] + 1
    assert torch.equal(resumed.vectors(1), expected.vectors(1)) and resumed.index.equals(expected.index)
    (tmp_path / "residual.1.bin").write_bytes(b"cut")
    with pytest.raises(nla.NLAError, match="cut short"):
        nla.Activations.load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"layers": [3]}, "no layer 3"),
        ({"layers": [1.5]}, "not a layer"),
        ({"layers": []}, "nothing to capture"),
        ({"sites": ["logits"]}, "site=logits"),
        ({"positions": [5]}, "no position 5"),
        ({"window": 999}, "window=999"),
        ({"texts": ["", ""]}, "no text"),
        ({"texts": ["a", None]}, "Text 1"),
    ],
)
def test_bad_requests_are_refused(model, arguments, cause):
    with pytest.raises(nla.NLAError, match=cause):
        nla.capture(model, **{"texts": TEXTS, **arguments})


def test_nan_and_a_full_disk_are_refused(model, monkeypatch):
    model.blocks[1].mlp.down_proj.weight[0, 0] = torch.nan
    with pytest.raises(nla.NLAError, match="layer 1 is NaN"):
        nla.capture(model, TEXTS)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(nla.NLAError, match="Too little disk"):
        nla.capture(model, TEXTS, [0])
