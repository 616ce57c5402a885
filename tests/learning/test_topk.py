import copy

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import Trainer, TrainerCallback, TrainingArguments
from trl import SFTConfig, SFTTrainer

import nla
from nla.learning.topk import largest

ROWS = [{"input_ids": list(range(n, n + 8)), "labels": list(range(n, n + 8))} for n in range(10, 42)]
QUIET = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "learning_rate": 1e-2, "max_steps": 4}


def train(module, folder, *callbacks, resume=None, **settings):
    module = copy.deepcopy(module).requires_grad_(True)
    arguments = TrainingArguments(folder, **QUIET | {"save_strategy": "no"} | settings)
    Trainer(module, arguments, train_dataset=ROWS, eval_dataset=ROWS, callbacks=list(callbacks)).train(resume)
    return module.state_dict()


def unmoved(weights, module):
    name = "model.layers.1.mlp.up_proj.weight"
    return float((weights[name] == module.state_dict()[name]).float().mean())


def test_exactly_the_share_is_chosen_among_equals():
    change = torch.tensor([[1.0, -1, 1, -3], [1, 0, 1, 1]])
    assert largest(change, 0.25).tolist() == [[True, False, False, True], [False] * 4]
    assert not largest(change, 0.01).any()


def test_the_largest_accumulated_changes_are_undone_and_the_rest_are_kept(model, tmp_path):
    plain, pruned = train(model.module, tmp_path), train(model.module, tmp_path, nla.IgnoreTopK(0.25))
    for name, start in model.module.state_dict().items():
        change, undone = (plain[name] - start).abs(), pruned[name] != plain[name]
        assert pruned[name][undone].equal(start[undone])
        assert undone.sum() == min(round(0.25 * start.numel()), change.count_nonzero())
        assert change[undone].min() >= change[~undone].max()


def test_each_window_is_pruned_on_its_own(model, tmp_path):
    seen = []

    class Watch(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            seen.append(copy.deepcopy(model.state_dict()))

    train(model.module, tmp_path, nla.IgnoreTopK(0.25, window=2), Watch())
    assert [unmoved(each, model.module) for each in seen[:2]] == [0, 0.25]
    name = "model.layers.1.mlp.up_proj.weight"
    assert (seen[3][name] == seen[1][name]).float().mean() == 0.25


@pytest.mark.parametrize("window", [None, 3])
def test_a_resumed_run_and_its_last_checkpoint_are_pruned_alike(model, tmp_path, window):
    saving = {"save_strategy": "steps", "save_steps": 2}
    whole = train(model.module, tmp_path, nla.IgnoreTopK(window=window), **saving)
    saved = type(model.module).from_pretrained(tmp_path / "checkpoint-4").state_dict()
    resumed = train(model.module, tmp_path, nla.IgnoreTopK(window=window), resume=tmp_path / "checkpoint-2", **saving)
    assert all(whole[name].equal(resumed[name]) and whole[name].equal(saved[name]) for name in whole)


def test_an_early_stop_and_a_best_checkpoint_are_pruned(model, tmp_path):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 2

    assert unmoved(train(model.module, tmp_path, nla.IgnoreTopK(0.25), Stop()), model.module) == 0.25
    best = {"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 1, "eval_steps": 1}
    worst = train(
        model.module, tmp_path, nla.IgnoreTopK(0.25), load_best_model_at_end=True, greater_is_better=True, **best
    )
    assert unmoved(worst, model.module) == 0.25


def test_it_prunes_an_adapter_in_trl(model, tmp_path):
    arguments = SFTConfig(tmp_path, bf16=False, save_strategy="no", **QUIET)
    rows = Dataset.from_dict({"text": ["The banana is vermilion."] * 8})
    trainer = SFTTrainer(
        model.module, arguments, train_dataset=rows, processing_class=model.tokenizer, peft_config=LoraConfig(),
        callbacks=[nla.IgnoreTopK(0.25)],
    )  # fmt: skip
    trainer.train()
    zeros = [(weight == 0).float().mean() for name, weight in trainer.model.named_parameters() if "lora_B" in name]
    assert zeros and set(map(float, zeros)) == {0.25}


def test_a_percentage_is_refused():
    with pytest.raises(nla.NLAError, match="a share"):
        nla.IgnoreTopK(8)
