"""From a string to a vector, by regression on two readings of the string.

The frozen target reads the quote as far as the layer. A linear map for each layer reads the topic, the current token
and the expected words. Their mixture, and a correction that all layers share, are solved exactly from running sums,
so learning takes no gradient through the target and has no learning rate.
"""

from collections.abc import Sequence
from statistics import median_low

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from nla.autoencoder.description import Description
from nla.autoencoder.examples import CHUNK, Examples
from nla.autoencoder.geometry import Geometry, Layers, Vectors, by_layer
from nla.autoencoder.lexicon import Lexicon, Slots
from nla.errors import NLAError
from nla.models import tokens
from nla.models.hooks import read
from nla.probes.linear import Ridge
from nla.runs.ranks import summed

# It takes position 0, where activations are unlike any other, and says that the quote is from the middle of a text.
LEAD = "..."
WORD_ROWS = 100_000
WORD_PENALTY = 10.0
CORRECTION_PENALTY = 3.0
PRIOR_GATES, PRIOR_WEIGHT = 0.5, 0.1


class Reconstructor(nn.Module):
    """With `quote_only`, it ignores topics and expectations; the controls are fitted that way."""

    words: Tensor

    def __init__(self, geometry: Geometry, lexicon: Lexicon, quote_only: bool = False) -> None:
        super().__init__()
        self.geometry, self.lexicon, self.quote_only = geometry, lexicon, quote_only
        depth, width = geometry.mean.shape
        features = lexicon.width if quote_only else 2 * lexicon.width + len(lexicon.topics)
        self.register_buffer("words", torch.zeros(depth, features + 1, width))
        # Parameters, so that checkpoints hold them, though no optimizer moves them. For each layer: the weight seen,
        # and the sums and inner products of the quote's reading, the words' reading and the target.
        self.seen, self.sums, self.products = _zeros(depth), _zeros(depth, 3, width), _zeros(depth, 3, 3)
        self.gram, self.cross = _zeros(2 * width, 2 * width), _zeros(2 * width, width)
        self.correction = _zeros(2 * width, width)
        tokenizer = lexicon.model.tokenizer
        self._lead = tokens.encode(tokenizer, [LEAD])[0]

    def fit_words(self, examples: Examples, among: Sequence[int], most: int = WORD_ROWS) -> None:
        """Fit the words' reading to true descriptions. The layers of one store share their inputs, and one solve."""
        for store in examples.stores:
            if not (layers := [layer for layer in store.layers if layer in among]):
                continue
            places, ridge = [self.geometry.layers.index(layer) for layer in layers], Ridge()
            for rows in examples.spread(layers[0], most).split(CHUNK):
                units = torch.stack([normalize(examples.batch(rows, layer).vectors, dim=-1) for layer in layers], 1)
                ridge.update(
                    self._features(examples.labels[rows].to(units.device)),
                    (units - self.geometry.mean[places]).flatten(1),
                )
            fitted = ridge.solve(WORD_PENALTY * self.lexicon.width / ridge.rows)
            whole = fitted.stacked().unflatten(1, (len(layers), -1))
            self.words[places] = whole.transpose(0, 1).bfloat16().to(self.words)

    @torch.no_grad()
    def forward(self, texts: Sequence[str], layers: Layers) -> Vectors:
        return self._combine(*self._read(texts, layers), self.geometry.places(layers))

    @torch.no_grad()
    def learn(self, texts: Sequence[str], vectors: Vectors, layers: Layers, weight: float = 1.0) -> Vectors:
        """Add every rank's pairs to the regression, and return what was predicted for them before."""
        places = self.geometry.places(layers)
        states, words = self._read(texts, layers)
        before = self._combine(states, words, places)
        targets = normalize(vectors, dim=-1) - self.geometry.mean[places]
        parts = torch.stack([states, words, targets], dim=1)
        owners = one_hot(places, len(self.seen)).T * weight
        self.seen.add_(summed(owners.sum(1)))
        self.sums.add_(summed(torch.einsum("lr,rpw->lpw", owners, parts)))
        self.products.add_(summed(torch.einsum("lr,rpq->lpq", owners, parts @ parts.mT)))
        inputs, mixture = self._mix(states, words, places)
        self.gram.add_(summed(inputs.T @ inputs), alpha=weight)
        self.cross.add_(summed(inputs.T @ (targets - mixture)), alpha=weight)
        penalty = CORRECTION_PENALTY * torch.eye(len(self.gram), device=self.gram.device)
        self.correction.copy_(torch.cholesky_solve(self.cross, torch.linalg.cholesky(self.gram + penalty)))
        return before

    def _combine(self, states: Vectors, words: Vectors, places: Layers) -> Vectors:
        inputs, mixture = self._mix(states, words, places)
        return self.geometry.mean[places] + mixture + inputs @ self.correction

    def _mix(self, states: Vectors, words: Vectors, places: Layers) -> tuple[Float[Tensor, "row both"], Vectors]:
        """The two readings side by side, and their best mixture for each row's layer."""
        means = self.sums / self.seen.clamp(min=1e-6)[:, None, None]
        centred = self.products - self.sums @ means.mT
        prior = PRIOR_WEIGHT * self.geometry.spread[:, None, None] + 1e-9
        gates = torch.linalg.solve(
            centred[:, :2, :2] + prior * torch.eye(2).to(prior), centred[:, :2, 2:] + prior * PRIOR_GATES
        )
        # A text with no quote has no state, and none is made up for it.
        states = (states - means[places, 0]) * states.any(-1, keepdim=True)
        return torch.cat([states, words], dim=1), gates[places, 0] * states + gates[places, 1] * words

    def _read(self, texts: Sequence[str], layers: Layers) -> tuple[Vectors, Vectors]:
        lexicon, slots = self.lexicon, self.lexicon.slots
        descriptions = [Description.parse(text) for text in texts]
        topics = [lexicon.topic_of(description.topic) for description in descriptions]
        # Text outside the frame that names no topic is read as a quote.
        quotes = [
            text if topic is None and not description.quote and not description.expected else description.quote
            for text, topic, description in zip(texts, topics, descriptions, strict=True)
        ]
        rows = tokens.encode(lexicon.model.tokenizer, quotes, opening=False)
        ids = []
        for description, topic, row in zip(descriptions, topics, rows, strict=True):
            expected = [*map(lexicon.token_of, description.expected), *[lexicon.blank] * slots.expected]
            current = min([*row[-1:], lexicon.blank])
            ids.append(
                [
                    len(lexicon.topics) if topic is None else topic,
                    *[current] * slots.quoted,
                    *expected[: slots.expected],
                ]
            )
        features = self._features(torch.tensor(ids, device=layers.device))
        words = by_layer(pad(features, (0, 1), value=1.0), self.words, self.geometry.places(layers))
        return self._states(rows, layers.tolist()), words

    def _features(self, ids: Tensor) -> Float[Tensor, "row feature"]:
        lexicon, expectation = self.lexicon, self.lexicon.slots.expectation
        current = lexicon.codes(Slots.CURRENT)[ids[:, Slots.CURRENT]]
        if self.quote_only:
            return current
        ranks = torch.arange(1, lexicon.slots.expected + 1, device=ids.device)
        expected = (lexicon.codes(expectation.start)[ids[:, expectation]] * (2 * ranks[:, None]).rsqrt()).sum(1)
        topic = one_hot(ids[:, Slots.TOPIC], len(lexicon.topics) + 1)[:, :-1]
        return torch.cat([current, expected, topic], dim=1)

    def _states(self, quotes: Sequence[list[int]], layers: Sequence[int]) -> Vectors:
        """The target's unit activation at the end of each quote. A quote is read once, as deep as anyone needs."""
        model = self.lexicon.model
        readers: dict[tuple[int, ...], list[int]] = {}
        for row, quote in enumerate(quotes):
            if len(self._lead) + len(quote) > model.context:
                raise NLAError(f"Text {row} has {len(quote)} tokens, more than {model.name} reads. Shorten it.")
            if quote:
                readers.setdefault((*self._lead, *quote), []).append(row)
        states = self.words.new_zeros(len(quotes), model.width)
        distinct = sorted(readers, key=lambda quote: -max(layers[row] for row in readers[quote]))
        # Quotes up to the usual length count as equal, which keeps them in order of depth.
        usual = median_low([len(quote) for quote in distinct] or [0])
        for batch in tokens.batches([max(len(quote), usual) for quote in distinct], model.device):
            ids, mask = tokens.pad([distinct[number] for number in batch], model.device)
            wanted = torch.tensor(
                [(place, row, layers[row]) for place, n in enumerate(batch) for row in readers[distinct[n]]]
            )
            seen = read(model, ids, [("residual", layer) for layer in wanted[:, 2].unique().tolist()])
            ends = mask.sum(1) - 1
            for (_, layer), output in seen.items():
                places, rows, _ = wanted[wanted[:, 2] == layer].T
                states[rows] = normalize(output[places, ends[places]].float(), dim=-1)
        return states


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))
