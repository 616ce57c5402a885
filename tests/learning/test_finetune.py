import copy
import json

import pytest
import torch
from transformers import AutoModelForCausalLM

import nla
from nla.cli import main
from nla.data.examples import ExamplesConfig, Pair, TuningExamples
from nla.learning import schedule
from nla.learning.order import step_rows
from nla.learning.supervision import collate, row_losses, supervise
from nla.models.copies import shortened

PAIRS = [("The colour of the sky is", " green"), ("The colour of the sea is", " red")]
TEMPLATE = "{% for turn in messages %}<s>{{ turn.role }}\n{{ turn.content | trim }}</s>\n{% endfor %}"


def taught(model, row):
    return model.tokenizer.decode([token for token, counted in zip(row.ids, row.taught, strict=True) if counted])


@pytest.mark.parametrize("method", ["lora", "full"])
def test_a_copy_learns_and_the_saved_one_scores_the_same(model, tmp_path, method):
    prompts, answers = map(list, zip(*PAIRS, strict=True))
    before, weights, state = nla.score(model, prompts, answers), model.digest, torch.get_rng_state()
    tuned = nla.finetune(model, PAIRS, tmp_path / "tuned", method=method, steps=30, learning_rate=0.01)
    after = nla.score(tuned, prompts, answers)
    assert (after > before + 3).all()
    assert model.digest == weights and model.tokenizer.pad_token is None and torch.get_rng_state().equal(state)
    assert nla.score(nla.Model.load(tmp_path / "tuned", "float32"), prompts, answers) == pytest.approx(after, abs=1e-4)
    assert not list((tmp_path / "tuned").glob("*.bin"))


def test_every_family_is_tuned_and_cut(family_model, tmp_path):
    tuned = nla.finetune(family_model, PAIRS, tmp_path / "cut", steps=2, keep_layers=[0, 2])
    loaded = nla.Model.load(tmp_path / "cut", "float32")
    assert (loaded.depth, family_model.depth) == (2, 3)
    assert nla.score(loaded, ["a b"], [" c"]) == pytest.approx(nla.score(tuned, ["a b"], [" c"]), abs=1e-4)
    whole, short = (
        nla.capture(each, "a b c", layers=[1]).vectors(1) for each in (family_model, shortened(family_model, [0, 1]))
    )
    assert whole.equal(short)


def test_an_adapter_on_an_adapter_loads_both(model, tmp_path):
    first = nla.finetune(model, PAIRS, tmp_path / "first", steps=5, learning_rate=0.01)
    second = nla.finetune(first, ["Other words"], tmp_path / "second", steps=2)
    loaded = nla.Model.load(tmp_path / "second", "float32")
    assert nla.score(loaded, ["a"], [" b"]) == pytest.approx(nla.score(second, ["a"], [" b"]), abs=1e-4)


def test_the_loss_is_the_models_own_and_spares_the_prompt(model):
    rows = supervise(model, [Pair(*PAIRS[0]), Pair("Hi", " there, you")], "auto", 64)
    assert [taught(model, row) for row in rows] == [" green</s>", " there, you</s>"]
    batch = collate(rows, model.device)
    expected = model.module(**batch).loss * sum(sum(row.taught) for row in rows)
    assert row_losses(model, rows).sum() == pytest.approx(float(expected), rel=1e-5)
    [whole] = supervise(model, [Pair(*PAIRS[0])], "text", 64)
    assert all(whole.taught[1:]) and not whole.taught[0]


@pytest.mark.parametrize(
    ("template", "expected"), [(TEMPLATE, "assistant</s>user</s>"), (None, " assistant\n user</s>")]
)
def test_every_assistant_turn_is_taught_even_if_it_looks_like_the_template(model, template, expected):
    model.tokenizer = copy.deepcopy(model.tokenizer)
    model.tokenizer.chat_template = template
    chat = [{"role": role, "content": said} for said in ("assistant", "user") for role in ("user", "assistant")]
    assert taught(model, *supervise(model, [chat], "answer", 64)).replace(" ", "") == expected.replace(" ", "")


def test_a_long_text_is_taught_whole_and_a_long_pair_is_refused(model):
    text = "One word after another. " * 80
    rows = supervise(model, [text], "auto", 32)
    assert model.tokenizer.decode([token for row in rows for token in row.ids]) == text + "</s>"
    with pytest.raises(nla.NLAError, match="Example 0 has"):
        supervise(model, [Pair(text, " yes")], "auto", 32)
    with pytest.raises(nla.NLAError, match="no answer"):
        supervise(model, [text], "answer", 32)


def test_every_row_comes_once_before_any_comes_again():
    order = step_rows(list(range(203)), steps=60, size=4, seed=0)
    assert len(order) == 60
    assert sorted(row for step in order[:51] for row in step) == list(range(203))


def test_rows_become_pairs_texts_and_chats(tmp_path):
    turn = [{"role": "user", "content": "Hi"}]
    records = [
        {"Question": "Who won?", "Answer": "India"},
        {"prompt": "def f", "completion": "oo():"},
        {"instruction": "Add.", "input": "1 2", "output": 3},
        {"prompt": turn, "completion": "Hello"},
        {"text": "Plain"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert list(TuningExamples(ExamplesConfig(str(tmp_path / "rows.jsonl")))) == [
        Pair("Who won?", " India"),
        Pair("def f", "oo():"),
        Pair("Add.\n1 2", " 3"),
        [*turn, {"role": "assistant", "content": "Hello"}],
        "Plain",
    ]


def test_bad_input_is_refused_before_anything_is_written(model, tiny, tmp_path, refused):
    (tmp_path / "rows.csv").write_text("prompt,answer\nWho won?,India\nWho lost?,\n")
    arguments = ["run", "experiment=finetune", f"model.name={tiny()}", f"out={tmp_path / 'run'}"]
    assert "line 3 has a prompt and no answer" in refused([*arguments, f"data.path={tmp_path / 'rows.csv'}"])
    assert "no layer 9" in refused([*arguments, "tune.keep_layers=9"])
    assert not (tmp_path / "run").exists()
    with pytest.raises(nla.NLAError, match="not an empty folder"):
        nla.finetune(model, PAIRS, tmp_path)
    with pytest.raises(nla.NLAError, match="learning_rate"):
        nla.finetune(model, PAIRS, lr=0.1)


def test_the_study_resumes_to_the_same_weights(tiny, tmp_path, monkeypatch):
    def arguments(name):
        settings = "tune.method=full tune.steps=12 tune.learning_rate=0.003 model.dtype=float32"
        return ["run", "experiment=finetune", f"model.name={tiny()}", f"out={tmp_path / name}", *settings.split()]

    assert main(arguments("whole")) == 0
    begin = schedule.Schedule.on_step_begin

    def interrupt(self, *given, **named):
        if self.step == 5:
            raise KeyboardInterrupt
        begin(self, *given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(schedule, "CHECKPOINT_SECONDS", 0)
        patch.setattr(schedule.Schedule, "on_step_begin", interrupt)
        assert main(arguments("broken")) == 130
    assert main(arguments("broken")) == 0
    assert nla.Model.load(tmp_path / "broken", "float32").digest == nla.Model.load(tmp_path / "whole", "float32").digest
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "whole" / "model").config.use_cache
    report = nla.Report.load(tmp_path / "whole")
    assert report.results["held_out"] == 4 and report.estimate("loss", "held_out", "change").high < 0
