import copy
import json

import numpy as np
import pytest
import torch

import nla
from nla.activations.differences import compare, endings, shared_texts
from nla.autoencoder.change import dictionary_of
from nla.autoencoder.description import Description
from nla.autoencoder.task_vector import split_task
from nla.cli import main
from nla.data import lists
from nla.models.hooks import hooked

CHAT = [{"role": "user", "content": "Hello there"}, {"role": "assistant", "content": "Hello"}]


def edited(model, edit):
    module = copy.deepcopy(model.module)
    with torch.no_grad():
        edit(module)
    return nla.Model(module, copy.deepcopy(model.tokenizer))


def direction(reader, text, other, layer):
    first, second = reader.autoencoder.reconstructor._read([text, other], torch.tensor([layer] * 2))[1]
    return first - second


def test_identical_and_rounded_models_have_not_changed(reader):
    for edit in (lambda module: None, lambda module: module.bfloat16().float(), lambda module: module.half().float()):
        change = reader.diff(edited(reader.model, edit))
        assert not change.changed and change.summary == [] and change.opposite == []


def test_a_change_in_the_head_alone_is_a_change(reader):
    change = reader.diff(edited(reader.model, lambda module: module.model.norm.weight[:8].mul_(2)))
    assert change.changed and change.moved == [] and change.summary == []


def test_a_change_is_found_from_its_own_layer_on(reader):
    change = reader.diff(edited(reader.model, lambda module: module.model.layers[1].mlp.down_proj.weight.mul_(1.5)))
    table = change.by_layer()
    assert change.moved == [1, 2] and table["size"][0] == 0 and table["size_low"][1] > 3 * table["rounding"][1]
    assert [len(words) for words in table["patchscopes"]] == [0, 5, 5]


def test_a_planted_word_is_decoded_and_random_directions_seldom_are(reader):
    dictionary = dictionary_of(reader)
    word = dictionary.names[-5]
    planted = direction(reader, f'Reading "a". Expects "{word.strip()}".', 'Reading "a".', 2)
    found, opposite = dictionary.read(torch.stack([planted, -planted])[:, None], [2])
    assert Description.parse(found[0].text).expected[0] == word and found[0].cosine > 0.99
    assert not any(word.strip() in meaning.text for meaning in opposite)
    white = torch.randn(1000, 32, generator=torch.Generator().manual_seed(0))
    random = white @ reader.autoencoder.geometry.whiteners[2].inverse()
    assert 0 < np.mean([bool(each) for each in dictionary.read(random[:, None], [2])]) < 0.05


def test_a_users_topic_is_named_without_training(reader):
    word = dictionary_of(reader).names[-5].strip()
    planted = direction(reader, f'Reading "a". Expects "{word}".', 'Reading "a".', 2)
    [found] = dictionary_of(reader, [f"Mine: {word}"]).read(planted[None, None], [2], most=3)
    assert any(meaning.text.startswith("Mine.") for meaning in found)


def test_a_planted_shift_is_summarised_with_an_interval(reader):
    word = dictionary_of(reader).names[-5].strip()
    push = torch.nn.functional.normalize(direction(reader, f'Reading "a". Expects "{word}".', 'Reading "a".', 2), dim=0)
    tuned = edited(reader.model, lambda module: None)
    with hooked(tuned, [("residual", 2)], lambda _, output: output + 0.2 * output.norm(dim=-1, keepdim=True) * push):
        change = reader.diff(tuned)
    cosine = change.cosine(change.meanings[0])
    assert f'"{word}"' in change.summary[0]
    assert cosine.low < cosine.value == pytest.approx(change.meanings[0].cosine, abs=1e-4)


def test_means_leave_out_position_0(model):
    tuned, passages = (
        edited(model, lambda module: None),
        endings(model, ["The bird breeds", "a", "In the north"], 64, 99),
    )
    with hooked(tuned, [("residual", 2)], lambda _, x: x + 1 + 1000 * (torch.arange(x.shape[1]) == 0)[:, None]):
        differences = compare(model, tuned, passages)
    assert torch.allclose(differences.raw[2], torch.ones(32), atol=1e-4) and not differences.raw[:2].any()


def test_the_remainder_carries_a_planted_prediction_and_no_other(reader):
    tuned, axes = edited(reader.model, lambda module: None), torch.eye(32)
    with hooked(tuned, [("residual", 2)], lambda _, x: x + axes[0] + 9 * x[..., 5:6] * axes[1]):
        change = reader.diff(tuned, lists.openings())
    own = (change.differences.last[1] - change.differences.last[0])[:, 2, 1]
    planted = split_task(change, (own / own.std()).sigmoid().numpy())
    none = split_task(change, np.random.default_rng(0).random(len(own)))
    assert planted.heads["remainder"][2].low > 0.9 and none.heads["remainder"][2].low < 0.1
    units = torch.nn.functional.normalize(change.differences.last[:, :, 2], dim=-1).diff(dim=0)[0]
    assert planted.shared[2].value == pytest.approx(
        float(1 - units.var(0).sum() / units.square().sum(1).mean()), abs=0.02
    )


def test_added_tokens_are_fine_and_a_chat_is_rendered_once(reader):
    tuned = edited(reader.model, lambda module: module.resize_token_embeddings(720, mean_resizing=False))
    tuned.tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<turn>"]})
    tuned.tokenizer.chat_template = "{% for turn in messages %}<s>{{ turn.content }}{% endfor %}"
    assert shared_texts(reader.model, tuned, [CHAT]) == ["<s>Hello there<s>Hello"]
    tuned.tokenizer.chat_template = tuned.tokenizer.chat_template.replace("<s>", "<turn>")
    assert shared_texts(reader.model, tuned, [CHAT]) == ["user: Hello there\nassistant: Hello"]
    assert not reader.diff(tuned, [CHAT, "Plain text"]).changed
    with pytest.raises(nla.NLAError, match="different token ids"):
        reader.diff(tuned, ["A <turn> here"])


def test_smollm2_is_compared_with_its_instruct_model():
    base, tuned = (nla.Model.load(f"HuggingFaceTB/SmolLM2-135M{end}", "float32") for end in ("", "-Instruct"))
    texts = shared_texts(base, tuned, [CHAT, "Plain text"])
    assert texts[0].count("<|im_start|>assistant") == 1
    assert compare(base, tuned, endings(base, texts, 64, 99)).size.min() > 0.02


def test_the_commands_read_a_fine_tune(trained, tuned_run, tmp_path, capsys):
    rows = [{"text": text, "a": "the", "b": "of"} for text in lists.openings()[:40]]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    more = [f"data.path={tmp_path / 'rows.jsonl'}", "options=a,b", f"out={tmp_path / 'diff'}"]
    assert main(["diff", str(trained), str(tuned_run), *more]) == 0
    results, report = json.loads((tmp_path / "diff" / "results.json").read_text()), nla.Report.load(tmp_path / "diff")
    assert results["changed"] is True and isinstance(results["summary"], list)
    assert results["cosines"] == sorted(results["cosines"], reverse=True)
    assert report.tables["examples"]["text"].tolist() == [row["text"] for row in rows]
    assert set(results["task_vector"]["head"]) == {"tuned", "remainder", "base", "shuffled"}
    grid = report.tables["grid"].query("document == 0")
    capsys.readouterr()
    decode = ["decode", str(trained), rows[0]["text"], "--json", "--layers", "all", "--out", str(tmp_path / "page")]
    assert main([*decode, "--model", str(tuned_run)]) == 0
    printed = capsys.readouterr()
    assert [cell["text"] for cell in json.loads(printed.out)] == grid["tuned_text"].tolist() != grid["text"].tolist()
    assert "is read with the NLA of its base" in printed.err


def test_the_command_says_no_change_and_refuses_what_does_not_correspond(
    trained, reference_run, tiny, model, tmp_path, refused
):
    assert main(["diff", str(trained), tiny(), f"out={tmp_path / 'same'}"]) == 0
    report = nla.Report.load(tmp_path / "same")
    assert report.finding.startswith("No change") and (report.results["changed"], report.results["summary"]) == (
        False,
        [],
    )
    nla.finetune(model, ["Some words"], tmp_path / "cut", steps=1, keep_layers=["0:2"])
    assert "has depth 2" in refused(["diff", trained, tmp_path / "cut", f"out={tmp_path / 'no'}"])
    assert "compact recipe" in refused(["diff", reference_run, tiny(), f"out={tmp_path / 'no'}"])
    assert not (tmp_path / "no").exists()
