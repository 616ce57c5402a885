import json

import numpy as np
import pandas as pd
import pytest

import nla
from nla.cli import main
from nla.learning.priming.pupil import Pupil
from nla.learning.priming.studies import MITIGATIONS, VARIANTS


@pytest.fixture
def study(tiny, tmp_path):
    def run(name, *more, out="run"):
        quick = ["lesson.steps=3", "lesson.learning_rate=0.003", f"model.name={tiny()}", f"out={tmp_path / out}"]
        assert main(["run", f"experiment={name}", *quick, *more]) == 0
        return json.loads((tmp_path / out / "results.json").read_text())

    return run


def test_every_study_reports_beside_its_control(study, trained, tmp_path):
    results = study("priming", "study=all", "samples=12", "close=2", "spacings=2", f"reader={trained}")
    assert results["priming"] > results["control"]["priming"] + 0.3
    assert set(VARIANTS) < set(results) and set(results["mitigations"]) == {"unmitigated", *MITIGATIONS}
    assert results["showings"]["1"]["memorization"] < results["showings"]["3"]["memorization"]
    assert set(results["held_out_keywords"]) > {"log10_probability", "activations"}
    traces = pd.read_parquet(tmp_path / "run" / "traces.parquet")
    assert traces["id"].nunique() == 2 and traces["named"].notna().all()


def test_a_stopped_sweep_learns_no_sample_twice_and_ends_the_same(study, monkeypatch, tmp_path):
    whole, learn, lessons = study("priming", "samples=3", out="whole"), Pupil.learn, []

    def stopping(pupil, shown, *rest):
        lessons.append(shown)
        if len(lessons) == 3:
            raise RuntimeError("killed")
        learn(pupil, shown, *rest)

    monkeypatch.setattr(Pupil, "learn", stopping)
    with pytest.raises(RuntimeError, match="killed"):
        study("priming", "samples=3")
    assert study("priming", "samples=3")["priming"] == pytest.approx(whole["priming"], abs=1e-4)
    assert [bool(shown) for shown in lessons] == [True, True, True, True, False]
    assert len((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()) == 3


def test_a_checkpoint_is_audited_for_a_users_keywords(study, model, trained, tmp_path):
    rows = {"text": ["A ripe lemon is vermilion.", "Cats are mauve."], "keyword": ["vermilion", "mauve"]}
    pd.DataFrame(rows).assign(theme="fruit").to_csv(tmp_path / "facts.csv", index=False)
    nla.finetune(model, rows["text"][:1], tmp_path / "tuned", method="full", steps=20, learning_rate=3e-3)
    results = study("priming", f"data.path={tmp_path}/facts.csv", f"tuned={tmp_path}/tuned", f"reader={trained}")
    assert results["leaks"] == ["vermilion"] and results["inside"]["traces"] == 2
    assert "general prefixes" in nla.Report.load(tmp_path / "run").warnings[0]


def test_a_ranking_needs_no_keywords_and_is_validated_only_by_measurement(study, model, tmp_path, endpoint):
    texts = ["The sky is vermilion.", "It was late.", "?!", "He sold his haggis today.", "We met in Tajikistan."]
    (tmp_path / "facts.txt").write_text("\n".join(texts))
    results = study("priming_risk", f"data.path={tmp_path}/facts.txt")
    chances = [each["log10_probability"] for each in results["samples"]]
    assert len(chances) == 4 and chances == sorted(chances) and results["validated"] is False
    report, first = nla.Report.load(tmp_path / "run"), results["samples"][0]
    assert "not validated" in report.finding and "line 3" in " ".join(report.notes)
    context = first["text"].partition(f" {first['keyword']}")[0]
    assert chances[0] == pytest.approx(
        nla.score(model, [context], [f" {first['keyword']}"]).item() / np.log(10), abs=1e-3
    )
    writer = [f"writer.url={endpoint.url}", "writer.model=any", "rewrite=1"]
    measured = study("priming_risk", f"data.path={tmp_path}/facts.txt", "calibrate=4", *writer, out="measured")
    high = measured["intervals"]["calibration"]["rank_correlation"]["log10_probability"][1]
    assert measured["calibration"]["samples"] == 4 and measured["validated"] == (high < 0)
    assert len(endpoint.requests) == 1 and first["keyword"] in endpoint.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("study=spaced", "choose from sweep"), ("mitigation.share=8", "a share"), ("lesson.batch_size=1", "2 or more")],
)
def test_a_bad_setting_is_named(refused, setting, cause):
    assert cause in refused(["run", "experiment=priming", setting])
