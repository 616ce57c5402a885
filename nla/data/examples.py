"""What a model is fine-tuned on: texts, chats, and prompts with their answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nla.data.rows import Row, column_key
from nla.data.texts import DEFAULT_COLUMNS, DataConfig, Records, text_of
from nla.errors import NLAError
from nla.models.tokens import Text

PROMPTS = ("prompt", "question", "instruction")
ANSWERS = ("completion", "answer", "response", "output")


class Pair(NamedTuple):
    prompt: str
    answer: str


Example = Text | Pair


@dataclass
class ExamplesConfig(DataConfig):
    prompt: str | None = None
    answer: str | None = None
    """The columns of prompts and answers. By default prompt, question or instruction; and completion, answer,
    response or output."""


class TuningExamples(Records[Example]):
    """A row with a prompt and an answer is a pair, unless `data.column` is set. Any other is a text or a chat."""

    def __init__(self, config: ExamplesConfig) -> None:
        super().__init__(config)
        self._prompts = (column_key(config.prompt),) if config.prompt else (*PROMPTS, *["text"] * bool(config.answer))
        self._answers = (column_key(config.answer),) if config.answer else ANSWERS
        self._pairs_only = bool(config.prompt or config.answer)
        if not config.column:
            self.columns = (*(() if self._pairs_only else DEFAULT_COLUMNS), *self._prompts, *self._answers)

    def parse(self, row: Row) -> Example:
        if self.config.column:
            return text_of(row, self.columns)
        return example_of(row, self._prompts, self._answers, self._pairs_only)


def example_of(
    row: Row, prompts: tuple[str, ...] = PROMPTS, answers: tuple[str, ...] = ANSWERS, pairs_only: bool = False
) -> Example:
    asked, answered = ([name for name in names if name in row.cells] for names in (prompts, answers))
    if not row.cells or (not (asked and answered) and not pairs_only and set(DEFAULT_COLUMNS) & set(row.cells)):
        return text_of(row, DEFAULT_COLUMNS)
    if not (asked and answered):
        raise NLAError(
            f"{row.place} has neither text nor a {prompts[0]} with its {answers[0]}, only {', '.join(row.cells)}. "
            "Set data.column=, or data.prompt= and data.answer=."
        )
    prompt, answer = text_of(row, (asked[0],)), text_of(row, (answered[0],))
    if not prompt and not answer:
        return text_of(row, DEFAULT_COLUMNS) if not pairs_only and set(DEFAULT_COLUMNS) & set(row.cells) else ""
    if not answer:
        raise NLAError(f"{row.place} has a prompt and no {answered[0]}. Fill it in, or remove the row.")
    if not isinstance(prompt, str) or not isinstance(answer, str):
        turns = [
            [{"role": r, "content": t}] if isinstance(t, str) else t
            for r, t in (("user", prompt), ("assistant", answer))
        ]
        return [*turns[0], *turns[1]]
    # The Alpaca layout keeps what an instruction applies to in a column of its own.
    if asked[0] == "instruction" and "input" in row.cells and (given := text_of(row, ("input",))):
        prompt = f"{prompt}\n{given}"
    # A completion goes on from its prompt, even inside a word. An answer is a word of its own.
    apart = answered[0] != "completion" and prompt and not (prompt[-1].isspace() or answer[0].isspace())
    return Pair(prompt, " " * bool(apart) + answer)


def as_example(number: int, given: Any) -> Example:
    """An example as Python users hold it: a string, a chat, a (prompt, answer) pair, or a dataset's row."""
    if isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(part, str) for part in given):
        given = {"prompt": given[0], "completion": given[1]}
    if not isinstance(given, Mapping | str | list | tuple):
        raise NLAError(f"Example {number} is {given!r:.40}. Give a string, a chat or a (prompt, answer) pair.")
    cells = given if isinstance(given, Mapping) else {"text": list(given) if isinstance(given, tuple) else given}
    return example_of(Row(f"Example {number}", {column_key(name): value for name, value in cells.items()}))
