"""A prompt of the passages that fit a budget, with the reason why each is in or out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nla.context.budget import Budget
from nla.context.search import Found
from nla.data.notes import Note

Frame = Callable[[str], str]
"""Makes the whole prompt from the passages' text."""

# Each passage is tokenised only while so many times the budget has not been looked at.
LOOKED_AT = 3


@dataclass(frozen=True)
class Prompt:
    text: str
    passages: list[dict[str, Any]]
    """Each has its `source`, `passage` number, `score`, `text`, whether it is `included`, and the `reason`."""

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(each["source"] for each in self.passages if each["included"]))


def asking(tokenizer: Any, question: str) -> Frame:
    """As a turn of a chat, where the model has a template."""

    def frame(context: str) -> str:
        if not tokenizer.chat_template:
            return f"{context}Question: {question}\nAnswer:"
        turn = {"role": "user", "content": f"{context}Question: {question}"}
        return tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True)

    return frame


def assemble(notes: Sequence[Note], found: Sequence[Found], budget: Budget, frame: Frame) -> Prompt:
    """Every chosen note's best passage has its turn before any's second best. One that does not fit is passed over."""
    chosen = [each for each in found if each.chosen]
    turns = sorted(
        (turn, rank, int(passage))
        for rank, each in enumerate(chosen)
        for turn, passage in enumerate(np.argsort(-each.scores, kind="stable"))
    )
    texts = [notes[chosen[rank].note].passages[passage] for _, rank, passage in turns]
    # No token is longer than a few dozen characters, and few are longer than five.
    reach = int(np.searchsorted(np.cumsum(list(map(len, texts))), 5 * LOOKED_AT * budget.tokens)) + len(chosen)
    headings = [_heading(notes[each.note]) for each in chosen]
    room, unpaid, kept = budget.tokens - budget.count(frame("")), budget.sizes([f"{each}\n\n" for each in headings]), []
    for (_, rank, passage), size in zip(turns, budget.sizes([f"{text}\n" for text in texts[:reach]]), strict=False):
        if size + unpaid[rank] <= room:
            room, unpaid[rank] = room - size - unpaid[rank], 0
            kept.append((rank, passage))

    def rendered(count: int) -> str:
        """The best note stands last, next to the question, where a small model attends most."""
        parts: dict[int, list[str]] = {}
        for rank, passage in sorted(kept[:count]):
            parts.setdefault(rank, [headings[rank]]).append(notes[chosen[rank].note].passages[passage])
        return frame("".join("\n".join(own) + "\n\n" for own in reversed(parts.values())))

    count = budget.most(rendered, len(kept))
    inside, rows = {(chosen[rank].note, passage) for rank, passage in kept[:count]}, []
    for each in found:
        for passage in range(len(each.scores)) if each.chosen else [int(each.scores.argmax())]:
            included, note = (each.note, passage) in inside, notes[each.note]
            rows.append(
                {"source": note.name, "passage": passage, "score": float(each.scores[passage]), "included": included}
                | {"reason": each.reason + ", but no room in the budget" * (each.chosen and not included)}
                | {"text": note.passages[passage]}
            )
    return Prompt(rendered(count), rows)


def _heading(note: Note) -> str:
    return f"[{', '.join(str(part) for part in (note.date, note.title) if part) or note.name}]"
