"""Articles as sentences, each with the days that it mentions and its TF-IDF vector."""

import calendar
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
from scipy import sparse
from sentencex import segment
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from nla.context.words import stems
from nla.data.articles import Article
from nla.data.dates import MONTH
from nla.errors import NLAError

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NEARBY = {"yesterday": -1, "last night": -1, "today": 0, "tonight": 0, "this morning": 0, "tomorrow": 1}
DAY, YEAR = r"(\d\d?)(?:st|nd|rd|th)?", r"(?: ?,? ((?:19|20)\d\d)\b)?"
SPELLED = re.compile(rf"\b(?:{DAY} (?:of )?({MONTH})\b|({MONTH})\.? {DAY}\b(?![,.]\d{{3}}\b)){YEAR}")
NUMBERED = re.compile(r"\b\d{4}-\d\d-\d\d\b")
RELATIVE = re.compile(rf"\b(?:(?i:{'|'.join(NEARBY)})|{'|'.join(WEEKDAYS)})\b")
COMING = re.compile(r"\b(?:will|next|due(?! to)|expected|scheduled)\b")
# A day with no year is the latest that is no further ahead than this; or, where the sentence looks ahead, the nearest.
AHEAD, FAR_AHEAD = timedelta(90), timedelta(183)
WRAPPED = re.compile(r"(?<=[^.!?\s]) *\n(?=[a-z])|(?<=,) *\n(?=\S)")
TOKENISED = {
    "-LRB- ": "(",
    " -RRB-": ")",
    "-LSB- ": "[",
    " -RSB-": "]",
    "`` ": '"',
    " ''": '"',
    " n't": "n't",
    "` ": "'",
}


def mentioned(sentence: str, published: date) -> set[date]:
    """In English. A weekday is the latest such day, or the next where the sentence looks ahead."""
    days, horizon = set(), published + (FAR_AHEAD if COMING.search(sentence) else AHEAD)
    for written in NUMBERED.findall(sentence):
        with suppress(ValueError):
            days.add(date.fromisoformat(written))
    for day, month, other_month, other_day, year in SPELLED.findall(sentence):
        number = list(calendar.month_abbr).index((month or other_month)[:3])
        for tried in [int(year)] if year else range(published.year + 1, published.year - 2, -1):
            with suppress(ValueError):
                if (found := date(tried, number, int(day or other_day))) <= horizon or year:
                    days.add(found)
                    break
    # In "Thursday 25 June" the weekday is no second mention.
    for word in () if days else RELATIVE.findall(sentence):
        if word in WEEKDAYS:
            behind = (published.weekday() - WEEKDAYS.index(word)) % 7
            days.add(published + timedelta(-behind % 7 if COMING.search(sentence.partition(word)[0]) else -behind))
        else:
            days.add(published + timedelta(NEARBY[word.casefold()]))
    return days


def detokenised(sentence: str) -> str:
    """Timeline17 has spaces before its punctuation, and codes for its brackets."""
    if not re.search(r" [.?!]( ''?)?$", sentence):
        return sentence
    for code, sign in TOKENISED.items():
        sentence = sentence.replace(code, sign)
    return re.sub(r" ([.,;:?!%]|'(?:s|re|ve|ll|d|m)?(?!\w))", r"\1", sentence)


def about(articles: Sequence[Article], topic: str) -> list[Article]:
    """Those with all the words of any of the topic's phrases, which commas part."""
    phrases = [own for phrase in topic.split(",") if (own := set(stems(phrase)))]
    if not phrases:
        raise NLAError(f"topic={topic} has only function words, which are not searched for. Give other words.")
    worded = ((article, set(stems(f"{article.title} {article.text}"))) for article in articles)
    if not (found := [article for article, words in worded if any(phrase <= words for phrase in phrases)]):
        raise NLAError(f"No article has the words of topic={topic}. Give other phrases, between commas.")
    return found


class Sentences:
    """Days are ordinals. `articles` must be in the order of their dates."""

    def __init__(self, articles: Sequence[Article], keywords: Sequence[str] = ()) -> None:
        parts = [
            (number, place, text)
            for number, article in enumerate(articles)
            for place, text in enumerate(
                filter(
                    None,
                    (s.strip() for line in WRAPPED.sub(" ", article.text).splitlines() for s in segment("en", line)),
                )
            )
        ]
        self.article, self.place = (np.array([part[column] for part in parts]) for column in (0, 1))
        self.texts = [text for _, _, text in parts]
        self.published = np.array([article.date.toordinal() for article in articles])
        self.mentions = np.array(
            [
                (row, day.toordinal())
                for row, (n, _, text) in enumerate(parts)
                for day in mentioned(text, articles[n].date)
            ],
            dtype=int,
        ).reshape(-1, 2)
        """A sentence's number and a day, for each mention."""
        counter = CountVectorizer(analyzer=stems, dtype=np.float32)
        try:
            counts = counter.fit_transform(self.texts)
        except ValueError as error:
            raise NLAError("The articles have no words but function words. Check data.column=.") from error
        owners = sparse.csr_array((np.ones(len(parts), np.float32), (self.article, np.arange(len(parts)))))
        self.vectors, self.article_vectors = (
            sparse.csr_array(TfidfTransformer().fit_transform(each)) for each in (counts, owners @ counts)
        )
        wanted = [counter.vocabulary_[stem] for stem in stems(" ".join(keywords)) if stem in counter.vocabulary_]
        self.on_topic = counts[:, wanted].getnnz(axis=1) > 0 if wanted else np.ones(len(parts), dtype=bool)
