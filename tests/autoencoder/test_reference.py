import json

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

import nla
from nla.cli import main

TEXTS = ["The King had three daughters, and the youngest was very wise."]


def test_it_learns_to_write_and_leaves_the_target_alone(reference_run, model):
    reader = nla.NLA.load(reference_run, model)
    assert reader.layers == [1] and json.loads((reference_run / "results.json").read_text())["steps"]["rl"] == 3
    texts = reader.describe(nla.capture(model, TEXTS, [1]))
    assert sum("Reading" in text for text in texts) > len(texts) / 3
    assert not any("lora" in name for name, _ in model.module.named_parameters())


def test_an_export_reads_as_the_run_does(reference_run, model, tmp_path):
    reader, vectors = nla.NLA.load(reference_run, model), nla.capture(model, TEXTS * 8, [1]).vectors(1)
    reader.export(tmp_path / "export")
    released = nla.NLA.load(tmp_path / "export", dtype="float32", device="cpu")
    ours, theirs = reader.decode(vectors[:8]), released.decode(vectors[:8])
    assert [d.text for d in ours] == [d.text for d in theirs]
    assert [d.cosine for d in ours] == pytest.approx([d.cosine for d in theirs], abs=1e-3)
    assert theirs[0].fve is None and released.model.fingerprint == model.fingerprint
    released.calibrate(vectors)
    assert released.decode(vectors[:1])[0].fve < 1
    saved = load_file(tmp_path / "export" / "ar" / "model.safetensors")
    assert not {"lm_head.weight", "model.norm.weight", "model.layers.2.mlp.up_proj.weight"} & set(saved)
    with pytest.raises(nla.NLAError, match="not an empty"):
        reader.export(tmp_path / "export")


@pytest.fixture
def gemma(tiny, tmp_path):
    """A tiny Gemma in the released format, written without our exporter and under the older role names."""
    tokenizer, module = (
        AutoTokenizer.from_pretrained(tiny("gemma2")),
        AutoModelForCausalLM.from_pretrained(tiny("gemma2")),
    )
    tokenizer.chat_template = (
        "{{ bos_token }}user {{ messages[0].content }}{% if add_generation_prompt %} model{% endif %}"
    )
    left, marker, right = (tokenizer.encode(text, add_special_tokens=False)[0] for text in "\n@\n")
    meta = {
        "kind": "nla_model",
        "schema_version": 2,
        "d_model": 32,
        "critic": {"extraction_layer_index": 1},
        "extraction": {"injection_scale": 7.0, "mse_scale": 5.6},
        "tokens": {
            "injection_char": "@",
            "injection_token_id": marker,
            "injection_left_neighbor_id": left,
            "injection_right_neighbor_id": right,
        },
        "prompt_templates": {"actor": "See\n{injection_char}\nand say", "critic": "<text>{explanation}</text>"},
        "unknown": 1,
    }
    module.save_pretrained(tmp_path / "actor")
    cut = AutoModelForCausalLM.from_pretrained(
        tiny("gemma2"), num_hidden_layers=2, layer_types=module.config.layer_types[:2]
    )
    cut.save_pretrained(
        tmp_path / "critic", state_dict={n: w for n, w in cut.state_dict().items() if "layers" in n or "embed" in n}
    )
    save_file({"weight": torch.randn(32, 32)}, tmp_path / "critic" / "value_head.safetensors")
    for role in ("actor", "critic"):
        tokenizer.save_pretrained(tmp_path / role)
        (tmp_path / role / "nla_meta.yaml").write_text(yaml.safe_dump(meta | {"role": role}))
    return module, tokenizer, marker


def test_gemma_scales_its_tokens_but_not_the_vector_and_keeps_one_bos(gemma, tmp_path):
    module, tokenizer, marker = gemma
    reader = nla.NLA.load(tmp_path / "actor", reconstructor=tmp_path / "critic", dtype="float32", device="cpu")
    vector, ids = torch.randn(1, 32), torch.tensor([tokenizer.encode("user See\n@\nand say model")])
    embedded = module.model.embed_tokens.weight[ids].detach() * 32**0.5
    embedded[ids == marker] = 7 * vector / vector.norm()
    verbalizer = reader.autoencoder.verbalizer
    assert_close(
        verbalizer.module(torch.tensor(verbalizer.prompts(vector))).logits, module(inputs_embeds=embedded).logits
    )

    states = module(torch.tensor([tokenizer.encode("<text>a cat</text>")]), output_hidden_states=True).hidden_states
    expected = load_file(tmp_path / "critic" / "value_head.safetensors")["weight"] @ states[2][0, -1]
    assert_close(
        reader.reconstruct(["a cat", "a much longer text"])[0], expected / expected.norm(), atol=1e-5, rtol=1e-4
    )


def test_a_drifted_marker_or_swapped_halves_are_refused(gemma, tmp_path):
    with pytest.raises(nla.NLAError, match="verbalizer first"):
        nla.NLA.load(tmp_path / "critic", reconstructor=tmp_path / "actor")
    path = tmp_path / "actor" / "nla_meta.yaml"
    meta = yaml.safe_load(path.read_text())
    meta["prompt_templates"]["actor"] = "See:{injection_char}\nand say"
    path.write_text(yaml.safe_dump(meta))
    with pytest.raises(nla.NLAError, match="marker"):
        nla.NLA.load(tmp_path / "actor", reconstructor=tmp_path / "critic")


def test_a_teacher_writes_the_labels_and_its_key_is_not_saved(endpoint, train_arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("NLA_API_KEY", "very-secret")
    endpoint.answer = lambda _prompt: "The King"
    teacher = ["train.teacher.model=big", f"train.teacher.url={endpoint.url}", "train.teacher.max_tokens=8"]
    sizes = ["train.warm_steps=100", "train.batch_size=2", "train.learning_rate=0.01", "train.rl.enabled=false"]
    assert main(train_arguments(tmp_path, "train=reference", *teacher, *sizes)) == 0
    assert set(nla.Report.load(tmp_path).tables["decodings"]["decoding"]) == {"The King"}
    assert len(endpoint.requests) <= 201 and endpoint.requests[-1]["key"] == "Bearer very-secret"
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
