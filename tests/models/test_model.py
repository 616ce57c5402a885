import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

import nla
from nla.models.loading import choose_dtype
from nla.models.tokens import encode, pieces


def test_fingerprint_follows_the_weights_and_not_the_dtype(tiny, model):
    assert nla.Model.load(tiny(), dtype="bfloat16").fingerprint == model.fingerprint
    assert nla.Model.load(tiny(seed=1)).fingerprint != model.fingerprint


@pytest.mark.parametrize(("features", "dtype"), [({"avx512_bf16": True}, torch.bfloat16), ({}, torch.float32)])
def test_bfloat16_only_where_the_processor_has_it(monkeypatch, features, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert choose_dtype("auto", torch.device("cpu")) == dtype


def test_a_model_with_missing_weights_or_tokenizer_is_refused(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny(), tmp_path / "cut"))
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(nla.NLAError, match=r"model\.norm\.weight"):
        nla.Model.load(folder)
    bare = shutil.copytree(tiny("gpt2"), tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(nla.NLAError, match="tokenizer"):
        nla.Model.load(bare)


def test_a_model_too_large_for_memory_is_refused_before_it_loads(tiny, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(nla.NLAError, match="Too little memory"):
        nla.Model.load(tiny(), device="cpu")


def test_a_hub_model_records_a_commit_that_loads_again():
    first = nla.Model.load("openai-community/gpt2")
    assert len(first.revision) == 40
    assert nla.Model.load(first.name, revision=first.revision).fingerprint == first.fingerprint


def test_exactly_one_bos_where_the_model_wants_one(tiny, model):
    wanting = nla.Model.load(tiny("gemma2")).tokenizer
    wanting.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    rows = encode(wanting, ["the cat", [{"role": "user", "content": "the cat"}]])
    assert rows[0] == rows[1] and rows[0].count(wanting.bos_token_id) == 1
    assert model.tokenizer.bos_token_id not in encode(model.tokenizer, ["the cat"])[0]


def test_pieces_keep_characters_whole(model):
    text = "naïve 日本語 🙂\n end"
    parts = pieces(model.tokenizer, encode(model.tokenizer, [text])[0])
    assert "".join(parts) == text and "" in parts


def test_a_models_own_code_runs_only_when_it_is_asked_for(tiny, tmp_path, monkeypatch):
    folder, mark = shutil.copytree(tiny(), tmp_path / "custom"), tmp_path / "ran"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    code = f"open({str(mark)!r}, 'w').close()\nimport transformers\nclass Own(transformers.LlamaForCausalLM): pass\n"
    (folder / "own.py").write_text(code)
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModelForCausalLM": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert type(nla.Model.load(folder).module).__name__ == "LlamaForCausalLM" and not mark.exists()
    assert type(nla.Model.load(folder, trust_remote_code=True).module).__name__ == "Own" and mark.exists()


def test_a_text_beyond_the_limit_is_refused_before_it_is_tokenised(model):
    with pytest.raises(nla.NLAError, match="the limit is 20,000,000"):
        nla.capture(model, "a " * 10_000_001)
