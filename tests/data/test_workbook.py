import datetime
import re
import zipfile

import openpyxl
import pytest

from nla import NLAError
from nla.data.dates import parse_dates
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig, Texts


def save(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return str(path)


def test_a_workbook_reads_as_its_clean_csv(tmp_path):
    (tmp_path / "a.csv").write_text("text,date,size\nTea,2024-01-02,1.234\n\n35,2024-03-04,2.5\n#N/A,2024-03-04,7\n")
    rows = [
        ["Tea", datetime.date(2024, 1, 2), 1.234],
        [],
        [35, datetime.datetime(2024, 3, 4, 9), "2,5"],
        ["#N/A", "", 7],
    ]
    path = save(
        tmp_path / "a.xlsx", Notes=[["From the survey"]], Data=[["My table"], [], [" Text", "DATE", "Size"], *rows]
    )
    book = openpyxl.load_workbook(path)
    book["Data"].merge_cells("B6:B7")
    book.save(path)

    def read(name):
        sheet = Sheet.read(DataConfig(str(tmp_path / name)), ["text"])
        return sheet.ids, sheet.texts("text"), parse_dates(sheet.labels("date"), sheet.names), [*sheet.numbers("size")]

    assert read("a.xlsx") == read("a.csv") and read("a.csv")[0] == [0, 2, 3]


def test_a_choice_of_sheets_is_the_users(tmp_path):
    path = save(tmp_path / "a.xlsx", May=[["text"], ["Tea"]], June=[["text"], ["Jam"]])
    assert list(Texts(DataConfig(path, sheet="June"))) == ["Jam"]
    for settings, cause in [
        ({}, "May, June. Name one"),
        ({"sheet": "July"}, "choose from"),
        ({"column": "x"}, "no column x"),
    ]:
        with pytest.raises(NLAError, match=cause):
            list(Texts(DataConfig(path, **settings)))


def test_a_bad_cell_and_a_bad_file_are_named(tmp_path):
    path = save(tmp_path / "a.xlsx", Data=[[], ["text", "size"], ["Tea", 1], ["Jam", "#DIV/0!"]])
    with pytest.raises(NLAError, match=r"a.xlsx, sheet Data, row 4: size holds #DIV/0!"):
        Sheet.read(DataConfig(path), ["text"]).numbers("size")
    (tmp_path / "a.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:999])
    with pytest.raises(NLAError, match=r"Cannot read .*a\.xlsx"):
        list(Texts(DataConfig(path)))


def test_a_formula_with_no_result_stops_only_what_uses_its_column(tmp_path):
    path = save(tmp_path / "a.xlsx", Sums=[["=1+1"]], Data=[[], ["text", "size"], ["Tea", 0], ["Jam", "=B3+1"]])
    sheet = Sheet.read(DataConfig(path), ["text"])
    assert sheet.texts("text") == ["Tea", "Jam"]
    with pytest.raises(NLAError, match="sheet Data, row 4: size is a formula with no result"):
        sheet.numbers("size")

    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as computed:
        for name in old.namelist():
            computed.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>1</v>", old.read(name)))
    assert [*Sheet.read(DataConfig(str(tmp_path / "b.xlsx")), ["text"]).numbers("size")] == [0, 1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([["text", '="label"'], ["Tea", "=1"]], "a heading is a formula"),
        ([["text", "size"], ["Tea", 1], ["Total", "=SUM(B2:B2)"]], "row of totals"),
    ],
)
def test_formulas_in_headings_and_totals_are_named(tmp_path, rows, cause):
    with pytest.raises(NLAError, match=cause):
        list(Texts(DataConfig(save(tmp_path / "a.xlsx", Data=rows))))


def test_a_formula_far_from_the_table_is_no_part_of_it(tmp_path):
    book = openpyxl.load_workbook(path := save(tmp_path / "a.xlsx", Data=[["text"], ["Tea"]]))
    book["Data"]["XFD20000"] = "=1"
    book.save(path)
    assert list(Texts(DataConfig(path))) == ["Tea"]


def test_unix_times_are_dates():
    assert set(parse_dates(["1704153600", "1704153600123", "20240102"], "abc")) == {datetime.date(2024, 1, 2)}
