"""Excel and OpenDocument workbooks as rows of cells."""

import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nla.errors import NLAError, first_line, require_choice

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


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
                # A cell that is merged down a column stands for each of its rows.
                for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[top + 1 : bottom + 1] if rows and column < len(rows[0]) else ():
                        row[column] = rows[top][column]
                if rows:
                    yield about.name, rows
    except CalamineError as error:
        raise NLAError(f"Cannot read {path}: {first_line(error)}. Save it again, with no password.") from error


def _plain(cell: Any) -> Any:
    """A number stays one, so that no decimal mark need be guessed."""
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
