"""Excel and OpenDocument workbooks as rows of cells."""

import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, fromstring, iterparse

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nla.data.rows import UNCOMPUTED
from nla.errors import NLAError, first_line, require_choice

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_SEARCH_LINES = 20
FORMULA, PLACE = re.compile(rb"<(\w+:)?f[ >/]"), re.compile(r"([A-Z]+)(\d+)")


def sheets_in(path: Path, chosen: str | None) -> Iterator[tuple[str, list[list[Any]]]]:
    """The `chosen` sheet, or each visible one that holds anything: its name, and its rows from row 1."""
    merges = path.suffix.lower() != ".ods"
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if chosen is not None:
            require_choice("data.sheet", chosen, book.sheet_names)
        for about in book.sheets_metadata:
            shown = about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
            if about.name == chosen or (chosen is None and shown):
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
                rows = [list(map(_plain, row)) for row in sheet.to_python(False, preserve_errors=True)]
                rows = _marked(rows, list(_uncomputed(path, about.name)))
                # A cell that is merged down a column stands for each of its rows.
                for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1] if rows and column < len(rows[0]) else ():
                        row[column] = rows[top][column]
                if rows:
                    yield about.name, rows
    except (CalamineError, ParseError, zipfile.BadZipFile) as error:
        raise NLAError(f"Cannot read {path}: {first_line(error)}. Save it again, with no password.") from error


def _uncomputed(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """Scripts save a formula with no result, or with 0 and a request that the next program compute it."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as parts:
        if "xl/workbook.xml" not in parts.namelist():
            return
        book, links = (fromstring(parts.read(f"xl/{name}")) for name in ("workbook.xml", "_rels/workbook.xml.rels"))
        named = next(own for own in book.iterfind(".//{*}sheet") if own.get("name") == sheet)
        link = next(value for key, value in named.items() if key.endswith("}id"))
        target = next(own.attrib["Target"] for own in links if own.get("Id") == link)
        content = parts.read(posixpath.join("/xl", target)[1:])
    stale = any(own.get("fullCalcOnLoad") in ("1", "true") for own in book.iterfind("{*}calcPr"))
    for _, cell in iterparse(io.BytesIO(content)) if FORMULA.search(content) else ():
        if cell.tag.endswith("}row"):
            cell.clear()
        elif (
            cell.tag.endswith("}c") and cell.find("{*}f") is not None and (place := PLACE.fullmatch(cell.get("r", "")))
        ):
            value = cell.findtext("{*}v")
            if (not value and cell.get("t") not in ("str", "inlineStr")) or (stale and value == "0"):
                yield int(place[2]) - 1, reduce(lambda sofar, letter: 26 * sofar + ord(letter) - 64, place[1], 0) - 1


def _marked(rows: list[list[Any]], places: list[tuple[int, int]]) -> list[list[Any]]:
    """Such a cell may lie outside those that hold something. It counts if it could be, or stand under, a heading."""
    width = max([len(rows[0]) if rows else 0, *(column + 1 for row, column in places if row < HEADER_SEARCH_LINES)])
    for row, column in (place for place in places if place[1] < width):
        rows += [[] for _ in range(len(rows), row + 1)]
        rows[row] += [""] * (width - len(rows[row]))
        rows[row][column] = UNCOMPUTED
    return [row + [""] * (width - len(row)) for row in rows] if places else rows


def _plain(cell: Any) -> Any:
    """A number stays one, so that no decimal mark need be guessed."""
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
