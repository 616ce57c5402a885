"""Which of a survey's answers are learned from, and which are asked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nla.data.survey import Survey
from nla.data.wording import MISSING, Item
from nla.errors import NLAError
from nla.runs.chance import keyed

UNITS = ("grids", "answers")
NEW_SHARE = 0.2


@dataclass(frozen=True)
class Asked:
    """A row for each answer that is to be predicted."""

    people: np.ndarray
    items: np.ndarray
    truth: np.ndarray
    seen: np.ndarray
    """[row, item]: the person's answers that may be used."""

    def __len__(self) -> int:
        return len(self.people)

    def others(self) -> np.ndarray:
        """For each row, a row of the next person. A person's rows stand together."""
        starts = np.flatnonzero(np.diff(self.people, prepend=-1))
        return np.roll(starts, -1)[np.searchsorted(starts, np.arange(len(self)), "right") - 1]


class Holdout:
    """A fifth of the people are new: nothing is fitted to them. Everyone has one unit of questions hidden.

    The unit is a whole grid by default, because a grid's items give each other away.
    """

    def __init__(self, survey: Survey, unit: str, seed: int) -> None:
        self.survey, self._seed, people = survey, seed, len(survey.answers)
        names = [item.grid if unit == "grids" else item.key for item in survey.items]
        self.units = np.unique(names, return_inverse=True)[1]
        # One unit is tested, one is practised on, and a person is known by the others.
        if self.units.max() < 2:
            raise NLAError(
                f"The questions form only the grids {', '.join(dict.fromkeys(names)):.80}, too few to hide one. "
                "Give the wording a column grid with three or more, or set held_out=answers."
            )
        generator = keyed(seed, "holdout")
        self.new = generator.permutation(people) < NEW_SHARE * people
        self._hidden = self.units == generator.integers(self.units.max() + 1, size=(people, 1))
        self.training = np.where(self._hidden | self.new[:, None], MISSING, survey.answers)

    def known(self, count: int) -> Asked:
        """Hidden answers of people whose other answers are all known."""
        people, items = self._tested(~self.new, count)
        return Asked(people, items, self.survey.answers[people, items], self.training[people])

    def strangers(self, count: int, given: int) -> Asked:
        """Hidden answers of new people, of whom so many other answers are `given`."""
        people, items = self._tested(self.new, count)
        rest = np.where(self._hidden, MISSING, self.survey.answers)
        ranks = (keyed(self._seed, "given").random(rest.shape) + (rest < 0)).argsort(1).argsort(1)
        return Asked(people, items, self.survey.answers[people, items], np.where(ranks < given, rest, MISSING)[people])

    def practice(self, count: int) -> Asked:
        """Training answers, each asked as a test's is: with its own unit out of sight."""
        pairs = keyed(self._seed, "practice").permutation(np.argwhere(self.training >= 0))[:count]
        people, items = pairs.T
        seen = np.where(self.units == self.units[items, None], MISSING, self.training[people])
        return Asked(people, items, self.training[people, items], seen)

    def _tested(self, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        order = keyed(self._seed, "tested").permutation(np.flatnonzero(among))
        rows, items = np.nonzero((self._hidden & (self.survey.answers >= 0))[order])
        if not len(rows):
            raise NLAError("Too few questions are answered to hold any out. Give a survey with more answers.")
        # The controls need a second person.
        count = max(count, int(np.argmax(rows != rows[0])) + 1)
        return order[rows[:count]], items[:count]


def codes(item: Item) -> np.ndarray:
    """[option, column]: whether an ordered answer reaches each step of its scale, and which any other answer is.

    One number from 0 to 1 would hide who answers in extremes, which predicts much.
    """
    if not item.scale:
        return np.eye(len(item.options))
    return (np.array(item.scale)[:, None] >= np.unique(item.scale)[1:]).astype(float)


def spread(items: Sequence[Item], answers: np.ndarray) -> np.ndarray:
    """The table that is factorised, with NaN for no answer."""
    tables = (np.pad(codes(item), ((0, 1), (0, 0)), constant_values=np.nan) for item in items)
    return np.hstack([table[column] for table, column in zip(tables, answers.T, strict=True)])
