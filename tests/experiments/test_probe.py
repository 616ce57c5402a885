import numpy as np
import pandas as pd
import pytest

import nla
from nla.cli import main
from nla.data import lists
from nla.data.contests import PARTS, contests, ends
from nla.probes.layerwise import Target, sweep
from nla.report.sequence import add_settling

QUICK = ["inside.lens_steps=2", "inside.trial=8", "inside.fresh=24", "inside.samples=2", "inside.fresh_samples=3"]


@pytest.fixture
def table(tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.choice(["the", "of"], 120)
    texts = [f"{opening} {label}" for opening, label in zip(lists.openings(), labels, strict=False)]
    frame = pd.DataFrame({"Text": texts, "Label": labels, "noise": generator.normal(size=120)})
    frame.assign(hint=(labels == "of") + frame["noise"] / 9).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def probe(out, *more):
    assert main(["run", "experiment=probe", f"out={out}", *QUICK, *more]) == 0
    return nla.Report.load(out)


def test_a_planted_label_is_found_at_its_token_from_every_source(table, trained, tuned_run, tmp_path):
    more = [f"data.path={table}", f"reader={trained}", f"tuned={tuned_run}", "positions=1,-1", "columns=hint,noise"]
    report = probe(tmp_path / "run", *more)
    for source in ("activations", "differences", "words"):
        assert report.results["probes"][source]["position"] == "-1"
        assert report.estimate("probes", source, "score").low > 0.8 > report.results["probes"][source]["shuffled"]
    assert (
        report.results["text_only"] > 0.7
        and report.results["columns"]["hint"] > 0.9 > report.results["columns"]["noise"]
    )
    readouts = report.tables["readouts"]
    assert set(readouts["readout"]) == {"logit lens", "tuned lens", "NLA"}
    assert readouts.query("layer == 2 and readout != 'NLA'")["same_choice"].all()
    assert {"correlation", "shuffled", "invented"} <= set(report.results["mentions"])

    again = [f"data.path={table}", f"join={tmp_path / 'run' / 'examples.parquet'}", f"reader={trained}", "layers=1"]
    assert probe(tmp_path / "again", *again, "target=probability", "positions=-1").results["measure"] == "R²"


def test_noise_is_not_found(table, tiny, tmp_path):
    report = probe(tmp_path / "run", f"data.path={table}", f"model.name={tiny()}", "target=noise")
    assert report.finding.startswith("No linear probe finds noise") and "add reader=RUN" in report.notes[-1]


def test_bad_settings_are_named(table, tiny, tmp_path, refused):
    arguments = ["run", "experiment=probe", f"data.path={table}", f"model.name={tiny()}", f"out={tmp_path / 'run'}"]
    assert "no column lable, only text, label" in refused([*arguments, "target=lable"])
    assert "too many classes" in refused([*arguments, "target=text"])
    assert "three groups" in refused([*arguments, "group=label"])
    assert "not a position" in refused([*arguments, "positions=3:"])
    assert not (tmp_path / "run").exists()


def test_the_task_needs_both_scores_and_the_question():
    problems = contests(0)
    assert (
        problems["text"].is_unique
        and (problems.groupby("match")["label"].agg(lambda x: (x == "first").sum()) == 2).all()
    )
    text = "If India scores 7 and Japan scores 3, who loses? Answer:"
    assert problems.set_index("text").loc[text, "answer"] == "Japan"
    assert text[: ends(text)["score 2"]].endswith("scores 3")


@pytest.mark.parametrize("planted", [True, False])
def test_the_layer_and_token_of_a_planted_decision_are_found(planted):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=100)

    def cell(layer, part):
        knows = planted and layer >= 2 and PARTS.index(part) >= PARTS.index("?")
        return generator.normal(size=(100, 4)) + 9 * knows * labels[:, None]

    found = sweep(Target(labels), (((layer, part), cell(layer, part)) for layer in range(4) for part in PARTS))
    rows = [
        (name, n, row, 7 * (n == 3), n > 1 or row % 2) for name in ("?", ":") for n in range(4) for row in range(20)
    ]
    readouts = pd.DataFrame(rows, columns=["position", "layer", "group", "token", "same_choice"]).assign(
        readout="logit lens"
    )
    report = nla.Report("", "")
    add_settling(report, found, np.ones(100), readouts, cue=7)
    assert report.results["settled"]["layer"] == (2 if planted else None)
    assert report.results["settled"]["token"] == ("?" if planted else None)
    assert report.results["formatting_layer"] == 3 and report.results["lens_settled"] == {"logit lens": 2}


def test_an_unsolved_task_gets_no_recommendation_and_a_cut_is_still_measured(trained, tmp_path):
    more = [f"reader={trained}", "tune.steps=3", "probed=30", "tested=30", "keep=0,2", f"out={tmp_path / 'run'}"]
    assert main(["run", "experiment=sequence", *QUICK, *more]) == 0
    report = nla.Report.load(tmp_path / "run")
    assert "has not solved the task" in report.finding and report.results["recommended_cut"] is None
    assert report.results["layers"] == {"full": [0, 1, 2], "cut": [0, 2]} and report.results["speed_up"]["cut"] > 0
    assert nla.Model.load(tmp_path / "run" / "cut").depth == 2
