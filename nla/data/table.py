"""The one table reader: files, folders and Hub datasets as a stream of rows."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from nla.data.headed import csv_rows, workbook_rows
from nla.data.rows import Row, column_key
from nla.data.workbook import WORKBOOKS
from nla.errors import NLAError, first_line

PROSE = (".txt", ".text", ".md")
SUFFIXES = (*PROSE, ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", *WORKBOOKS)
UNITS = ("line", "paragraph", "file")
LARGEST_ARRAY = 2**30


def read_rows(
    source: str,
    wanted: Sequence[str],
    unit: str | None = None,
    split: str = "train",
    subset: str | None = None,
    sheet: str | None = None,
) -> Iterator[Row]:
    """Every row of `source`, blank ones too.

    A header is the first line that names one of the `wanted` columns, and prose stands under the first of them.
    `unit` says what a row of prose is: by default a line of a single file, or a whole file of a folder.
    """
    path = Path(source).expanduser()
    if not path.exists():
        yield from _hub_rows(source, split, subset)
    for file in files_in(path)[0]:
        try:
            yield from _file_rows(file, wanted, unit or ("file" if path.is_dir() else "line"), sheet)
        except UnicodeError as error:
            raise NLAError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
        except (OSError, pa.ArrowException) as error:
            raise NLAError(f"Cannot read {file}: {first_line(error)}. Check or export the file again.") from error


def files_in(path: Path) -> tuple[list[Path], list[Path]]:
    """The files at `path` that are read, and those of other kinds that are not. Hidden files are neither."""
    if not path.is_dir():
        return [path] if path.exists() else [], []
    found = list(_walk(path, set()))
    return [f for f in found if f.suffix.lower() in SUFFIXES], [f for f in found if f.suffix.lower() not in SUFFIXES]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Through linked folders, each once. A run inside the folder is output, and no data."""
    seen.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$"))):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in seen and not _is_run(path):
            yield from _walk(path, seen)


def _is_run(folder: Path) -> bool:
    return (folder / "run.json").exists() and (folder / "config.yaml").exists()


def digest(source: str) -> str:
    """Changes when a local source's bytes do."""
    whole = hashlib.sha256()
    for path in files_in(Path(source).expanduser())[0]:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def _file_rows(path: Path, wanted: Sequence[str], unit: str, sheet: str | None) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        records = (record for batch in pq.ParquetFile(path).iter_batches(1024) for record in batch.to_pylist())
        yield from _numbered(str(path), records, wanted)
        return
    if suffix in WORKBOOKS:
        yield from workbook_rows(path, wanted, sheet)
        return
    if suffix and suffix not in SUFFIXES:
        raise NLAError(f"{path} is of a kind that is not read. Save it as one of {', '.join(SUFFIXES)}.")
    with path.open(encoding="utf-8-sig") as file:
        if suffix in (".csv", ".tsv"):
            yield from csv_rows(path, file, wanted)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            yield from _json_rows(path, file, wanted)
        else:
            yield from _prose_rows(path, file, wanted[0], unit)


def _row(place: str, record: Any, wanted: Sequence[str]) -> Row:
    if not isinstance(record, dict):
        return Row(place, {wanted[0]: record})
    return Row.of(place, ((column_key(name), value) for name, value in record.items()))


def _numbered(source: str, records: Iterable[Any], wanted: Sequence[str]) -> Iterator[Row]:
    return (_row(f"{source}, row {number}", record, wanted) for number, record in enumerate(records, 1))


def _prose_rows(path: Path, file: TextIO, column: str, unit: str) -> Iterator[Row]:
    if unit == "line":
        parts: Iterable[str] = (line.removesuffix("\n") for line in file)
    else:
        whole = file.read().strip("\n")
        parts = [whole] if unit == "file" else re.split(r"\n\s*\n", whole)
    for number, part in enumerate(parts, 1):
        if "\0" in part:
            raise UnicodeError
        yield Row(str(path) if unit == "file" else f"{path}, {unit} {number}", {column: part})


def _json_rows(path: Path, file: TextIO, wanted: Sequence[str]) -> Iterator[Row]:
    def parse(text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            where = f"{path}, line {line + error.lineno - 1}"
            raise NLAError(f"{where} is not valid JSON: {error.msg}. Give one object on each line.") from error

    is_array = path.suffix.lower() == ".json" and file.read(4096).lstrip().startswith("[")
    file.seek(0)
    if is_array and path.stat().st_size > LARGEST_ARRAY:
        raise NLAError(f"{path} is one JSON array of more than {LARGEST_ARRAY >> 30} GiB. Save it as JSONL.")
    if is_array:
        yield from _numbered(str(path), parse(file.read(), 1), wanted)
        return
    for number, line in enumerate(file, 1):
        yield _row(f"{path}, line {number}", parse(line.strip(), number) if line.strip() else {}, wanted)


def _hub_rows(name: str, split: str, subset: str | None) -> Iterator[Row]:
    looks_local = Path(name).suffix.lower() in SUFFIXES or ("/" in name and Path(name).parent.is_dir())
    # A mistyped path is not sent to the Hub.
    if looks_local or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise NLAError(f"There is no file or folder {name}. Check the path; a Hub dataset is named owner/name.")
    import datasets

    try:
        yield from _numbered(name, datasets.load_dataset(name, subset, split=split, streaming=True), ())
    except (OSError, ValueError) as error:
        raise NLAError(f"{name} is no file or folder, and did not load from the Hub: {first_line(error)}.") from error
