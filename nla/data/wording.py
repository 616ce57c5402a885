"""A survey's questions, and what the cells of an answer's column mean."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

from nla.data.rows import Row
from nla.data.sheet import NO_NUMBER, Sheet, listed, spelled
from nla.errors import NLAError

MISSING = -1
REFUSAL = r"refused|skipped|no answer|not asked|prefer not to (?:say|answer)"
NO_ANSWER = re.compile(rf"|[-−]\d+|{REFUSAL}")
UNSURE = r"don['’]?t know|do not know|dk|not sure|unsure|no opinion|not applicable"
# Q2_1, Q2.1, Q2r1 and Q2[SQ001], or OpinionQA's WORRYa_W26.
GRID = re.compile(r"(.+?)(?:[_.]\d+|(?<=\d)r\d+|\[\w+\]|(?<=[A-Z\d])_?[a-z]|(?<=\d)_?[A-Z])(_W\d+)?")
ORDERED = dict.fromkeys(("", "true", "yes", "y", "1", "ordinal"), True)
ORDERED |= dict.fromkeys(("false", "no", "n", "0", "nominal"), False)


@dataclass(frozen=True)
class Item:
    key: str
    text: str
    options: tuple[str, ...]
    scale: tuple[float, ...] = ()
    """Each option's place from 0 to 1. Empty if the options have no order."""
    grid: str = ""

    def posed(self, reverse: bool = False) -> str:
        options = zip(ascii_uppercase, self.options[:: -1 if reverse else 1], strict=False)
        return f"Question: {self.text}\n" + "".join(f"{letter}) {option}\n" for letter, option in options)


@dataclass(frozen=True)
class Worded:
    """A question with each option's number under its text and under its code. A refusal's is MISSING."""

    item: Item
    texts: dict[str, int]
    codes: dict[str, int]

    @classmethod
    def of(cls, row: Row) -> "Worded":
        cell = {name: spelled(value) for name, value in row.cells.items()}
        if (ordered := ORDERED.get(cell.get("ordinal", "").casefold())) is None:
            raise NLAError(f"{row.place}: ordinal is {cell['ordinal']!r:.40}. Write true or false.")
        given = _coded(row.cells.get("options") or row.cells.get("references"))
        places = [float(place) for place in listed(cell["option_ordinal"])] if cell.get("option_ordinal") else []
        # OpinionQA gives no place to its last options, which are refusals.
        kept = list(given)[: len(places)] or [
            c for c, text in given.items() if not re.fullmatch(REFUSAL, text.casefold())
        ]
        # At the end of a scale, not knowing would count as its strongest answer.
        if ordered and not places and len(kept) > 2 and re.fullmatch(UNSURE, given[kept[-1]].casefold()):
            kept.pop()
        options = tuple(given[code] for code in kept)
        stem, key = cell.get("question") or cell.get("stem") or cell.get("text"), cell.get("key")
        if not key or not stem or not 2 <= len(set(options) - {""}) == len(options) <= len(ascii_uppercase):
            raise NLAError(f"{row.place} needs a key, a question, and from 2 to 26 options that differ. Correct it.")
        scale = np.array(places or range(len(options)), dtype=float)
        spread = tuple(((scale - scale.min()) / np.ptp(scale)).tolist()) if ordered and np.ptp(scale) else ()
        grid = cell.get("grid") or (stem if cell.get("item") else found[1] if (found := GRID.fullmatch(key)) else key)
        numbers = {code: kept.index(code) if code in kept else MISSING for code in given}
        return cls(
            Item(key, f"{stem} {cell.get('item', '')}".strip(), options, spread, grid),
            {text.casefold(): numbers[code] for code, text in given.items()},
            {code.casefold(): number for code, number in numbers.items()},
        )

    def answers(self, sheet: Sheet) -> np.ndarray:
        """Each row's option. Where options are numbers too, the whole column shows whether it holds texts or codes."""
        key = self.item.key
        cells = [re.sub(r"^(-?\d+)[.,]0$", r"\1", cell).casefold() for cell in sheet.labels(key)]
        ways = [{cell: option_number(cell, known) for cell in set(cells)} for known in (self.texts, self.codes)]
        whole, numbers = [way for way in ways if None not in way.values()] or ways, {}
        for cell in dict.fromkeys(cells):
            readings = {way[cell] for way in whole} - {None}
            # A negative code that the wording names is an answer.
            readings -= {MISSING} if len(readings) > 1 and NO_ANSWER.fullmatch(cell) else set()
            if len(readings) != 1:
                fault = "could be an option's text or another's code" if readings else "is no option of that question"
                raise NLAError(
                    f"{sheet.rows[cells.index(cell)].place}: {key} holds {cell!r:.40}, which {fault}. "
                    "Correct the cell, or give the options with their codes, as in 0=No|1=Yes."
                )
            numbers[cell] = readings.pop()
        return np.array([numbers[cell] for cell in cells])


def option_number(answer: str, known: Mapping[str, int]) -> int | None:
    """None where the answer is not `known`, nor any way to write that there is none."""
    folded = answer.casefold()
    return known.get(folded, MISSING if NO_ANSWER.fullmatch(folded) or folded in NO_NUMBER else None)


def _coded(given: Any) -> dict[str, str]:
    """Options' texts under their codes, in the order of the codes where those are numbers. A list counts from 1."""
    with suppress(ValueError, TypeError):
        given = parsed if isinstance(parsed := json.loads(given), dict) else given
    if not isinstance(given, dict):
        items = list(map(spelled, listed(given)))
        pairs = [found for item in items if (found := re.fullmatch(r"(-?\d+) *= *(.+)", item))]
        given = (
            {pair[1]: pair[2] for pair in pairs}
            if len({p[1] for p in pairs}) == len(items)
            else dict(enumerate(items, 1))
        )
    coded = {spelled(code): spelled(text) for code, text in given.items()}
    numbered = all(re.fullmatch(r"-?\d+", code) for code in coded)
    return dict(sorted(coded.items(), key=lambda both: int(both[0]))) if numbered else coded
