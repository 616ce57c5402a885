"""Open questions for a search, perhaps with the notes that answer them."""

from dataclasses import dataclass
from datetime import date

from nla.data.articles import DATES, first_column
from nla.data.dates import parse_dates
from nla.data.quiz import QUESTIONS
from nla.data.sheet import Sheet, listed, spelled
from nla.data.texts import DataConfig


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    sources: tuple[str, ...] = ()
    until: date | None = None
    """Notes of a later date are not used."""
    place: str = ""


def read_queries(path: str) -> tuple[list[Query], list[str]]:
    """A question on each line, or a table with the columns `question` and perhaps `source` and `date`."""
    sheet = Sheet.read(DataConfig(path), QUESTIONS)
    column = first_column(sheet, QUESTIONS) or QUESTIONS[-1]
    sheet = sheet.where([bool(text) for text in sheet.labels(column)], "no question")
    sources, cells = first_column(sheet, ("source", "sources")), sheet.labels(first_column(sheet, DATES) or DATES[0])
    dated = [row for row, cell in enumerate(cells) if cell]
    days = dict(zip(dated, parse_dates([cells[n] for n in dated], [sheet.rows[n].place for n in dated]), strict=True))
    return [
        Query(
            name, text, tuple(filter(None, map(spelled, listed(row.cells.get(sources or ""))))), days.get(n), row.place
        )
        for n, (row, name, text) in enumerate(zip(sheet.rows, sheet.names, sheet.labels(column), strict=True))
    ], sheet.notes
