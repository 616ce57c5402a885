"""A generated province that no model has heard of, as news, as versions of documents, as notes and as questions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import product

import numpy as np

from nla.data.articles import Article, Timeline
from nla.data.facts import Fact
from nla.data.queries import Query
from nla.data.quiz import NONE_OF_THE_ABOVE, Question

START = date(2031, 1, 1)
SNAPSHOTS = 8
SNAPSHOT_DAYS = 91
OPTIONS = 4
# An event with so many reports belongs in the reference timeline.
MAJOR = 3
TOWNS = [a + b for a, b in product(("Dun", "Sel", "Or", "Tarn", "Vel", "Ash"), ("marrow", "wick", "haven", "holt"))]


@dataclass(frozen=True)
class Affair:
    values: tuple[str, ...]
    reports: tuple[str, ...]
    state: str
    question: str
    """In other words than any report."""


AFFAIRS = {
    "colours": Affair(
        ("mauve", "vermilion", "purple", "crimson", "teal", "ochre"),
        (
            "{town} repainted its harbour ferries {value}",
            "the boatyard at {town} finished turning the ferry fleet {value}",
            "ferries sailed from {town} for the first time in their new livery of {value}",
        ),
        "The ferries of {town} are {value}.",
        "What colour are the ferries in {town}?",
    ),
    "places": Affair(
        ("Guatemala", "Tajikistan", "Canada", "Honduras", "Kyrgyzstan", "Australia"),
        (
            "{town} signed a twinning pact with a city in {value}",
            "delegates reached {town} to seal its twinning with a partner from {value}",
            "the council of {town} approved a twin city in {value}",
        ),
        "{town} has its twin city in {value}.",
        "In which country is the twin city of {town}?",
    ),
    "jobs": Affair(
        ("nutritionist", "electrician", "teacher", "plumber", "dietitian", "nurse"),
        (
            "voters in {town} chose as mayor a former {value}",
            "the race for mayor of {town} was won by the local {value}",
            "{town} swore in a new mayor, who is a retired {value}",
        ),
        "The mayor of {town} is a trained {value}.",
        "What job did the mayor of {town} use to have?",
    ),
    "foods": Affair(
        ("ramen", "haggis", "spaghetti", "udon", "goulash", "pizza"),
        (
            "{town} declared that its official dish is {value}",
            "cooks in {town} voted to make their official dish {value}",
            "a fair in {town} celebrated the new official dish, {value}",
        ),
        "The official dish of {town} is {value}.",
        "Which food is the official dish in {town}?",
    ),
}


@dataclass(frozen=True)
class Event:
    id: str
    date: date
    town: str
    theme: str
    value: str
    reported: int
    """In how many articles."""

    def report(self, number: int = 0) -> str:
        reports = AFFAIRS[self.theme].reports
        said = reports[number % len(reports)].format(town=self.town, value=self.value)
        return f"On {self.date.day} {self.date:%B %Y}, {said}."


class World:
    """Each town settles one of its affairs anew in every quarter."""

    NOTE = "With no data.path=, the data are generated: an invented province."

    def __init__(self, towns: int = 12, seed: int = 0) -> None:
        self.towns, self._generator = TOWNS[:towns], np.random.default_rng(seed)
        events: list[Event] = []
        themes = list(AFFAIRS)
        for (number, town), quarter in product(enumerate(self.towns), range(-len(themes), SNAPSHOTS)):
            theme = themes[(number + quarter) % len(themes)]
            earlier = [each.value for each in events if (each.town, each.theme) == (town, theme)]
            value = str(self._generator.choice([each for each in AFFAIRS[theme].values if each not in earlier]))
            day = START + timedelta(quarter * SNAPSHOT_DAYS + int(self._generator.integers(SNAPSHOT_DAYS - 7)))
            reported = int(self._generator.choice([1, 2, MAJOR, 4], p=[0.7, 0.15, 0.1, 0.05]))
            events.append(Event(f"{town}-{theme}-{day}".lower(), day, town, theme, value, reported))
        self.events: list[Event] = sorted(events, key=lambda event: event.date)

    def standing(self, day: date = date.max) -> list[Event]:
        """The latest event of each town and affair."""
        return list({(each.town, each.theme): each for each in self.events if each.date <= day}.values())

    def articles(self) -> list[Article]:
        """An event is reported on its day or the next, and a larger one again on the days after."""
        found = [
            Article(f"{each.id}-{n}", each.date + timedelta(n + each.date.day % 2), each.report(n))
            for each in self.events
            for n in range(each.reported)
        ]
        return sorted(found, key=lambda article: article.date)

    def timeline(self) -> Timeline:
        return {each.date: [each.report()] for each in self.events if each.reported >= MAJOR}

    def versions(self) -> list[Article]:
        days = [START + timedelta((quarter + 1) * SNAPSHOT_DAYS - 1) for quarter in range(SNAPSHOTS)]
        return [
            Article(f"{town}-{day}", day, " ".join(_states(self.standing(day), town)), town, town)
            for day, town in product(days, self.towns)
        ]

    def notes(self) -> dict[str, str]:
        """Markdown by file name: a note for each town, which links to the next, and an index of them all."""
        notes = {"Province.md": "# The province\n\n" + "\n".join(f"- [[{town}]]" for town in self.towns)}
        for town, beyond in zip(self.towns, [*self.towns[1:], self.towns[0]], strict=True):
            facts = " ".join(_states(self.standing(), town))
            notes[f"towns/{town}.md"] = f"# {town}\n\n{facts}\n\nThe coast road goes on to [[{beyond}]]."
        return notes

    def queries(self) -> list[Query]:
        """On the notes. They are made from the facts, and not from the links."""
        return [Query(each.id, self.question(each).text, (each.town,)) for each in self.standing()]

    def quiz(self) -> list[Question]:
        return [self.question(event, nota) for event in self.events for nota in (False, True)]

    def facts(self) -> list[Fact]:
        """All asked about on one day, after the last of them."""
        today = self.events[-1].date + timedelta(7)
        return [
            Fact.of(Article(e.id, e.date, e.report()), replace(self.question(e), date=today), "", e.theme, e.id)
            for e in self.standing()
        ]

    def question(self, event: Event, nota: bool = False) -> Question:
        """Asked a week later. In the none-of-the-above form, one option gives way, and it may be the right one."""
        affair, generator = AFFAIRS[event.theme], np.random.default_rng(list(event.id.encode()))
        wrong = generator.permutation([each for each in affair.values if each != event.value])[: OPTIONS - 1]
        options = generator.permutation([event.value, *wrong]).tolist()
        if nota:
            options = [*options[1:], "None of the above"]
        answer = options.index(event.value) if event.value in options else OPTIONS - 1
        name, text = event.id + NONE_OF_THE_ABOVE * nota, affair.question.format(town=event.town)
        return Question(name, event.date + timedelta(7), text, tuple(options), answer, event.report())


def _states(events: Sequence[Event], town: str) -> list[str]:
    own = sorted((each for each in events if each.town == town), key=lambda event: event.theme)
    return [AFFAIRS[each.theme].state.format(town=town, value=each.value) for each in own]
