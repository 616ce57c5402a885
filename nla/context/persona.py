"""Telling a model who it is, within a budget: from a survey's row, or from a person's own texts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from string import ascii_uppercase

import numpy as np
from tqdm.auto import tqdm

from nla.context.budget import Budget
from nla.data.survey import Survey
from nla.data.wording import Item
from nla.learning.opinions.holdout import Asked
from nla.models.embedder import Embedder
from nla.models.model import Model
from nla.models.scoring import choose
from nla.runs.chance import keyed
from nla.runs.folder import Run

ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Told:
    """What a prompt says of a person."""

    demographics: bool = False
    ideology: bool = False
    opinions: int = 0
    similar: bool = True
    """The opinions are those nearest to the question, or else any."""
    own: bool = True
    """Or else all of it is another person's, which is the control."""


def distributions(model: Model, items: Sequence[Item], leads: Sequence[str], reverse: bool = False) -> list[np.ndarray]:
    """Each item's option probabilities after its lead, in the options' own order however they were listed."""
    prompts = [f"{lead}{item.posed(reverse)}Answer:" for item, lead in zip(items, leads, strict=True)]
    found = choose(model, prompts, [ascii_uppercase[: len(item.options)] for item in items])
    return [each[::-1] if reverse else each for each in found]


def room(model: Model, items: Sequence[Item], tokens: int) -> Budget:
    """For the whole prompt."""
    budget = Budget(model.tokenizer, min(tokens, model.context - 1))
    for item in items:
        budget.require(f"{item.posed()}Answer:")
    return budget


class Prompter:
    def __init__(self, model: Model, survey: Survey, budget: Budget, embedder: str, seed: int) -> None:
        self.model, self.survey, self.budget, self._embedder, self._seed = model, survey, budget, embedder, seed

    def answers(self, run: Run, name: str, asked: Asked, told: Told) -> tuple[np.ndarray, np.ndarray]:
        """The option that the model chooses for each row, and its prompt's tokens."""
        leads, items = self.leads(asked, told), [self.survey.items[item] for item in asked.items]

        def choices(rows: slice) -> np.ndarray:
            return np.array([each.argmax() for each in distributions(self.model, items[rows], leads[rows])])

        starts = tqdm(range(0, len(asked), ROWS_AT_ONCE), desc=name.replace("_", " "), delay=3, leave=False)
        parts = [run.array(f"{name}-{n}", partial(choices, slice(n, n + ROWS_AT_ONCE))) for n in starts]
        sizes = [self.budget.count(f"{lead}{item.posed()}Answer:") for lead, item in zip(leads, items, strict=True)]
        return np.concatenate(parts), np.array(sizes)

    def leads(self, asked: Asked, told: Told) -> list[str]:
        """What stands before each question. Nobody's answer on the question's own grid is used if that is hidden."""
        people, answers = asked.people if told.own else asked.people[asked.others()], self.survey.answers
        seen = np.where(asked.seen != answers[asked.people], -1, answers[people])
        # Someone else is told of in as many opinions.
        tellings = [replace(told, opinions=min(told.opinions, count)) for count in (asked.seen >= 0).sum(1)]
        return [self._lead(*row) for row in zip(people, asked.items, seen, tellings, strict=True)]

    def _lead(self, person: int, item: int, seen: np.ndarray, told: Told) -> str:
        survey, answered = self.survey, np.flatnonzero(seen >= 0)
        traits = [
            f"{name}: {value}"
            for name, value in survey.traits.iloc[person].items()
            if value and (told.ideology if name in survey.ideology else told.demographics)
        ]
        nearness = (
            self._similarity[item]
            if told.similar and told.opinions
            else keyed(self._seed, int(person)).random(len(seen))
        )
        chosen = answered[np.argsort(-nearness[answered], kind="stable")][: told.opinions]

        def rendered(count: int) -> str:
            """Traits have the first claim on the budget. Opinions keep the survey's order, so that prompts share it."""
            about = f"About you: {'; '.join(traits[:count])}.\n" if traits[:count] else ""
            given = sorted(chosen[: max(0, count - len(traits))])
            said = "".join(f"{survey.items[n].text} You answered: {survey.items[n].options[seen[n]]}\n" for n in given)
            return f"{about}{said}\n" if count else ""

        question = f"{survey.items[item].posed()}Answer:"
        return rendered(self.budget.most(lambda count: rendered(count) + question, len(traits) + len(chosen)))

    @cached_property
    def _similarity(self) -> np.ndarray:
        vectors = Embedder(self._embedder, self.model.device)([item.text for item in self.survey.items])
        return (vectors @ vectors.T).numpy()
