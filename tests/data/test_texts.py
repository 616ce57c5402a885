import json

import datasets
import pandas as pd
import pytest

from nla import NLAError
from nla.data.texts import DataConfig, Texts

ROWS = ['Café, "quoted"; fine', "NA", "007"]
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def read(path, **settings):
    return [text for text in Texts(DataConfig(str(path), **settings)) if text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Café, "quoted"; fine\nNA\n\n007'),
        ("a.txt", '\ufeffCafé, "quoted"; fine\r\nNA\r\n007\r\n'),
        ("a.csv", 'id,text\n1,"Café, ""quoted""; fine"\n2,NA\n3,007\n'),
        ("a.CSV", '\ufeffMy export;\r\n;\r\nid; Text \r\n1;"Café, ""quoted""; fine"\r\n;\r\n2;NA\r\n3;007;\r\n'),
        ("a.csv", 'id, "text"\n1, "Café, ""quoted""; fine"\n2, NA\n3, 007\n'),
        ("a.tsv", 'text\tid\nCafé, "quoted"; fine\t1\nNA\t2\n007\t3\n'),
        ("a.jsonl", "\n\n".join(json.dumps({"TEXT": row}) for row in ROWS)),
        ("a.json", json.dumps([{"text": row} for row in ROWS], indent=2)),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == ROWS


def test_parquet_with_empty_rows_counted(tmp_path):
    pd.DataFrame({"body": [ROWS[0], None, "  ", ROWS[1]]}).to_parquet(tmp_path / "a.parquet")
    texts = Texts(DataConfig(str(tmp_path / "a.parquet"), column="Body"))
    assert list(texts) == [ROWS[0], "", "", ROWS[1]]
    assert "4 rows" in texts.summary() and "2 empty" in texts.summary()


def test_a_folder_gives_a_document_for_each_file_and_names_what_it_skips(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.md").write_text("one\n\ntwo\n")
    (tmp_path / "deep" / "b.jsonl").write_text('{"text": "three"}')
    (tmp_path / "photo.png").write_bytes(b"\x89")
    assert read(tmp_path) == ["one\n\ntwo", "three"]
    assert read(tmp_path, unit="paragraph") == ["one", "two", "three"]
    assert "photo.png" in Texts(DataConfig(str(tmp_path))).summary()


def test_chats_in_jsonl_and_in_a_csv_cell(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": CHAT}))
    pd.DataFrame({"messages": [json.dumps(CHAT)]}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.jsonl") == read(tmp_path / "a.csv") == [CHAT]


def test_a_hub_dataset_is_streamed_but_a_mistyped_path_is_not_sent(monkeypatch):
    asked = []

    def load_dataset(name, subset, split, streaming):
        asked.append((name, subset, split, streaming))
        return datasets.Dataset.from_dict({"text": ROWS}).to_iterable_dataset()

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert read("someone/corpus", split="test", subset="en", max_rows=2) == ROWS[:2]
    with pytest.raises(NLAError, match="no file or folder"):
        read("private/notes.csv")
    assert asked == [("someone/corpus", "en", "test", True)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"id,body\n1,x\n", "no column text"),
        ("a.csv", b"kind,body\ntext,x\nimage,y\n", "no column text"),
        ("a.csv", b"text\nfine\none, two\n", "line 3 has 2 cells"),
        ("a.csv", b'text\nfine\n"never closed\nmore\n', "line 3 has a stray or unclosed quote"),
        ("a.csv", b"text,Text\na,b\n", "two columns"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n', "line 2 has no column"),
        ("a.jsonl", b'{"messages": [{"from": "a"}]}', "not a chat"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "half of"),
        ("a.txt", "café".encode("latin-1"), "not UTF-8"),
        ("a.txt", "cafe".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", b"\n \n", "no text"),
        ("a.parquet", b"not parquet", "Cannot read"),
        ("a.xlsx", b"PK", "not read"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NLAError, match=cause) as caught:
        read(tmp_path / name)
    assert name in str(caught.value)
