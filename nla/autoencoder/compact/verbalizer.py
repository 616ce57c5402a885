"""A small autoregressive network from a vector to the slots of a description.

A copy of the target spends most of a decoding on words that never change, and learns from ten examples a second on a
CPU. This learns from over a thousand. It reads the quote backwards, from the token that is surest to the least sure.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, layer_norm, pad

from nla.autoencoder.examples import Examples
from nla.autoencoder.geometry import Geometry, Layers, Vectors, by_layer
from nla.autoencoder.lexicon import Lexicon, Slots
from nla.models.products import product
from nla.models.sampling import draw
from nla.probes.linear import Ridge

Ids = Int[Tensor, "row slot"]

DROPOUT = 0.1
SHORTLIST = 16
NEGATIVES = 512
SHORTCUT_ROWS = 100_000
EARLIER_SHORTCUTS = 2
SHORTCUT_SCALE = 40.0
PRIOR_SCALE = 0.3
# Beside its code, a token has its log frequency and a flag for the blank.
EXTRAS = 2


class Step(nn.Module):
    """Takes in the token before, and gives the query that this slot's token is chosen by."""

    def __init__(self, hidden: int, code: int, follows: bool) -> None:
        super().__init__()
        self.previous = nn.Linear(code, hidden) if follows else None
        self.up, self.down = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
        self.query = nn.Linear(hidden, code + EXTRAS)
        self.dropout = nn.Dropout(DROPOUT)
        with torch.no_grad():
            self.query.weight.zero_()
            self.query.bias.zero_()[code] = PRIOR_SCALE

    def forward(self, state: Tensor, previous: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.previous is not None and previous is not None:
            state = state + self.previous(previous * previous.shape[-1] ** 0.5)
        state = state + self.down(self.dropout(gelu(self.up(_norm(state)))))
        return state, self.query(_norm(state))


class Verbalizer(nn.Module):
    shortcuts: Tensor
    frequencies: Tensor

    def __init__(self, geometry: Geometry, lexicon: Lexicon, hidden: int) -> None:
        super().__init__()
        self.geometry, self.lexicon, self.slots = geometry, lexicon, lexicon.slots
        depth, width = geometry.mean.shape
        self.dropout = nn.Dropout(DROPOUT)
        self.entry = nn.Linear(width, hidden)
        self.layer_gain, self.layer_shift = (nn.Parameter(torch.zeros(depth, hidden)) for _ in range(2))
        self.trunk = nn.Sequential(
            nn.LayerNorm(hidden), nn.Linear(hidden, 2 * hidden), nn.GELU(), self.dropout, nn.Linear(2 * hidden, hidden)
        )
        self.topic = nn.Linear(hidden, len(lexicon.topics))
        self.steps = nn.ModuleList(
            Step(hidden, lexicon.width, self._follows(slot)) for slot in range(1, len(self.slots))
        )
        # For each layer, linear maps onto the codes of a few slots. They are fitted to every stored vector, where the
        # network sees a small share, and they can name tokens that training never met.
        self.short = [
            *range(Slots.CURRENT, self.slots.quote.stop)[: 1 + EARLIER_SHORTCUTS],
            self.slots.expectation.start,
        ]
        self.register_buffer("shortcuts", torch.zeros(depth, width + 1, len(self.short) * lexicon.width))
        self.shortcut_gain = nn.Parameter(torch.ones(depth, len(self.short), 1))
        # For each slot, two numbers that all layers share: the weight of its shortcut, and its taste for common tokens.
        self.dials = nn.Parameter(torch.zeros(len(self.slots), 2))
        self.hints = nn.Linear(len(self.short) * lexicon.width, hidden)
        self.register_buffer("frequencies", torch.zeros(lexicon.blank + 1))
        self._tables: dict[int, Tensor] = {}

    def fit(self, examples: Examples) -> None:
        counts = examples.labels[:, Slots.CURRENT].bincount(minlength=len(self.frequencies)).to(self.frequencies)
        # Every label in training has been seen, so a prior that told one sighting from none would rule new tokens out.
        logs = counts.clamp(min=2).log()
        self.frequencies.copy_((logs - logs.mean()) * PRIOR_SCALE)
        for place, layer in enumerate(self.geometry.layers):
            current, others = Ridge(), Ridge()
            for batch in examples.chunks(layer, SHORTCUT_ROWS):
                white, labels = self.geometry.whiten(batch.vectors, batch.layers), examples.labels[batch.rows]
                codes = [self.lexicon.codes(slot)[labels[:, slot]] for slot in self.short]
                # Common tokens are easy to name, so the fit is spent on the rare ones.
                current.update(white, codes[0], weights=counts[labels[:, Slots.CURRENT]].rsqrt())
                others.update(white, torch.cat(codes[1:], dim=1))
            fits = [ridge.solve(penalty=self.lexicon.width / ridge.rows) for ridge in (current, others)]
            self.shortcuts[place] = torch.cat([fit.stacked() for fit in fits], dim=1).bfloat16()

    def table(self, slot: int) -> Float[Tensor, "choice feature"]:
        """A slot's logits are its query times this."""
        if slot == Slots.TOPIC:
            return torch.eye(len(self.lexicon.topics), device=self.frequencies.device)
        codes = self.lexicon.codes(slot)
        if id(codes) not in self._tables:
            is_blank = torch.arange(len(codes), device=codes.device) == self.lexicon.blank
            self._tables[id(codes)] = torch.cat([codes, self.frequencies[:, None], is_blank[:, None]], dim=1)
        return self._tables[id(codes)]

    def walk(self, vectors: Vectors, layers: Layers, choose: Callable[[int, Tensor], Tensor]) -> None:
        """Go through the slots in order. `choose` gets each slot's queries and returns its tokens."""
        places, white = self.geometry.places(layers), self.geometry.whiten(vectors, layers)
        guesses = by_layer(pad(white, (0, 1), value=1.0), self.shortcuts, places).unflatten(1, (len(self.short), -1))
        state = self.entry(self.dropout(white)) * (1 + self.layer_gain[places]) + self.layer_shift[places]
        state = state + self.hints(self.dropout(_norm(guesses).flatten(1)))
        state = state + self.trunk(state)
        guesses = pad(guesses * SHORTCUT_SCALE * self.shortcut_gain[places], (0, EXTRAS))
        tokens, at_current = choose(Slots.TOPIC, self.topic(_norm(state))), state
        for slot, step in enumerate(self.steps, 1):
            state = at_current if slot == self.slots.expectation.start else state
            state, query = step(state, self.lexicon.codes(slot)[tokens] if self._follows(slot) else None)
            at_current = state if slot == Slots.CURRENT else at_current
            if slot in self.short:
                query = query + guesses[:, self.short.index(slot)] * self.dials[slot, 0].exp()
            tokens = choose(slot, query + pad(self.dials[slot, 1:], (self.lexicon.width, EXTRAS - 1)))

    def queries(self, vectors: Vectors, layers: Layers, ids: Ids) -> list[Tensor]:
        """Each slot's queries, given the tokens in `ids` before it."""
        found: list[Tensor] = []

        def follow(slot: int, query: Tensor) -> Tensor:
            found.append(query)
            return ids[:, slot]

        self.walk(vectors, layers, follow)
        return found

    def loss(self, vectors: Vectors, layers: Layers, labels: Ids, topics: Float[Tensor, "row topic"]) -> Tensor:
        """Summed cross-entropy. The batch's tokens and a weighted sample of the rest stand in for the vocabulary."""
        queries = self.queries(vectors, layers, labels)
        total = cross_entropy(queries[Slots.TOPIC], topics)
        for part in (self.slots.quote, self.slots.expectation):
            table = self.table(part.start)
            present, targets = labels[:, part].unique(return_inverse=True)
            others = torch.randint(len(table), (NEGATIVES,), device=labels.device)
            others = others[~torch.isin(others, present)]
            weights = pad(table.new_full([len(others)], len(table) / NEGATIVES).log(), (len(present), 0))
            logits = torch.addmm(
                weights, torch.stack(queries[part], 1).flatten(0, 1), table[torch.cat([present, others])].T
            )
            total = total + cross_entropy(logits, targets.flatten(), reduction="sum") / len(labels)
        return total

    def shortlist(self, slot: int, query: Tensor, ids: Ids, size: int) -> tuple[Tensor, Tensor]:
        """The logits and ids of the `size` likeliest choices for a slot, given the slots before it in `ids`."""
        logits = product(query, self.table(slot))
        if slot == Slots.CURRENT or slot >= self.slots.expectation.start:
            logits[:, self.lexicon.blank] = -torch.inf
        if slot >= self.slots.expectation.start:
            logits.scatter_(1, ids[:, self.slots.expectation.start : slot], -torch.inf)
        return tuple(logits.topk(min(size, logits.shape[1])))  # type: ignore[return-value]

    @torch.no_grad()
    def write(self, vectors: Vectors, layers: Layers, samples: int, temperature: float) -> tuple[Ids, list[Tensor]]:
        """`samples` rows of ids for each vector, and for each slot the shortlists that they were drawn from."""
        owners = torch.arange(len(vectors), device=vectors.device).repeat_interleave(samples)
        ids, shortlists = owners.new_zeros(len(owners), len(self.slots)), []
        histories = owners

        def choose(slot: int, query: Tensor) -> Tensor:
            nonlocal histories
            # Samples that agree so far share one product with the vocabulary, which is most of the cost.
            keys = histories * (self.lexicon.blank + 1) + ids[:, slot - 1] if self._follows(slot) else owners
            distinct, histories = keys.unique(return_inverse=True)
            firsts = torch.full_like(distinct, len(owners)).scatter_reduce(
                0, histories, torch.arange(len(owners)).to(owners), "amin"
            )
            logits, choices = self.shortlist(slot, query[firsts], ids[firsts], SHORTLIST if temperature else 1)
            shortlists.append(choices[histories])
            ids[:, slot] = shortlists[-1].gather(1, draw(logits[histories], temperature)[:, None])[:, 0]
            return ids[:, slot]

        self.walk(vectors[owners], layers[owners], choose)
        return ids, shortlists

    def _follows(self, slot: int) -> bool:
        """Whether a slot depends on the one before it. The topic, the quote and the expectation each start afresh."""
        return slot not in (Slots.TOPIC, Slots.CURRENT, self.slots.expectation.start)


def _norm(state: Tensor) -> Tensor:
    return layer_norm(state, state.shape[-1:])
