"""A frozen model that answers multiple-choice questions with one virtual token in its prompt."""

from collections.abc import Sequence
from string import ascii_uppercase

import torch
from jaxtyping import Float
from torch import Tensor

from nla.data.wording import Item
from nla.errors import NLAError
from nla.models.copies import twin
from nla.models.model import Model
from nla.models.passes import Beginnings
from nla.models.scoring import first_tokens
from nla.models.tokens import batches, encode
from nla.models.vectors import VectorEmbedding

POSITIONS = {"after": ("{}Answer from one", ":"), "before": ("", "\n{}Answer:")}
"""The text on each side of the token. After the question, where a word for a kind of person would stand, the question
is read once for everyone. Before it, as in the paper, it is read again for each answer."""

Tokens = Float[Tensor, "row width"]


class Respondent:
    def __init__(self, model: Model, items: Sequence[Item], position: str) -> None:
        self.model = twin(model)
        self._embedding = VectorEmbedding(self.model.module.get_input_embeddings())
        self.model.module.set_input_embeddings(self._embedding)
        before, after = ([side.format(item.posed()) for item in items] for side in POSITIONS[position])
        starts, self._ends = encode(model.tokenizer, before), encode(model.tokenizer, after, opening=False)
        for item, start, end in zip(items, starts, self._ends, strict=True):
            if (length := len(start) + 1 + len(end)) > model.context:
                raise NLAError(f"{item.key} has {length} tokens, and {model.name} reads {model.context}. Shorten it.")
        self._starts = Beginnings(self.model, starts)
        self._counts = torch.tensor([len(item.options) for item in items], device=model.device)
        [self._letters] = first_tokens(model, ["Answer:"], [ascii_uppercase[: int(self._counts.max())]])
        if len(set(self._letters)) < len(self._letters):
            raise NLAError(f"{model.name} begins the options' letters with one token. Choose another model.name=.")

    def logits(self, tokens: Tokens, items: Sequence[int]) -> Float[Tensor, "row option"]:
        """Of each row's letters, with gradients. An option that the question lacks has the least number."""
        self._embedding.bank = tokens
        rests = [[self._embedding.first_id + row, *self._ends[item]] for row, item in enumerate(items)]
        logits = self._starts.last_logits(items, rests)[:, self._letters]
        absent = torch.arange(logits.shape[1], device=logits.device) >= self._counts[list(items), None]
        return logits.masked_fill(absent, torch.finfo(logits.dtype).min)

    @torch.no_grad()
    def probabilities(self, tokens: Tokens, items: Sequence[int]) -> Float[Tensor, "row option"]:
        """Equal pairs of a token and a question are asked once."""
        distinct, owners = tokens.unique(dim=0, return_inverse=True)
        pairs, rows = torch.stack([owners.cpu(), torch.tensor(items)], 1).unique(dim=0, return_inverse=True)
        found = torch.zeros(len(pairs), len(self._letters))
        for batch in batches([self.cost(item) for item in pairs[:, 1].tolist()], self.model.device):
            found[batch] = self.logits(distinct[pairs[batch, 0]], pairs[batch, 1].tolist()).softmax(-1).cpu()
        if found.isnan().any():
            raise NLAError(f"{self.model.name} gives NaN logits. Check its weights, or use model.dtype=float32.")
        return found[rows]

    def places(self, items: Sequence[int]) -> list[tuple[int, int]]:
        """Where the token and the last position of each row stand, in the pass that `logits` makes."""
        return [(start := self._starts.reread(item), start + len(self._ends[item])) for item in items]

    def length(self, item: int) -> int:
        return len(self._starts.rows[item]) + len(self._ends[item])

    def cost(self, item: int) -> int:
        """In tokens."""
        return self._starts.cost(item) + 1 + len(self._ends[item])


@torch.no_grad()
def word_vectors(model: Model) -> Float[Tensor, "word width"]:
    """As the model takes them in: some embeddings scale their rows."""
    return model.module.get_input_embeddings()(torch.arange(len(model.tokenizer), device=model.device)).float()
