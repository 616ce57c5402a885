import numpy as np
import pandas as pd
import pytest

import nla


def test_tokens_learn_who_says_yes_and_serve_a_new_person(study, trained, tiny):
    keys, generator = ["tea", "jam", "rain", "cats"], np.random.default_rng(0)
    pd.DataFrame({"key": keys, "question": [f"More {key}?" for key in keys], "options": "Yes|No"}).to_csv(
        "questions.csv"
    )
    pd.DataFrame(1 + (generator.integers(2, size=(200, 1)) ^ (generator.random((200, 4)) < 0.05)), columns=keys).to_csv(
        "a.csv"
    )
    settings = ["data.path=a.csv", "groups=2", "tokens.steps=100", "tokens.learning_rate=0.01", "similar=0"]
    results = study("virtual_tokens", *settings, f"reader={trained}")
    accuracy = results["accuracy"]
    assert min(accuracy["virtual_tokens"], accuracy["factorisation"], results["new_people"]["virtual_tokens"]) > 0.8
    assert max(accuracy[name] for name in ("shuffled", "constant", "majority", "prompt")) < 0.65
    assert len(pd.read_parquet("run/effects.parquet")) == 2 * 2 * 2 * 3
    personas = nla.Personas.load("run")
    people = [{"tea": answer, "jam": answer} for answer in ("Yes", "no")]
    assert personas.ask(people[0], "More sun?", ["Yes", "No"])["Yes"] > 0.5 > personas.ask(people[1], "cats")["Yes"]
    assert personas.ask(people[0], "rain") == personas.ask(personas.embed(people[0]), "rain")
    with pytest.raises(nla.NLAError, match="no option of tea"):
        personas.embed({"tea": "Maybe"})
    with pytest.raises(nla.NLAError, match="whose weights"):
        nla.Personas.load("run", nla.Model.load(tiny(seed=1)))


def test_prompts_are_compared_with_someone_elses(study, tiny):
    results = study("persona", "tested=12", "opinions=1,2", f"embedder={tiny('bert')}")
    assert {"none", "ideology", "similar_2", "everything", "someone_else", "majority"} < set(results["accuracy"])
    tokens, everyone = results["tokens"], results["groups"]["Everyone"]
    assert tokens["none"] < tokens["similar_1"] < tokens["similar_2"] < tokens["everything"] < 256
    assert tokens["someone_else"] == pytest.approx(tokens["everything"], rel=0.08)
    # A random model's letters are near to even.
    assert everyone["alignment"] == pytest.approx(everyone["flat"], abs=0.1) and "party: Labour" in results["groups"]


@pytest.fixture
def papers(tmp_path):
    (tmp_path / "me").mkdir()
    (tmp_path / "me" / "cv.md").write_text("# CV\n\n" + "I kept the lighthouse for many years. " * 40)
    (tmp_path / "me" / "interview.txt").write_text("My dog is called Biscuit.")
    return f"persona.path={tmp_path / 'me'}"


def test_a_persona_in_free_text_gets_the_passage_that_bears_on_the_question(study, papers):
    [own] = study("persona", papers, "question=What is your dog called?", "persona.tokens=4")["answers"]
    assert own["sources"][0] == "interview.txt" and "Biscuit" in own["prompt"] and own["answer"].startswith("I")


def test_a_persona_answers_a_survey_beside_the_unsteered_model(study, papers):
    everyone = study("persona", papers)["groups"]["Everyone"]
    assert everyone["alignment"] != everyone["unsteered"]
