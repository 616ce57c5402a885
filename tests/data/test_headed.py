"""Tables as people save them."""

from datetime import date

import pandas as pd
import pytest

import nla
from nla.data.dates import parse_dates
from nla.data.examples import ExamplesConfig, Pair, TuningExamples
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig, Texts


@pytest.fixture
def read(tmp_path):
    def sheet(text, name="a.csv"):
        (tmp_path / name).write_text(text)
        own = Sheet.read(DataConfig(str(tmp_path / name)), ["text"])
        return own.texts("text"), own.numbers("size").tolist()

    return sheet


@pytest.mark.parametrize(
    "text",
    [
        "Type,Text\n\nid,text,size\n1,Tea,1\n2,Jam,2",
        "Text\ntext;size\nTea;1\nJam;2",
        "Exported by,Ann\n\ntext,size\nTea,1\nJam,2",
        "text,size\nTea,1\nText,Size\n#N/A,#N/A\nJam,2",
        "text,size,note,note\nTea,1,#REF!,b\nJam,2,a,b",
    ],
)
def test_an_untidy_table_reads_as_the_clean_one(read, text):
    assert read(text) == (["Tea", "Jam"], [1, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("text,size\nTea,1\nsize,text\n2,Jam", "line 3 has the headings again"),
        ("text,size\nTea,1\nTotal,1\n,", "line 3 looks like a row of totals"),
        ("text,size,Size\nTea,1,2", "two columns named size"),
        ("text,size\n#REF!,1", "line 2: text holds #REF!"),
        ("text;size\nTea;950\nJam;1.200", "line 3: the point in size"),
        ('size\ttext\n1\t"Hello\n2\t6 ft 2"', "line 2 has a stray"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(read, text, cause):
    with pytest.raises(nla.NLAError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "form", ["{}. 2. 2024", "Fri {}/02/2024", "10:30 {}/02/2024", "{} 02 2024", "{}-2-2024 10:30:15"]
)
def test_a_column_of_dates_has_one_order(form):
    assert parse_dates([form.format(1), form.format(13)], "ab") == [date(2024, 2, 1), date(2024, 2, 13)]


def test_a_row_with_text_and_no_pair_is_learned(tmp_path):
    (tmp_path / "a.csv").write_text("text,prompt,answer\nPlain,,\n,Who?,Ann")
    assert list(TuningExamples(ExamplesConfig(str(tmp_path / "a.csv")))) == ["Plain", Pair("Who?", " Ann")]


def test_a_folder_is_read_through_its_links_and_without_its_runs(tmp_path):
    for name in ("notes/a.txt", "more/b.txt", "notes/out/run.json", "notes/out/config.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for name in ("more", "notes"):
        (tmp_path / "notes" / name).symlink_to(tmp_path / name)
    assert list(Texts(DataConfig(str(tmp_path / "notes")))) == ["notes/a.txt", "more/b.txt"]


@pytest.mark.parametrize("call", [nla.capture, nla.finetune, nla.generate])
def test_a_data_frame_is_not_taken_for_its_columns_names(model, call):
    with pytest.raises(nla.NLAError, match="no list of rows"):
        call(model, pd.DataFrame({"text": ["The King"]}))
