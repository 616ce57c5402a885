import numpy as np
import pytest

from nla import NLAError
from nla.data.labelled import Labelled
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig


def column(*cells):
    return Sheet.of([{"x": cell} for cell in cells], "")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0.5", " 2 ", 3.0, "1e-3", "NA", ""], [0.5, 2, 3, 0.001, np.nan, np.nan]),
        (["0,5", "1,234", "-7"], [0.5, 1.234, -7]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["45%", "−1 200"], [0.45, -1200]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    np.testing.assert_allclose(column(*cells).numbers("X"), numbers)


@pytest.mark.parametrize(
    ("cells", "message"), [(["1,234", "7"], "Row 0: the comma"), (["1", "2", "many"], "Row 2: x holds")]
)
def test_a_doubtful_number_is_refused_with_its_row(cells, message):
    with pytest.raises(NLAError, match=message):
        column(*cells).numbers("x")


def test_options_are_columns_lists_or_words():
    sheet = Sheet.of([{"a": " India", "b": "Peru", "both": "['x', 'y']"}, {"a": 1.0, "b": 2, "both": "p | q|r"}], "")
    assert sheet.options(["A", "b"]) == [["India", "Peru"], ["1", "2"]]
    assert sheet.options(["both"]) == [["x", "y"], ["p", "q", "r"]]
    assert sheet.options(["yes", "no"]) == [["yes", "no"]] * 2
    with pytest.raises(NLAError, match="no column bb"):
        sheet.options(["a", "bb"])


def test_rows_without_a_label_are_counted_and_equal_texts_share_a_fold(tmp_path):
    rows = [f"text {row % 30};{row % 2 if row != 7 else ''};g{row // 2}" for row in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["Text;Label;Group", *rows]))
    sheet = Sheet.read(DataConfig(str(tmp_path / "t.csv")), ["text"])
    table = Labelled.of(sheet, ["text"], "label", "auto", None, [], 0)
    assert "Left out 1 rows with no label" in table.sheet.notes[-1] and "line 9" in table.sheet.notes[-1]
    assert table.sheet.names[7] == "8" and len(set(table.target.groups)) == 15


def test_tables_are_joined_on_ids_and_not_on_order():
    left = Sheet.of([{"text": "a"}, {"text": "b"}, {"text": "c"}], "")
    joined = left.joined(Sheet.of([{"id": 2, "x": "for c"}, {"id": "0", "x": "for a"}], ""))
    assert joined.labels("x") == ["for a", "for c"] and "Left out 1" in joined.notes[1]
    with pytest.raises(NLAError, match="repeats the id"):
        left.joined(Sheet.of([{"id": 2}, {"id": 2}], ""))


def test_labels_that_differ_in_case_are_one_class():
    sheet = Sheet.of(
        [{"text": f"text {n}", "label": ["good", "bad", "good", "Bad", "GOOD"][n % 5]} for n in range(31)], ""
    )
    assert [name.lower() for name in Labelled.of(sheet, ["text"], "label", "auto", None, [], 0).target.classes] == [
        "bad",
        "good",
    ]
