"""Excel and OpenDocument workbooks as rows of cells."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nla.data.rows import UNCOMPUTED
from nla.errors import NLAError, first_line, require_choice

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ASKS_TO_COMPUTE, FORMULA = re.compile(rb'fullCalcOnLoad="(1|true)"'), re.compile(rb"<f[ >]")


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
                rows = _marked(rows, _uncomputed(path, about.name))
                # A cell that is merged down a column stands for each of its rows.
                for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1] if rows and column < len(rows[0]) else ():
                        row[column] = rows[top][column]
                if rows:
                    yield about.name, rows
    except CalamineError as error:
        raise NLAError(f"Cannot read {path}: {first_line(error)}. Save it again, with no password.") from error


def _uncomputed(path: Path, sheet: str) -> list[tuple[int, int]]:
    """Scripts save a formula with no result, or with 0, and ask the next program that opens the file to compute it."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as parts:
        names = parts.namelist()
        if "xl/workbook.xml" not in names or not ASKS_TO_COMPUTE.search(parts.read("xl/workbook.xml")):
            return []
        if not any(FORMULA.search(parts.read(name)) for name in names if name.startswith("xl/worksheets/")):
            return []
    from openpyxl import load_workbook

    with path.open("rb") as first, path.open("rb") as second, warnings.catch_warnings(action="ignore"):
        typed, saved = load_workbook(first, read_only=True), load_workbook(second, read_only=True, data_only=True)
        pairs = zip(chain.from_iterable(typed[sheet].rows), chain.from_iterable(saved[sheet].values), strict=True)
        return [
            (cell.row - 1, cell.column - 1) for cell, value in pairs if cell.data_type == "f" and value in (None, 0)
        ]


def _marked(rows: list[list[Any]], places: list[tuple[int, int]]) -> list[list[Any]]:
    """Such a cell may lie outside those that hold something."""
    if not places:
        return rows
    height, width = (max(axis) + 1 for axis in zip(*places, strict=True))
    rows = [
        row + [""] * (width - len(row)) for row in rows + [[""] * len(rows[0] if rows else ())] * (height - len(rows))
    ]
    for row, column in places:
        rows[row][column] = UNCOMPUTED
    return rows


def _plain(cell: Any) -> Any:
    """A number stays one, so that no decimal mark need be guessed."""
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
