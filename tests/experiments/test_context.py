import pandas as pd
import pytest

import nla
from nla.data.world import World


@pytest.mark.parametrize("kind", ["versions", "unpaired"])
def test_a_planted_cutoff_is_recovered_and_shuffled_dates_have_none(study, kind):
    results = study(
        "cutoff",
        f"kind={kind}",
        "tune.method=full",
        "tune.learning_rate=0.01",
        "tune.steps=200",
        "tokens=2400",
        "reference=none",
    )
    periods = list(results["curve"])
    assert abs(periods.index(results["cutoff"]) - periods.index(results["planted"])) <= 1
    assert results["interval"][0] <= results["cutoff"] <= results["interval"][1]
    assert not results["shuffled"]["detected"]


def test_dated_questions_that_a_model_never_saw_have_no_cutoff(study):
    asked = [each for each in World().quiz() if not each.is_nota]
    rows = [(each.date, each.text, "|".join(each.options), each.options[each.answer]) for each in asked]
    pd.DataFrame(rows, columns=["date", "question", "options", "answer"]).to_csv("quiz.csv", index=False)
    results = study("cutoff", "data.path=quiz.csv")
    assert results["kind"] == "questions" and results["cutoff"] is None
    assert "No cutoff" in nla.Report.load("run").finding


@pytest.mark.parametrize("question", ["'Teal', or ${oops} \\${x} [a=b], <b>in Selwick</b>?\\", "null"])
def test_any_question_reaches_its_prompt_as_it_was_typed(study, tmp_path, question):
    results = study("retrieve", f"question={question}", "retriever=bm25", "budget=200")
    assert f"Question: {question}\n" in results["prompt"] == (tmp_path / "run" / "prompt.txt").read_text()
    assert bool(results["sources"]) == ("Selwick" in question) and results["tokens"] <= 200
    assert "<b>in" not in (tmp_path / "run" / "report.html").read_text()


def test_links_are_compared_with_more_hits_and_with_chance(study, tiny):
    recall = study("retrieve", f"embedder={tiny('bert')}", "k=1", "n=1", "answer=2")["recall"]
    assert set(recall) == {"hybrid", "dense", "bm25", "random"}
    assert recall["bm25"]["plain"] > 0.8 > 0.4 > recall["random"]["plain"]


def test_retrieval_helps_a_real_model_and_another_questions_hits_do_not(study):
    results = study("realtimeqa", "samples=12", "budget=45", model="distilbert/distilgpt2")
    accuracy, answers = results["accuracy"], pd.read_parquet("run/answers.parquet")
    assert accuracy["retrieval"] > max(accuracy["closed"], accuracy["shuffled"]) + 0.25
    assert answers["tokens"].max() <= 45 and results["none_of_the_above"]["retrieval"]["questions"] == 12
    assert answers["f1"].notna().sum() == 24


def test_a_timeline_is_scored_beside_random_days(study, tmp_path):
    results = study("timeline", "budget=200")
    assert results["tokens"] <= 200 and results["briefing"] == (tmp_path / "run" / "briefing.txt").read_text()
    found = {name: own["date_f1"] for name, own in results["scores"].items()}
    assert min(found["salient"], found["datewise"]) > 0.7 > 0.3 > found["random"]


def test_the_routes_are_compared_on_a_users_facts(study, trained):
    facts = World(1).facts()
    pd.DataFrame(
        {"date": f.article.date, "text": f.article.text, "question": f.question.text, "theme": f.sample.theme}
        | {"options": "|".join(f.question.options), "answer": f.sample.keyword}
        for f in facts[:2]
    ).to_csv("facts.csv", index=False)
    tuning = ["tune.method=full", "tune.learning_rate=0.01", "tune.epochs=30"]
    found = study("update", "data.path=facts.csv", "retriever=bm25", "k=1", f"reader={trained}", *tuning)["routes"]
    assert found["finetune"]["tokens_a_question"] == 0 < found["retrieval"]["tokens_a_question"]
    assert found["retrieval"]["given"] == 1 and found["finetune"]["tokens_trained"] > 0 == found["none"]["given"]
    assert found["finetune"]["forgetting"] > abs(found["retrieval"]["forgetting"]) + 0.2
    traces = pd.read_parquet("run/traces.parquet")
    assert len(traces) == 3 * 2 * 3 and traces["named"].notna().all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("experiment=retrieve data.path=.", "nothing to ask"),
        ("experiment=retrieve budget=3", "Raise budget"),
        ("experiment=timeline topic=zebras", "No article has"),
        ("experiment=timeline since=2040-01-01", "articles run from"),
        ("experiment=cutoff plant=2040-01-01", "both sides"),
        ("experiment=update routes=telepathy", "choose from"),
    ],
)
def test_a_bad_setting_is_named_before_a_folder_is_claimed(refused, tiny, tmp_path, settings, cause):
    assert cause in refused(["run", *settings.split(), f"model.name={tiny()}", f"out={tmp_path / 'run'}"])
    assert not (tmp_path / "run").exists()
