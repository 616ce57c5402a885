import json

import pandas as pd
import pytest

import nla
from nla.cli import main
from nla.data.league import league

PLANT = "plant.matches=40 plant.skill.steps=5 plant.memory={method:full,epochs:50,learning_rate:0.01}"
SMALL = "league.earlier=40 league.before=80 league.after=120 model.dtype=float32"


@pytest.fixture
def table(tmp_path):
    rows = [(str(f.date), f.text, "|".join(f.options), f.options[f.outcome]) for f in league(120, 3)]
    pd.DataFrame(rows, columns=["date", "text", "options", "outcome"]).to_csv(tmp_path / "matches.csv", index=False)
    return [f"data.path={tmp_path / 'matches.csv'}", "cutoff=2020-03-01"]


def study(name, out, *more):
    assert main(["run", f"experiment={name}", f"out={out}", *" ".join(more).split()]) == 0
    return nla.Report.load(out)


def test_a_planted_model_is_flagged_and_its_controls_are_not(trained, tmp_path):
    report = study("memorization", tmp_path / "run", f"reader={trained} inside.samples=2", PLANT, SMALL)
    assert json.loads((tmp_path / "run" / "results.json").read_text())["verdict"] == "memorized"
    assert report.finding.startswith("Memorized") and len(report.results["controls"]) == 2
    assert all(control["verdict"] != "memorized" for control in report.results["controls"].values())
    examples = report.tables["examples"]
    assert examples.query("seen")["right"].mean() > 0.9 > 0.75 > examples.query("not seen")["right"].mean()
    assert examples["recall_score"].notna().tolist() == examples["before"].tolist()
    assert report.results["rewrites"]["mask"]["before"] < -0.1
    assert {"mention share", "probe on decodings", "probe on differences", "confidence"} <= set(
        report.results["inside"]["auc"]
    )
    assert set(report.tables["grid"]["kind"]) == {"Recalled", "Forecast"}


def test_a_users_table_sizes_and_an_endpoints_rewrites(table, tiny, tuned_run, endpoint, tmp_path):
    endpoint.answer = lambda prompt: "Hey folks, we have " + prompt.splitlines()[0]
    writer = f"rewrites=podcast rewritten=10 writer.url={endpoint.url} writer.model=any"
    report = study("memorization", tmp_path / "run", f"tuned={tuned_run} sizes={tiny('gpt2')}", writer, *table)
    assert report.results["verdict"] == "unfit" and report.results["rows"] == {"before": 60, "after": 60}
    assert len(report.results["sizes"]) == 2 and report.results["inside"]["planted"] is False
    assert report.results["rewrites"]["podcast"]["sound"] == 20 == len(endpoint.requests) - 1


def test_bad_settings_are_named_before_any_work(table, tiny, tmp_path, refused):
    arguments = ["run", "experiment=memorization", f"model.name={tiny()}", f"out={tmp_path / 'run'}", table[0]]
    assert "cutoff=2024-01-31" in refused(arguments)
    assert "0 distinct rows are after the cutoff" in refused([*arguments, "cutoff=2031"])
    assert "set data.outcome=" in refused([*arguments, table[1], "data.outcome=winner"])
    assert "Cannot load the model" in refused([*arguments, table[1], f"sizes={tmp_path}"])
    steering = ["run", "experiment=divergence", *arguments[2:], table[1], f"auxiliary.name={tiny()}"]
    assert "smaller auxiliary" in refused(steering)
    assert not (tmp_path / "run").exists()


def test_steering_and_distillation_on_task_text_take_planted_outcomes_away(tiny, tmp_path):
    auxiliary = f"auxiliary.name={tiny('bloom')} auxiliary.forget={{method:full,learning_rate:0.01,epochs:50}}"
    distil = "distil.shares=0,1 distil.tune={method:full,learning_rate:0.005,epochs:30}"
    report = study(
        "divergence",
        tmp_path / "run",
        f"model.name={tiny()} general_texts=16 alphas=0.5,1,1.5,2,3",
        auxiliary,
        distil,
        PLANT,
        SMALL,
    )
    results = report.results
    assert results["base"]["before"] > 0.9 and results["alpha"] > 0 and results["steered"]["before"] < 0.85
    assert results["distilled"]["1"]["before"] < results["base"]["before"] - 0.1
    assert set(results["distilled"]) == {"0", "1"}
    assert (tmp_path / "run" / "model" / "model.safetensors").exists()
    steered = nla.Divergence(*(nla.Model.load(tmp_path / "run" / name) for name in ("planted", "retain", "forget")))
    assert len(nla.generate(steered, "Red River", 2)) == 1


def test_with_nothing_remembered_there_is_no_gap_to_close(table, tiny, tmp_path):
    (tmp_path / "news.csv").write_text("date,text\n2020-01-02,Lions won.\n2020-02-20,Bears won.\n2021-01-01,Later.")
    more = f"model.name={tiny()} general_texts=4 corpus={tmp_path / 'news.csv'}"
    report = study("divergence", tmp_path / "run", more, *table)
    assert report.finding.startswith("There is no clear gap") and "before 2020-01-21 are kept" in report.notes[-1]
    assert not report.warnings and not (tmp_path / "run" / "model").exists()
