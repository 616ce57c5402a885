"""The one table reader: files, folders and Hub datasets as a stream of rows."""

import csv
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from nla.data.workbook import WORKBOOKS, sheets_in
from nla.errors import NLAError, first_line

PROSE = (".txt", ".text", ".md")
SUFFIXES = (*PROSE, ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", *WORKBOOKS)
UNITS = ("line", "paragraph", "file")
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 20
LARGEST_ARRAY = 2**30
LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class Row:
    place: str
    """Where the row stands, for messages: "notes.csv, line 7"."""
    cells: dict[str, Any]
    """Values under their column names in lower case. A blank row has none."""


def column_key(name: object) -> str:
    return str(name).strip().casefold()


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
    found = [file for file in sorted(path.rglob("*")) if file.is_file()]
    visible = [file for file in found if not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)]
    return [f for f in visible if f.suffix.lower() in SUFFIXES], [
        f for f in visible if f.suffix.lower() not in SUFFIXES
    ]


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
        yield from _workbook_rows(path, wanted, sheet)
        return
    if suffix and suffix not in SUFFIXES:
        raise NLAError(f"{path} is of a kind that is not read. Save it as one of {', '.join(SUFFIXES)}.")
    with path.open(encoding="utf-8-sig") as file:
        if suffix in (".csv", ".tsv"):
            yield from _csv_rows(path, file, wanted)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            yield from _json_rows(path, file, wanted)
        else:
            yield from _prose_rows(path, file, wanted[0], unit)


def _row(place: str, record: Any, wanted: Sequence[str]) -> Row:
    if not isinstance(record, dict):
        return Row(place, {wanted[0]: record})
    cells = {column_key(name): value for name, value in record.items()}
    _require_distinct(place, record, wanted)
    return Row(place, cells)


def _require_distinct(place: str, names: Iterable[str], wanted: Sequence[str]) -> None:
    keys = [column_key(name) for name in names]
    for name in wanted:
        if keys.count(name) > 1:
            raise NLAError(f"{place} has two columns named {name}. Rename one.")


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


def _csv_rows(path: Path, file: TextIO, wanted: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_CELL)
    top = list(islice(file, HEADER_SEARCH_LINES))
    if not "".join(top).strip():
        return
    if not (found := _find_header(top, DELIMITERS if path.suffix.lower() == ".csv" else "\t", wanted)):
        raise _no_column(path, wanted, top[0])
    skipped, delimiter, names = found
    _require_distinct(str(path), names, wanted)
    file.seek(0)
    # A space after a delimiter is layout if the header has one too, and otherwise part of the text.
    spaced = f"{delimiter} " in top[skipped]
    reader = csv.reader(islice(file, skipped + 1, None), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    while True:
        place = f"{path}, line {skipped + 2 + reader.line_num}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise NLAError(
                f'{place} has a stray or unclosed quote. Quote the cell, and double each " in it.'
            ) from error
        if cells is None:
            return
        filled = max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)
        if filled > len(names):
            raise NLAError(f"{place} has {filled} cells under {len(names)} headings. Quote cells with {delimiter!r}.")
        yield Row(place, {name: cells[i] if i < len(cells) else "" for i, name in enumerate(names)} if filled else {})


def _find_header(lines: Sequence[str], delimiters: str, wanted: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The number of title lines, the delimiter and the column names."""
    for delimiter in delimiters:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
        if found := _header(rows, wanted):
            return found[0], delimiter, found[1]
    return None


def _header(rows: Iterable[Sequence[Any]], wanted: Sequence[str]) -> tuple[int, list[str]] | None:
    widest = 0
    for skipped, row in enumerate(islice(rows, HEADER_SEARCH_LINES)):
        names = list(map(column_key, row))
        filled = sum(map(bool, names))
        # Below a line as full as itself, a line is data that happens to hold the word.
        if set(wanted) & set(names) and widest < max(2, filled):
            return skipped, names
        widest = max(widest, filled)
    return None


def _workbook_rows(path: Path, wanted: Sequence[str], sheet: str | None) -> Iterator[Row]:
    sheets = dict(sheets_in(path, sheet))
    headed = {name: found for name, rows in sheets.items() if (found := _header(rows, wanted))}
    if sheets and not headed:
        raise _no_column(path, wanted, ", ".join(str(cell) for cell in next(iter(sheets.values()))[0]))
    if len(headed) > 1:
        raise NLAError(f"{path} has such a table on the sheets {', '.join(headed)}. Name one with data.sheet=.")
    for name, (skipped, names) in headed.items():
        _require_distinct(str(path), names, wanted)
        for number, cells in enumerate(sheets[name][skipped + 1 :], skipped + 2):
            filled = any(str(cell).strip() for cell in cells)
            yield Row(f"{path}, sheet {name}, row {number}", dict(zip(names, cells, strict=True)) if filled else {})


def _no_column(path: Path, wanted: Sequence[str], beginning: str) -> NLAError:
    return NLAError(
        f"{path} has no column {' or '.join(wanted[:8])}; it begins {beginning.strip()!r:.80}. "
        "Rename one, or set data.column= or --column."
    )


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
