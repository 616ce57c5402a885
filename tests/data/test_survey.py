import json

import pandas as pd
import pytest

from nla.data.rows import Row
from nla.data.sheet import Sheet
from nla.data.survey import SurveyConfig, read_survey
from nla.data.wording import Worded
from nla.errors import NLAError
from nla.learning.opinions.holdout import Holdout

KEYS = ["FEARa_W26", "FEARb_W26", "GUN1_W26", "GUN2_W26"]
OPTIONS = ["A lot", "None", "Some"]
GIVEN = [[0, 1, 2, -1], [2, 2, -1, 0], [1, 0, 0, 1]] * 12


def read(path, **settings):
    return read_survey(SurveyConfig(str(path), **settings))


@pytest.fixture
def coded(tmp_path):
    wording = [{"key": key, "question": f"{key}?", "options": dict(zip("135", OPTIONS, strict=True))} for key in KEYS]
    wording.append({"key": "Q30", "question": "Party?", "options": ["Republican", "Democrat"]})
    (tmp_path / "questions.json").write_text(json.dumps(wording))
    table = pd.DataFrame(GIVEN, columns=KEYS).map(lambda n: 2 * n + 1).assign(Q30=[1, 2] * 18, age=range(20, 56))
    table.assign(weight=[3, 1, 1] * 12).to_csv(tmp_path / "answers.csv", index=False)
    return tmp_path


def test_codes_weights_and_traits(coded):
    survey = read(coded)
    assert survey.answers.tolist() == GIVEN == read(coded / "answers.csv").answers.tolist()
    assert survey.shares(3).tolist() == [0.5, 0.5, 0] and survey.shares(0).tolist() == [0.6, 0.2, 0.2]
    assert survey.traits.iloc[1].to_dict() == {"age": "20 to 28", "party": "Democrat"} and survey.ideology == ["party"]


def test_the_opinionqa_layout(tmp_path):
    listed = {"references": str([*OPTIONS, "Not asked"]), "option_ordinal": "[1.0, 3.0, 2.0]"}
    pd.DataFrame({"key": KEYS, "question": "How much?", **listed}).to_csv(tmp_path / "info.csv")
    table = pd.DataFrame(GIVEN, columns=KEYS).map([*OPTIONS, "Not asked"].__getitem__)
    table.assign(WEIGHT_W26=2.0, POLPARTY="Democrat", SEX="Refused").to_csv(tmp_path / "responses.csv")
    (tmp_path / "metadata.csv").write_text("key,options\nSEX,\"['Male', 'Female']\"\n")
    survey = read(tmp_path)
    assert survey.answers.tolist() == GIVEN and survey.items[0].scale == (0, 1, 0.5) and survey.weights[0] == 2
    assert [item.grid for item in survey.items] == ["FEAR", "FEAR", "GUN1_W26", "GUN2_W26"]
    assert list(survey.members()) == ["party: Democrat"]


def test_an_answer_that_is_no_option_is_refused_with_its_line(coded):
    table = coded / "answers.csv"
    table.write_text(table.read_text() + "1,1,99,1,1,30,1\n")
    with pytest.raises(NLAError, match="line 38: GUN1_W26 holds '99'"):
        read(coded)


def meaning(options, cells, **more):
    worded = Worded.of(Row("Row 1", {"key": "q", "question": "Q?", "options": options, **more}))
    return [
        (*worded.item.options, None)[n] for n in worded.answers(Sheet.of([{"q": cell} for cell in cells], ""))
    ], worded.item


@pytest.mark.parametrize(
    ("options", "cells", "meant"),
    [
        (["0", "1", "2", "3 or more"], [1, 2, 4], ["0", "1", "3 or more"]),
        (["0", "1", "2", "3 or more"], [0, 2, "3 or more"], ["0", "2", "3 or more"]),
        ("0=No;1=Yes;2=Maybe", [1, "2.0"], ["Yes", "Maybe"]),
        ('{"-1": "Against", "0": "Neither", "1": "For"}', [-1, 0, -9], ["Against", "Neither", None]),
        ({"1": "No", "2": "Yes", "8": "Don't know", "99": "Refused"}, [2, 8, 99, "no"], ["Yes", None, None, "No"]),
    ],
)
def test_a_column_is_read_as_texts_or_as_codes(options, cells, meant):
    assert meaning(options, cells)[0] == meant


def test_a_scale_follows_its_codes_and_doubts_are_refused():
    assert meaning({"1": "Low", "10": "High", "2": "Middle"}, [1])[1].options == ("Low", "Middle", "High")
    with pytest.raises(NLAError, match="text or another's code"):
        meaning(["0", "1", "2"], [1, 2])
    with pytest.raises(NLAError, match="Write true or false"):
        meaning("A|B", [1], ordinal="sort of")


def test_a_refused_age_is_missing_and_two_grids_are_too_few_to_hide_one(coded):
    table = pd.read_csv(coded / "answers.csv").drop(columns="GUN2_W26").assign(age=["Refused", -1, *range(20, 54)])
    table.to_csv(coded / "answers.csv", index=False)
    survey = read(coded)
    assert survey.traits["age"].tolist()[:3] == ["", "", "20 to 28"] and "GUN2_W26" in survey.notes[-1]
    with pytest.raises(NLAError, match="held_out=answers"):
        Holdout(survey, "grids", 0)
