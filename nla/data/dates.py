"""Dates as people write them, read a column at a time so that one cell can show the order of day and month."""

import calendar
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime

from dateutil import parser

from nla.errors import NLAError

DAY_AND_MONTH = re.compile(r"(?<![\d:])(\d\d?) ?([/. -]) ?(\d\d?) ?\2 ?(\d{4}|\d\d)(?![\d:])")
MONTH = "|".join(dict.fromkeys([*calendar.month_name[1:], "Sept", *calendar.month_abbr[1:]]))
DAY = r"\d{1,2}(?:st|nd|rd|th)?"
SPELLED = rf"(?:{DAY} (?:of )?)?(?:{MONTH})\b(?:\.? {DAY}\b)?(?:,? \d{{4}}(?![/.-]\d))?"
NUMBERED = r"\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d\d(?:\d\d)?"
YEARS = r"(?:1[89]|20)\d\d(?:[/–-]\d\d(?:\d\d)?)?s?"
IN_TEXT = re.compile(rf"\b(?:{NUMBERED}|{SPELLED}|{YEARS})\b")


def without_dates(text: str) -> str:
    return IN_TEXT.sub("[date]", text)


def parse_dates(cells: Sequence[str], places: Sequence[str]) -> list[date]:
    """A year or a month alone stands for its first day. `places` name the cells in messages."""
    numbered = [(found, place) for cell, place in zip(cells, places, strict=True) if (found := _numbered(cell))]
    day_first = {int(found[1]) > 12 for found, _ in numbered if max(int(found[1]), int(found[3])) > 12}
    # Where dates are written with dots, the day comes first.
    day_first = day_first or {True for found, _ in numbered if found[2] == "."}
    for found, place in numbered:
        if len(found[4]) == 2:
            raise NLAError(f"{place}: {found[0]} does not say its century. Write dates as 2024-01-31.")
        if len(day_first) != 1 and int(found[1]) != int(found[3]):
            raise NLAError(f"{place}: {found[0]} may put the day or the month first. Write dates as 2024-01-31.")
    known: dict[str, date] = {}
    for cell, place in zip(cells, places, strict=True):
        if cell not in known:
            known[cell] = _parse(cell, place, day_first == {True})
    return [known[cell] for cell in cells]


def parse_date(setting: str, value: str | date | None, last: bool = False) -> date | None:
    """With `last`, a year or a month alone stands for its last day."""
    if not value:
        return None
    first = parse_dates([str(value)], [setting])[0]
    if not last or _numbered(str(value)):
        return first
    return parser.parse(str(value), default=datetime(1, 12, 31), ignoretz=True).date()


def _numbered(cell: str) -> re.Match[str] | None:
    """A date whose day and month are both numbers before the year, wherever in the cell it stands."""
    spelled = re.search(rf"\b(?:{MONTH})\b|\d{{4}}[/.-]\d\d?[/.-]\d|^\d{{4}}", cell, re.IGNORECASE)
    return None if spelled else DAY_AND_MONTH.search(cell)


def _parse(cell: str, place: str, day_first: bool) -> date:
    # Unix time, in seconds or milliseconds, from 2001 to 2033. No date that is written out has such digits.
    if unix := re.fullmatch(r"(1\d{9})(\d{3}|\.\d+)?", cell):
        return datetime.fromtimestamp(int(unix[1]), UTC).date()
    try:
        if parts := _numbered(cell):
            return date(int(parts[4]), *map(int, parts.group(3, 1) if day_first else parts.group(1, 3)))
        found = parser.parse(cell, default=datetime(1, 1, 1), ignoretz=True).date()
    except (ValueError, OverflowError):
        found = date.min
    # The parser makes a year of any number.
    if found.year < 1000 or str(found.year) not in cell:
        raise NLAError(f"{place}: {cell!r:.40} is not a date with its year. Write dates as 2024-01-31.")
    return found
