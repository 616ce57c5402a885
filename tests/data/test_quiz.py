import json
from datetime import date

import pytest

from nla.data.articles import DatedConfig
from nla.data.quiz import read_quiz
from nla.errors import NLAError

ASKED = {"question_id": "q", "question_date": "2022/06/17", "question_sentence": "Who?", "choices": ["1", "0", "C"]}


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_the_published_layout_is_read_and_no_later_hit_is_kept(tmp_path):
    other = ASKED | {"question_id": "r", "question_date": "06/17/2022", "choices": ["A", "", "B"], "answer": "2"}
    write(tmp_path / "qa.jsonl", ASKED | {"answer": ["1"], "evidence": "<a href='x'>It</a> &amp; so"}, other)
    write(tmp_path / "nota.jsonl", ASKED | {"question_id": "q_nota", "answer": ["2"]})
    hits = [{"title": day, "text": "Text.", "publish_date": day} for day in ("2022/06/17", "2022/06/18", "")]
    write(tmp_path / "gcs.jsonl", {"question_id": "q", "search_result": hits})
    questions, notes = read_quiz(DatedConfig(str(tmp_path)), None)
    nota, first, second = questions
    assert (first.answer, first.evidence, second.answer, second.date) == (1, "It & so", 1, date(2022, 6, 17))
    assert [hit.title for hit in first.hits] == ["2022/06/17"] and nota.hits == first.hits and second.hits is None
    assert "Dropped 1 search hits dated after their question, and 1 with no date." in notes


def test_a_plain_table_names_its_answer_by_text_or_letter(tmp_path):
    table = "Date;Question;Options;Answer\n2024-01-02;Who?;Ann|Bo;bo\n2024-01-02;How many?;3|1;A\n"
    (tmp_path / "q.csv").write_text(table)
    assert [each.answer for each in read_quiz(DatedConfig(str(tmp_path / "q.csv")), None)[0]] == [1, 0]
    (tmp_path / "q.csv").write_text(table + "2024-01-02;Who else?;Ann|Bo;1\n")
    with pytest.raises(NLAError, match=r"line 4.*none of the options"):
        read_quiz(DatedConfig(str(tmp_path / "q.csv")), None)
