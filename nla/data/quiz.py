"""Dated multiple-choice questions and their search results, in RealTimeQA's layout or as a plain table."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from string import ascii_uppercase

from nla.data.articles import Article, DatedConfig, dates_of, first_column
from nla.data.dates import parse_dates
from nla.data.rows import Row
from nla.data.sheet import Sheet, listed, spelled
from nla.data.texts import DataConfig
from nla.errors import NLAError

QUESTIONS = ("question_sentence", "question")
OPTIONS = ("choices", "options")
HITS = "search_result"
NONE_OF_THE_ABOVE = "_nota"


@dataclass(frozen=True)
class Question:
    id: str
    date: date
    text: str
    options: tuple[str, ...]
    answer: int
    evidence: str = ""
    hits: tuple[Article, ...] | None = None
    """None where there was no search."""

    @property
    def is_nota(self) -> bool:
        return self.id.endswith(NONE_OF_THE_ABOVE)

    @property
    def origin(self) -> str:
        """The id of the question that a none-of-the-above one was made from."""
        return self.id.removesuffix(NONE_OF_THE_ABOVE)


def is_none(option: str) -> bool:
    return option.casefold().startswith("none of the")


def questions_in(sheet: Sheet, dated: str | None = None) -> list[Question]:
    """RealTimeQA's answer is an option's number from 0. A plain table's may also be an option's text or letter."""
    columns = [first_column(sheet, names) or names[-1] for names in (QUESTIONS, OPTIONS)]
    for column in (*columns, "answer"):
        if not sheet.has(column):
            raise NLAError(f"The questions have no column {column}, only {', '.join(sheet.columns)}. Add it.")
    names = [given or name for given, name in zip(sheet.labels("question_id"), sheet.names, strict=True)]
    found = []
    for row, name, day, text in zip(sheet.rows, names, dates_of(sheet, dated), sheet.labels(columns[0]), strict=True):
        # Some published rows have an empty option, which counts in the answer's number.
        options = tuple(filter(None, given := list(map(spelled, listed(row.cells.get(columns[1]))))))
        if not text or not 2 <= len(options) <= len(ascii_uppercase):
            raise NLAError(f"{row.place} needs a question and from 2 to 26 options. Write options as a|b or a;b.")
        if not (answer := given[_answer(row, given, columns[0] == QUESTIONS[0])]):
            raise NLAError(f"{row.place}: the answer is an empty option. Correct the row.")
        evidence = html.unescape(re.sub(r"<[^>]*>", "", spelled(row.cells.get("evidence"))))
        found.append(Question(name, day, text, options, options.index(answer), evidence))
    return found


def read_quiz(config: DatedConfig, search: str | None) -> tuple[list[Question], list[str]]:
    """A file or a folder of questions, among which there may be search results; `search` names more of those."""
    sheet = Sheet.read(replace(config, max_rows=None), QUESTIONS)
    searches = [row for row in sheet.rows if HITS in row.cells]
    if search:
        if not (more := [row for row in Sheet.read(DataConfig(search), [HITS]).rows if HITS in row.cells]):
            raise NLAError(f"search={search} has no column {HITS}. Give RealTimeQA's search results, or articles=.")
        searches += more
    if not (asked := [row for row in sheet.rows if HITS not in row.cells][: config.max_rows]):
        raise NLAError(f"{config.path} holds search results and no questions. Give it as search=.")
    questions = list(dict.fromkeys(questions_in(Sheet(asked, range(len(asked))), config.date)))
    joined, notes = _with_hits(questions, searches)
    return joined, [
        *sheet.notes,
        *notes,
        *[f"{len(asked) - len(questions)} questions are exact repeats."] * (len(asked) > len(questions)),
    ]


def _answer(row: Row, options: Sequence[str], numbered: bool) -> int:
    cell = row.cells.get("answer")
    given, folded = spelled(cell[0] if isinstance(cell, list) and cell else cell), [each.casefold() for each in options]
    if not numbered and given.casefold() in folded:
        return folded.index(given.casefold())
    number = spelled(listed(cell)[0]) if given else ""
    if numbered and number.isdigit() and int(number) < len(options):
        return int(number)
    if len(given) == 1 and given.upper() in ascii_uppercase[: len(options)]:
        return ascii_uppercase.index(given.upper())
    wanted = "an option's number, from 0" if numbered else "an option's text or letter"
    raise NLAError(f"{row.place}: the answer {given!r:.40} is none of the options. Give {wanted}.")


def _with_hits(questions: Sequence[Question], searches: Sequence[Row]) -> tuple[list[Question], list[str]]:
    """A hit from after its question could give the answer away, and one with no date may be such a hit."""
    hits: dict[str, dict[Article, None]] = {}
    undated = 0
    for row in searches:
        given = row.cells[HITS] or []
        if not isinstance(given, list) or not all(isinstance(hit, dict) for hit in given):
            raise NLAError(f"{row.place}: {HITS} is not a list of objects with a title, a text and a publish_date.")
        dated = [hit for hit in given if spelled(hit.get("publish_date")) not in ("", "None")]
        days = parse_dates([spelled(hit["publish_date"]) for hit in dated], [row.place] * len(dated))
        undated += len(given) - len(dated)
        hits.setdefault(spelled(row.cells.get("question_id")), {}).update(
            (Article(spelled(hit.get("url")), day, spelled(hit.get("text")), spelled(hit.get("title"))), None)
            for hit, day in zip(dated, days, strict=True)
        )
    texts: dict[str, set[str]] = {}
    for question in questions:
        texts.setdefault(question.origin, set()).update([question.text] * (not question.is_nota))
    # Where two questions have one id, nothing says whose the hits are.
    doubtful = {name for name in hits if len(texts.get(name, ())) > 1}
    joined = [
        replace(each, hits=tuple(hit for hit in hits[each.origin] if hit.date <= each.date))
        if each.origin in hits and each.origin not in doubtful
        else each
        for each in questions
    ]
    late = sum(len(hits[each.origin]) - len(each.hits) for each in joined if each.hits is not None and not each.is_nota)
    notes = [f"Dropped {late} search hits dated after their question, and {undated} with no date."] * bool(searches)
    return joined, notes + [f"{len(doubtful)} ids belong to two questions, which get no hits."] * bool(doubtful)
