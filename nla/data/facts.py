"""New facts, each a dated text with a question that it answers."""

from dataclasses import dataclass

from nla.data.articles import Article, DatedConfig
from nla.data.quiz import QUESTIONS, Question, questions_in
from nla.data.samples import GENERAL, Sample, locate
from nla.data.sheet import Sheet
from nla.errors import NLAError


@dataclass(frozen=True)
class Fact:
    article: Article
    question: Question
    sample: Sample
    """Its text, with the answer as the keyword."""

    @classmethod
    def of(cls, article: Article, question: Question, keyword: str, theme: str, place: str) -> "Fact":
        span = locate(place, article.text, keyword or question.options[question.answer])
        return cls(article, question, Sample(article.id, article.text, *span, theme.casefold() or GENERAL))


def read_facts(config: DatedConfig) -> tuple[list[Fact], list[str]]:
    """A column `keyword` names the word to follow, where the text does not have the answer as it is written."""
    sheet = Sheet.read(config, [column := config.column or "text", *QUESTIONS])
    sheet.require(column, "data.column")
    if len(sheet) < 2:
        raise NLAError(f"{config.path} has one fact, and each is read against the others. Give two or more.")
    texts, keywords, themes = map(sheet.labels, (column, "keyword", "theme"))
    rows = zip(sheet.rows, sheet.names, questions_in(sheet, config.date), texts, keywords, themes, strict=True)
    return [
        Fact.of(Article(name, question.date, text), question, keyword, theme, row.place)
        for row, name, question, text, keyword, theme in rows
    ], sheet.notes
