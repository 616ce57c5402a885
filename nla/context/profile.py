"""A persona in free text, such as a CV and past interviews. Each question gets the passages that bear on it most."""

from collections.abc import Sequence
from pathlib import PurePath

from nla.context.budget import Budget
from nla.context.index import Entry, Sources
from nla.context.prompt import Frame, Prompt, assemble
from nla.context.search import Library
from nla.data.wording import Item
from nla.errors import NLAError
from nla.models.model import Model

ROLE = "You are the person whom these papers describe. Answer as that person, briefly and in the first person."


class Profile:
    def __init__(self, model: Model, sources: Sources, budget: Budget) -> None:
        self.model, self.budget = model, budget
        self._library = Library([Entry(digest, read(), None) for digest, read in sources.values()])
        # A note with no text has its title for a passage.
        if all(
            note.passages == [note.title] and note.title == PurePath(note.name).stem for note in self._library.notes
        ):
            raise NLAError("The persona's files hold no text. Check persona.path=.")

    def interview(self, question: str) -> tuple[Prompt, str]:
        """The prompt for an open question, and the same with no papers in it, which is the control."""
        tokenizer = self.model.tokenizer

        def frame(papers: str) -> str:
            if not tokenizer.chat_template:
                return f"{papers}An interview with the same person.\nInterviewer: {question}\nAnswer: I"
            turn = {"role": "user", "content": f"{papers}{ROLE}\n\n{question}"}
            return tokenizer.apply_chat_template([turn], tokenize=False, add_generation_prompt=True)

        return self._prompt(question, frame), frame("")

    def spoken(self, written: str) -> str:
        """A base model was given its first word, and would go on with the interview."""
        return written.strip() if self.model.tokenizer.chat_template else f"I{written}".partition("\n")[0].strip()

    def leads(self, items: Sequence[Item]) -> list[str]:
        """What stands before each of a survey's questions."""

        def lead(item: Item) -> str:
            question = f"{item.posed()}Answer:"
            whole = self._prompt(item.text, lambda papers: f"{papers}{ROLE}\n\n{question}")
            return whole.text.removesuffix(question)

        return list(map(lead, items))

    def _prompt(self, query: str, frame: Frame) -> Prompt:
        """Passages that match nothing come too, while there is room."""
        found = self._library.select(self._library.scores(query, "bm25") + 1, len(self._library.notes), 0)
        return assemble(self._library.notes, found, self.budget, frame)
