"""Dated questions under each arm of RealTimeQA, in parts that a resumed run does not repeat."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from nla.context.answering import WRITTEN_TOKENS, pick, posed, write
from nla.context.budget import Budget
from nla.context.evidence import context_of
from nla.data.quiz import Question
from nla.errors import NLAError
from nla.models.model import Model
from nla.probes.answers import exact_match, word_f1
from nla.runs.folder import Run

ARMS = ("closed", "retrieval", "shuffled", "oracle")
"""No context; the question's own hits; the context of another question, which is the control; its evidence."""
QUESTIONS_AT_ONCE = 16
# For a chat template, and for tokens that split where a context joins its question.
SLACK = 64


def chosen(questions: Sequence[Question], most: int | None, seed: int) -> list[Question]:
    """So many at random, those with hits first, each with its none-of-the-above form."""
    drawn = sorted(np.random.default_rng(seed).permutation(len(questions)), key=lambda n: questions[n].hits is None)
    origins = set(list(dict.fromkeys(questions[number].origin for number in drawn))[:most])
    return [each for each in questions if each.origin in origins]


class Exam:
    def __init__(
        self, model: Model, questions: Sequence[Question], budget: Budget, context: str, style: str, contrast: float
    ) -> None:
        self.model, self.questions, self._context, self._style = model, questions, context, style
        self._contrast = contrast
        sizes = budget.sizes([posed(each, "", "listed") + max(each.options, key=len) for each in questions])
        if (room := model.context - max(sizes) - WRITTEN_TOKENS - SLACK) < 1:
            longest = questions[sizes.index(max(sizes))].id
            raise NLAError(
                f"Question {longest} has {max(sizes)} tokens; {model.name} reads {model.context}. Shorten it."
            )
        self._budget = replace(budget, tokens=min(budget.tokens, room))

    def sit(self, run: Run, writing: bool, oracle: bool, seed: int) -> pd.DataFrame:
        """A row for each question and arm. `row` is the question's place, since published ids repeat."""
        tables = []
        for arm, contexts in self._contexts(oracle, seed).items():
            rows = list(contexts)
            for start in tqdm(range(0, len(rows), QUESTIONS_AT_ONCE), desc=arm, delay=3, leave=False):
                part = {row: contexts[row] for row in rows[start : start + QUESTIONS_AT_ONCE]}
                found = run.arrays(f"{arm}-{start}", partial(self._answer, arm, part, writing))
                tables.append(pd.DataFrame({"row": list(part), "arm": arm, **found, "context": list(part.values())}))
        table = pd.concat(tables, ignore_index=True)
        asked = [self.questions[row] for row in table["row"]]
        truths = [each.options[each.answer] for each in asked]
        for name, measure in (("exact_match", exact_match), ("f1", word_f1)):
            table[name] = pd.Series(map(measure, table["written"], truths), dtype=float).where(table["wrote"])
        return table.drop(columns="wrote").assign(
            id=[each.id for each in asked],
            nota=[each.is_nota for each in asked],
            question=[each.text for each in asked],
            answer=truths,
            chosen=[each.options[number] for each, number in zip(asked, table["chosen"], strict=True)],
            tokens=self._budget.sizes(table["context"].tolist()),
        )

    def _contexts(self, oracle: bool, seed: int) -> dict[str, dict[int, str]]:
        numbered = list(enumerate(self.questions))
        own = {n: context_of(q, self._context, self._budget) for n, q in numbered if q.hits is not None}
        order = np.random.default_rng(seed).permutation([n for n in own if not self.questions[n].is_nota]).tolist()
        others = dict(zip(order, order[1:] + order[:1], strict=True)) if len(order) > 1 else {}
        return {
            "closed": dict.fromkeys(range(len(numbered)), ""),
            "retrieval": own,
            "shuffled": {row: own[others[row]] for row in sorted(others)},
            "oracle": {n: self._budget.cut(q.evidence, "\n\n") for n, q in numbered if oracle and q.evidence},
        }

    def _answer(self, arm: str, contexts: dict[int, str], writing: bool) -> dict[str, np.ndarray]:
        questions = [self.questions[row] for row in contexts]
        choices = pick(self.model, questions, list(contexts.values()), self._style, self._contrast)
        # The options must not choose the passages for an answer that is written without them.
        open_ = {
            row: context_of(each, self._context, self._budget, with_options=False) if arm == "retrieval" else text
            for each, (row, text) in zip(questions, contexts.items(), strict=True)
            if writing and arm != "shuffled" and not each.is_nota
        }
        said = dict(
            zip(open_, write(self.model, [self.questions[n] for n in open_], list(open_.values())), strict=True)
        )
        return {
            "chosen": np.array([each.probabilities.argmax() for each in choices]),
            "confidence": np.array([each.confidence for each in choices]),
            "right": np.array([each.right for each in choices]),
            "written": np.array([said.get(row, "") for row in contexts]),
            "wrote": np.array([row in said for row in contexts]),
        }
