"""A table in memory, read by column: texts, labels, numbers and each row's options."""

import ast
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nla.data.rows import Row, column_key
from nla.data.texts import DataConfig, Records, text_of
from nla.errors import NLAError
from nla.models.tokens import Text

NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-")
NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?%?")
# Each shows which mark a column uses: before other than three digits, after a zero, or after the other mark.
DECIMAL = {
    mark: re.compile(
        rf"[{mark}](\d{{1,2}}|\d{{4,}})(?!\d)|^[+-]?(0?|\d{{4,}})[{mark}]|[{other}].*[{mark}]|[{other}].*[{other}]"
    )
    for mark, other in (".,", ",.")
}
MOST_ROWS = 1_000_000


class FilledRows(Records[Row | None]):
    def parse(self, row: Row) -> Row | None:
        return row if any(map(spelled, row.cells.values())) else None


class Sheet:
    """The rows that are not blank. `ids` are their numbers in the source, from 0."""

    def __init__(self, rows: Sequence[Row], ids: Sequence[int], notes: Sequence[str] = ()) -> None:
        self.rows, self.ids, self.notes = list(rows), list(ids), list(notes)

    @classmethod
    def read(cls, config: DataConfig, wanted: Sequence[str]) -> "Sheet":
        source, kept = FilledRows(config), {}
        source.columns = tuple(map(column_key, wanted))
        for number, row in enumerate(source):
            if number == MOST_ROWS:
                raise NLAError(f"{config.path} has more than {MOST_ROWS:,} rows. Set data.max_rows=.")
            if row:
                kept[number] = row
        return cls(list(kept.values()), list(kept), [source.summary()])

    @classmethod
    def of(cls, records: Sequence[dict[Any, Any]], note: str) -> "Sheet":
        return cls([Row(f"Row {n}", record) for n, record in enumerate(records)], range(len(records)), [note])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.cells))

    @property
    def names(self) -> list[str]:
        """Each row's stable id: its cell in the column `id` if every row has its own, and otherwise its number."""
        given = self.labels("id")
        return given if len(set(given) - {""}) == len(given) else list(map(str, self.ids))

    def has(self, column: str) -> bool:
        return any(column_key(column) in row.cells for row in self.rows)

    def require(self, column: str, setting: str) -> None:
        if not self.has(column):
            raise NLAError(
                f"The table has no column {column}, only {', '.join(self.columns)}. Rename one, or set {setting}=."
            )

    def where(self, kept: Sequence[bool] | np.ndarray, reason: str) -> "Sheet":
        """The rows that are `kept`, with a note of how many others there were, and the first of them."""
        if not (left := [row for row, keep in zip(self.rows, kept, strict=True) if not keep]):
            return self
        if len(left) == len(self):
            raise NLAError(f"Every row has {reason}, from {left[0].place} on. Check the columns' names.")
        note = f"Left out {len(left):,} rows with {reason}; the first is {left[0].place}."
        return Sheet(*self._at(np.flatnonzero(kept)), [*self.notes, note])

    def joined(self, other: "Sheet") -> "Sheet":
        """With the columns of the other's row of the same id. Where both have a column, this one's stands."""
        partners: dict[str, Row] = {}
        for name, row in zip(other._keys(), other.rows, strict=True):
            if partners.setdefault(name, row) is not row:
                raise NLAError(f"{row.place} repeats the id {name!r}, so it cannot be joined. Keep one row for each.")
        both = self.where([name in partners for name in self._keys()], "no id in the joined table")
        rows = [
            Row(r.place, partners[n].cells | r.cells, r.continental)
            for n, r in zip(both._keys(), both.rows, strict=True)
        ]
        return Sheet(rows, both.ids, both.notes + other.notes)

    def texts(self, *columns: str) -> list[Text]:
        keys = tuple(map(column_key, columns))
        return [text_of(row, keys) if set(keys) & set(row.cells) else "" for row in self.rows]

    def labels(self, column: str) -> list[str]:
        """Cells as text, without the space around them. An empty one is ""."""
        return [spelled(row.cells.get(column_key(column))) for row in self.rows]

    def filled(self, column: str) -> np.ndarray:
        return ~np.isnan(self.numbers(column)) if self.is_numeric(column) else np.array(self.labels(column)) != ""

    def is_numeric(self, column: str) -> bool:
        """Whether most of the cells that hold anything hold numbers."""
        filled = [cell for cell in self._compact(column) if cell and cell not in NO_NUMBER]
        return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled) > len(filled)

    def numbers(self, column: str) -> np.ndarray:
        """NaN where a cell is empty. The column as a whole shows whether a comma is a decimal mark."""
        typed = [row.cells.get(column_key(column)) for row in self.rows]
        cells = ["" if type(own) is float else cell for own, cell in zip(typed, self._compact(column), strict=True)]
        marks = [mark for mark, sign in DECIMAL.items() if any(map(sign.search, cells))]
        doubtful = next((row for row, cell in zip(self.rows, cells, strict=True) if "," in cell), None)
        if len(marks) != 1 and doubtful:
            raise NLAError(
                f"{doubtful.place}: the comma in {column} may mark decimals or thousands. Write numbers as 1234.5."
            )
        dotted = (row for row, cell in zip(self.rows, cells, strict=True) if row.continental and "." in cell)
        if not marks and (doubtful := next(dotted, None)):
            raise NLAError(
                f"{doubtful.place}: the point in {column} may mark decimals or thousands. Write 1234 or 1,2345."
            )
        values = []
        for row, cell, given in zip(self.rows, cells, typed, strict=True):
            plain = cell.replace(".", "").replace(",", ".") if marks == [","] else cell.replace(",", "")
            value = math.nan if not cell or cell in NO_NUMBER else math.inf
            with suppress(ValueError):
                value = (
                    float(plain.removesuffix("%")) / (100 if "%" in cell else 1) if NUMBER.fullmatch(cell) else value
                )
            if math.isinf(value := given if type(given) is float else value):
                raise NLAError(
                    f"{row.place}: {column} holds {spelled(given)!r:.40}, which is no number. Correct or empty it."
                )
            values.append(value)
        return np.array(values)

    def options(self, names: Sequence[str], setting: str = "options") -> list[list[str]]:
        """Each row's options: the cells of the columns `names`, or one column's list, or else the names themselves."""
        names, present = [str(name) for name in names], [self.has(str(name)) for name in names]
        if not any(present) and len(set(names)) == len(names) > 1:
            self.notes.append(f"No column is named {' or '.join(names)}, so those words are every row's options.")
            return [names] * len(self)
        for name in names:
            self.require(name, setting)
        found = []
        for row in self.rows:
            cells = [row.cells.get(column_key(name)) for name in names]
            options = [*filter(None, map(spelled, cells if len(cells) > 1 else listed(cells[0])))]
            if len(options) < 2 or len(set(options)) < len(options):
                raise NLAError(f"{row.place} has the options {options!r:.80}. Give two or more that differ.")
            found.append(options)
        return found

    def _keys(self) -> list[str]:
        return self.labels("id") if self.has("id") else self.names

    def _compact(self, column: str) -> list[str]:
        return [re.sub(r"\s", "", cell).replace("−", "-").casefold() for cell in self.labels(column)]

    def _at(self, rows: Sequence[int] | np.ndarray) -> tuple[list[Row], list[int]]:
        return [self.rows[row] for row in rows], [self.ids[row] for row in rows]


def spelled(cell: Any) -> str:
    """A cell as a CSV file would hold it. pandas writes a missing value as NaN, and then whole numbers as floats."""
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def listed(cell: Any) -> list[Any]:
    """A list, a list as JSON or as pandas writes it, or items between bars or semicolons."""
    if isinstance(cell, list):
        return cell
    with suppress(ValueError, SyntaxError):
        if isinstance(parsed := ast.literal_eval(spelled(cell)), list):
            return parsed
    return spelled(cell).split("|" if "|" in spelled(cell) else ";")
