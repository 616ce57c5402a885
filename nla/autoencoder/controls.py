"""Reconstructors that never saw the verbalizer: the quote controls, and the independent judge."""

from collections.abc import Sequence

import torch

from nla.autoencoder.compact.reconstructor import Reconstructor
from nla.autoencoder.description import Description
from nla.autoencoder.examples import Batch, Examples, Rows
from nla.autoencoder.geometry import Geometry, Vectors
from nla.autoencoder.lexicon import Lexicon

WORD_ROWS = 25_000


class Control:
    """A reconstructor fitted to true text alone: the last `quoted` tokens or, with None, whole true descriptions.

    Each control has a fit of its own. Passed through a reconstructor made for other text, it would be easy to beat.
    """

    def __init__(
        self,
        geometry: Geometry,
        lexicon: Lexicon,
        examples: Examples,
        layers: Sequence[int],
        quoted: int | None,
        pairs: int,
    ) -> None:
        self.lexicon, self.quoted = lexicon, quoted
        self.reconstructor = Reconstructor(geometry, lexicon, quote_only=quoted is not None).to(examples.device)
        self.reconstructor.fit_words(examples, layers, WORD_ROWS)
        for store in examples.stores:
            if shared := [layer for layer in store.layers if layer in layers]:
                rows = examples.spread(shared[0], pairs)
                batch = examples.batch(rows.repeat(len(shared)), torch.tensor(shared).repeat_interleave(len(rows)))
                self.reconstructor.learn(self.texts(examples, rows) * len(shared), batch.vectors, batch.layers)

    def texts(self, examples: Examples, rows: Rows) -> list[str]:
        if self.quoted is None:
            return [str(description) for description in self.lexicon.describe(examples.labels[rows])]
        quotes = self.lexicon.spell([examples.around(row)[0][-self.quoted :] for row in rows.tolist()])
        return [str(Description(quote=quote)) for quote in quotes]

    def predict(self, examples: Examples, batch: Batch, texts: Sequence[str] | None = None) -> Vectors:
        """Reconstruct `texts`, or else the control's own true text for each row."""
        return self.reconstructor(self.texts(examples, batch.rows) if texts is None else texts, batch.layers).cpu()
