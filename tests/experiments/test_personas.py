import pandas as pd
import pytest

import nla


def test_tokens_learn_who_answers_what_and_serve_a_new_person(study, trained, tiny):
    settings = ["tokens.steps=300", "tokens.learning_rate=0.02", "tokens.scale=5", "tested=300", "similar=0"]
    results = study("virtual_tokens", *settings, f"reader={trained}")
    accuracy = results["accuracy"]
    assert {"prompt", "majority", "factorisation"} < set(accuracy) and results["groups"]["agreement_with_known"] > 0.7
    assert accuracy["virtual_tokens"] > accuracy["shuffled"] + 0.03
    assert len(pd.read_parquet("run/effects.parquet")) == 4 * 2 * 2 * 3
    personas = nla.Personas.load("run")
    people = [{"taxes_1": answer, "building_1": answer} for answer in ("Strongly agree", "strongly disagree")]
    asked = [personas.ask(person, "Tea?", ["Yes", "No"]) for person in people]
    assert asked[0] != asked[1] and sum(asked[0].values()) == pytest.approx(1)
    assert personas.ask(people[0], "taxes_2") == personas.ask(personas.embed(people[0]), "taxes_2")
    with pytest.raises(nla.NLAError, match="no option of taxes_1"):
        personas.embed({"taxes_1": "Maybe"})
    with pytest.raises(nla.NLAError, match="whose weights"):
        nla.Personas.load("run", nla.Model.load(tiny(seed=1)))


def test_prompts_are_compared_with_someone_elses(study, tiny):
    results = study("persona", "tested=12", "opinions=1,2", f"embedder={tiny('bert')}")
    assert {"none", "ideology", "similar_2", "everything", "someone_else", "majority"} < set(results["accuracy"])
    tokens, everyone = results["tokens"], results["groups"]["Everyone"]
    assert tokens["none"] < tokens["similar_1"] < tokens["similar_2"] < tokens["everything"] < 256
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
