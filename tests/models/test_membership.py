import math
import zlib

import numpy as np
import pandas as pd
import pytest
import torch

import nla
from nla.cli import main
from nla.data import lists
from nla.models.membership import _scores, membership
from nla.models.tokens import encode, spell
from nla.probes.scores import auc, clears


def test_scores_of_a_table_worked_by_hand():
    chances = torch.tensor([[0.5, 0.25, 0.25]] * 3)
    # In units of log 2, the log-probabilities have mean -1.5 and deviation 0.5.
    assert _scores(chances.log(), torch.tensor([1, 0, 0])) == pytest.approx(
        {"loss": -4 / 3 * math.log(2), "min_k": -2 * math.log(2), "min_k_plus": -1, "extraction": 2 / 3}, abs=1e-5
    )


def test_scores_agree_with_the_scorer_and_do_not_depend_on_the_batch(model, tiny):
    texts, reference, prefix = (
        ["The bird breeds in the north", "a"],
        nla.Model.load(tiny("gpt2"), "float32"),
        "Some words.\n\n",
    )
    table, counts = (
        membership(model, texts, reference, prefix),
        torch.tensor([len(ids) for ids in encode(model.tokenizer, texts)]),
    )
    own, theirs = (nla.score(each, ["", ""], texts) for each in (model, reference))
    assert table["loss"].tolist() == pytest.approx((own / counts).tolist(), abs=1e-4)
    assert table["zlib"][0] == pytest.approx(table["loss"][0] / len(zlib.compress(texts[0].encode())))
    assert table["reference"].tolist() == pytest.approx(((own - theirs) / counts).tolist(), abs=1e-4)
    assert table["recall"].tolist() == pytest.approx((nla.score(model, [prefix] * 2, texts) / own).tolist(), abs=1e-4)
    assert membership(model, texts[1:]).iloc[0].to_dict() == pytest.approx(table.iloc[1][:5].to_dict(), abs=1e-4)


def test_a_memorised_text_is_extracted(model):
    text = "The bird breeds in the north"
    tuned = nla.finetune(model, [("", text)], method="full", steps=40, learning_rate=0.01)
    assert membership(tuned, [text])["extraction"][0] == 1 > membership(model, [text])["extraction"][0]
    assert spell(model.tokenizer, encode(model.tokenizer, [text])) == nla.generate(tuned, "", 40)


@pytest.mark.parametrize("rate", [0.01, 0])
def test_the_study_finds_a_random_planted_half_and_the_blind_baseline_does_not(tiny, tmp_path, rate):
    settings = ["plant.method=full", "plant.epochs=4", f"plant.learning_rate={rate}"]
    assert main(["run", "experiment=membership", f"model.name={tiny()}", f"out={tmp_path}/run", *settings]) == 0
    report = nla.Report.load(tmp_path / "run")
    assert (report.estimate("auc", "loss").low > 0.6) == bool(rate) and report.estimate("auc", "blind").low < 0.5
    assert ("tells members best" in report.finding) == bool(rate)


def test_the_best_of_six_random_scores_seldom_clears_chance():
    generator, members = np.random.default_rng(0), np.arange(100) % 2 == 0
    found = [[auc(generator.random(100), members) for _ in range(6)] for _ in range(100)]
    alarms = [sum(any(clears(own, 0.5, tests) for own in six) for six in found) for tests in (6, 1)]
    assert alarms[0] <= 12 < alarms[1]


def test_labels_that_follow_the_words_are_warned_of(tiny, tmp_path):
    rows = [
        f'"{text}",{label}' for label, texts in enumerate((lists.beekeeping(), lists.unrelated())) for text in texts
    ]
    (tmp_path / "rows.csv").write_text("\n".join(["input,label", *rows]))
    assert (
        main(
            [
                "run",
                "experiment=membership",
                f"model.name={tiny()}",
                f"out={tmp_path}/run",
                f"data.path={tmp_path}/rows.csv",
            ]
        )
        == 0
    )
    assert "differ in their words" in nla.Report.load(tmp_path / "run").warnings[0]


def test_a_stopped_study_scores_only_the_rest(tiny, tmp_path, monkeypatch):
    (tmp_path / "texts.txt").write_text("\n".join(texts := lists.ordinary()[:10]))
    given = ["run", "experiment=membership", f"model.name={tiny()}", f"data.path={tmp_path}/texts.txt"]
    assert main([*given, f"out={tmp_path}/whole"]) == 0
    asked = []

    def stopping(model, own, *rest):
        asked.append(own)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return membership(model, own, *rest)

    monkeypatch.setattr("nla.experiments.membership.TEXTS_A_PART", 4)
    monkeypatch.setattr("nla.experiments.membership.membership", stopping)
    assert [main([*given, f"out={tmp_path}/run"]) for _ in range(2)] == [130, 0]
    assert asked == [texts[:4], texts[4:8], texts[4:8], texts[8:]]
    pd.testing.assert_frame_equal(
        *(nla.Report.load(tmp_path / run).tables["examples"] for run in ("whole", "run")), atol=1e-4
    )
