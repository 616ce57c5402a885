"""Dated texts: news articles, events, or the versions of documents."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from nla.data.dates import parse_dates
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig
from nla.errors import NLAError, first_line

DATES = ("date", "time", "published", "publish_date", "question_date", "timestamp")
DOCUMENTS = ("doc_id", "document")
Timeline = dict[date, list[str]]


@dataclass
class DatedConfig(DataConfig):
    date: str | None = None
    """The column of dates. By default date, time, published, publish_date or timestamp."""


@dataclass(frozen=True)
class Article:
    id: str
    date: date
    text: str
    title: str = ""
    document: str = ""
    """What it is a version of, if anything."""


def first_column(sheet: Sheet, names: Sequence[str]) -> str | None:
    return next(filter(sheet.has, names), None)


def dates_of(sheet: Sheet, column: str | None) -> list[date]:
    sheet.require(column := column or first_column(sheet, DATES) or DATES[0], "data.date")
    return parse_dates(sheet.labels(column), [row.place for row in sheet.rows])


def articles_in(sheet: Sheet, config: DatedConfig) -> tuple[list[Article], list[str]]:
    """In the order of their dates, with notes on what was read. Headings stand in for a title."""
    sheet.require(column := config.column or "text", "data.column")
    sheet = sheet.where([bool(text) for text in sheet.labels(column)], "no text")
    sheet.require(dated := config.date or first_column(sheet, DATES) or DATES[0], "data.date")
    sheet = sheet.where([bool(day) for day in sheet.labels(dated)], "no date")
    headings = [row.cells.get("headings") for row in sheet.rows]
    titles = [
        title or (", ".join(map(str, listed)) if isinstance(listed, list) else spelled)
        for title, listed, spelled in zip(sheet.labels("title"), headings, sheet.labels("headings"), strict=True)
    ]
    documents = sheet.labels(first_column(sheet, DOCUMENTS) or DOCUMENTS[0])
    articles = map(Article, sheet.names, dates_of(sheet, config.date), sheet.labels(column), titles, documents)
    return sorted(articles, key=lambda article: article.date), sheet.notes


def read_articles(config: DatedConfig) -> tuple[list[Article], list[str]]:
    return articles_in(Sheet.read(config, [config.column or "text"]), config)


def read_timelines(path: Path) -> list[Timeline]:
    """A table with a date and a text in each row; or, as in Timeline17, a line of [date, sentences] pairs each."""
    if not (listed := _listed_timelines(path)):
        timeline: Timeline = {}
        for article in read_articles(DatedConfig(str(path)))[0]:
            timeline.setdefault(article.date, []).append(article.text)
        return [timeline]
    return [
        dict(
            sorted(zip(parse_dates([day for day, _ in own], [f"{path}"] * len(own)), (s for _, s in own), strict=True))
        )
        for own in listed
    ]


def read_keywords(path: Path) -> list[str]:
    try:
        return [str(word) for word in json.loads(path.read_text(encoding="utf-8-sig"))]
    except (ValueError, TypeError) as error:
        raise NLAError(f"{path} is not a JSON list of words: {first_line(error)}. Correct it.") from error


def _listed_timelines(path: Path) -> list[list[tuple[str, list[str]]]]:
    if path.suffix.lower() != ".jsonl" or not path.is_file():
        return []
    try:
        lines = [line for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
        return [
            [(str(day), [said] if isinstance(said, str) else list(map(str, said))) for day, said in json.loads(line)]
            for line in lines
            if line.lstrip().startswith("[")
        ]
    except (ValueError, TypeError) as error:
        raise NLAError(f"{path} is no list of dates with their sentences: {first_line(error)}. Correct it.") from error
