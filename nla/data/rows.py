"""A row of a table, which knows where it stands and which of its cells cannot be trusted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nla.errors import NLAError

SPREADSHEET_ERRORS = frozenset(("#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"))
UNCOMPUTED = "#UNCOMPUTED!"


@dataclass(frozen=True)
class Row:
    place: str
    """Where the row stands, for messages: "notes.csv, line 7"."""
    cells: dict[str, Any]
    """Values under their column names in lower case. A blank row has none."""
    continental: bool = False
    """Whether its file has semicolons, as where a point marks thousands."""

    @classmethod
    def of(cls, place: str, named: Iterable[tuple[str, Any]], continental: bool = False) -> "Row":
        """From cells under their keys. A spreadsheet's #N/A is an empty cell."""
        cells: dict[str, Any] = {}
        faults = {}
        for name, value in named:
            if name in cells and cells[name] != value:
                faults[name] = f"{place} has two columns named {name}. Rename one."
            if isinstance(value, str) and value in SPREADSHEET_ERRORS:
                faults[name] = f"{place}: {name} holds {value}, a spreadsheet's error. Correct or empty it."
            if value is UNCOMPUTED:
                faults[name] = f"{place}: {name} is a formula with no result. Save the file from a spreadsheet program."
            cells[name] = "" if isinstance(value, str) and value == "#N/A" else value
        return cls(place, _Faulty(cells, faults) if faults else cells, continental)


def column_key(name: object) -> str:
    return str(name).strip().casefold()


class _Faulty(dict[str, Any]):
    """A fault stops the command only if its column is used."""

    def __init__(self, cells: dict[str, Any], faults: dict[str, str]) -> None:
        super().__init__(cells)
        self._faults = faults

    def __getitem__(self, name: str) -> Any:
        if name in self._faults:
            raise NLAError(self._faults[name])
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401
