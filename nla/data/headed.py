"""Tables with a line of headings, in CSV files and workbooks, among their titles, blank rows and totals."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from nla.data.rows import UNCOMPUTED, Row, column_key
from nla.data.workbook import HEADER_SEARCH_LINES, sheets_in
from nla.errors import NLAError

DELIMITERS = ",;\t|"
LONGEST_CELL = 2**31 - 1
TOTAL = re.compile(r"(grand )?(totals?|sum|average):?")
FIGURE = re.compile(rf"[\d\s.,%$€£+-]+|{UNCOMPUTED.casefold()}")

Header = tuple[int, list[str]]
"""The number of lines above it, and its columns' keys."""


def csv_rows(path: Path, file: TextIO, wanted: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_CELL)
    top = list(islice(file, HEADER_SEARCH_LINES))
    if not "".join(top).strip():
        return
    headers = {
        mark: found
        for mark in (DELIMITERS if path.suffix.lower() == ".csv" else "\t")
        if (found := _header((next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in top), wanted))
    }
    if not headers:
        raise _no_column(path, wanted, top[0])
    delimiter = max(headers, key=lambda mark: _width(headers[mark][1]))
    skipped, names = headers[delimiter]
    file.seek(0)
    # A space after a delimiter is layout if the header has one too, and otherwise part of the text.
    spaced = f"{delimiter} " in top[skipped]
    reader = csv.reader(islice(file, skipped + 1, None), delimiter=delimiter, skipinitialspace=spaced, strict=True)

    def lines() -> Iterator[tuple[str, list[str]]]:
        while True:
            place = f"{path}, line {skipped + 2 + reader.line_num}"
            stray = NLAError(f'{place} has a stray or unclosed quote. Quote the cell, and double each " in it.')
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise stray from error
            if cells is None:
                return
            if (filled := _width(cells)) > len(names):
                raise NLAError(
                    f"{place} has {filled} cells under {len(names)} headings. Quote cells with {delimiter!r}."
                )
            # Many TSV files are written with no quoting, and there a quote can swallow whole rows.
            spanned = "\t".join(cells).split("\n") if delimiter == "\t" and len(names) > 1 else []
            if len(spanned) > 1 and all(line.count("\t") == len(names) - 1 for line in spanned):
                raise stray
            yield place, cells + [""] * (len(names) - len(cells))

    yield from _rows(names, lines(), delimiter == ";")


def workbook_rows(path: Path, wanted: Sequence[str], sheet: str | None) -> Iterator[Row]:
    sheets = dict(sheets_in(path, sheet))
    tops = {
        name: {column_key(cell) for row in rows[:HEADER_SEARCH_LINES] for cell in row} for name, rows in sheets.items()
    }
    if len(named := [name for name in sheets if tops[name] & set(wanted)]) > 1:
        raise NLAError(f"{path} may have the table on the sheets {', '.join(named)}. Name one with data.sheet=.")
    for name in named or list(sheets)[:1]:
        found = _header(rows := sheets[name], wanted)
        if UNCOMPUTED in rows[found[0] if found else 0]:
            raise NLAError(
                f"{path}, sheet {name}: a heading is a formula with no result. Save it from a spreadsheet program."
            )
        if not found:
            raise _no_column(path, wanted, ", ".join(map(str, rows[0])))
        below = enumerate(rows[found[0] + 1 :], found[0] + 2)
        yield from _rows(found[1], ((f"{path}, sheet {name}, row {number}", cells) for number, cells in below))


def _rows(names: list[str], lines: Iterable[tuple[str, list[Any]]], continental: bool = False) -> Iterator[Row]:
    """Headings that come again, as where exports were joined, make a blank row."""
    headings, last = set(names) - {""}, ("", [""])
    for place, cells in lines:
        # No heading is so long, and folding a whole document is slow.
        keys = [column_key(str(cell)[:200]) for cell in cells[: len(names)]]
        again = set(keys) - {""} == headings
        if again and keys != names:
            raise NLAError(f"{place} has the headings again, in another order. Give the columns one order.")
        if again or not _width(cells):
            yield Row(place, {})
        else:
            last = place, list(filter(None, keys))
            yield Row.of(place, zip(names, cells, strict=False), continental)
    place, keys = last
    if len(keys) > 1 and TOTAL.fullmatch(keys[0]) and all(map(FIGURE.fullmatch, keys[1:])):
        raise NLAError(f"{place} looks like a row of totals. Remove it or, if it is data, move it up.")


def _header(rows: Iterable[Sequence[Any]], wanted: Sequence[str]) -> Header | None:
    """A line that names a wanted column, and is wider than any above it or else the first such after a blank one.

    Below a line as full as itself, a line is data that happens to hold the word.
    """
    found, widest, above = None, 0, 0
    for skipped, row in enumerate(islice(rows, HEADER_SEARCH_LINES)):
        width, names = _width(row), list(map(column_key, row))
        if set(wanted) & set(names) and (
            width > widest or (not found and (widest < 2 or (width == widest and not above)))
        ):
            found = skipped, names
        # A title is one cell, wherever it stands.
        widest, above = max(widest, width if found or sum(map(bool, names)) > 1 else min(width, 1)), width
    return found


def _width(cells: Sequence[Any]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if str(cell).strip()), default=0)


def _no_column(path: Path, wanted: Sequence[str], beginning: str) -> NLAError:
    return NLAError(
        f"{path} has no column {' or '.join(wanted[:8])}; it begins {beginning.strip()!r:.80}. "
        "Rename one, or set data.column= or --column. A title needs a blank line below it."
    )
