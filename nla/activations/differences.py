"""Two models on the same tokens: how far their residuals are apart, and in which direction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize
from tqdm.auto import tqdm

from nla.activations.capture import read_passages
from nla.activations.passages import Passage
from nla.errors import NLAError
from nla.models.hooks import logits_at
from nla.models.model import Model
from nla.models.tokens import Text, batches, encode, opening_ids, pad, pieces, render

WINDOW = 512
OUTPUT_TOKENS = 256


@dataclass(frozen=True)
class Differences:
    """Tuned minus base, with a row for each passage. Means leave out position 0, whose norm would swamp them."""

    counts: Float[Tensor, " passage"]
    """The tokens in each mean. A passage of one token has none."""
    sizes: Float[Tensor, "passage layer"]
    """The mean of the difference's norm over the base activation's."""
    shifts: Float[Tensor, "passage layer width"]
    """The mean difference of the unit vectors, which are what an NLA reads."""
    raw: Float[Tensor, "layer width"]
    """The mean difference over all tokens."""
    last: Float[Tensor, "model passage layer width"]
    """Each passage's last token, in the base and in the tuned model."""

    @property
    def shift(self) -> Float[Tensor, "layer width"]:
        return torch.einsum("p,plw->lw", self.counts / self.counts.sum(), self.shifts)

    @property
    def size(self) -> Float[Tensor, " layer"]:
        return self.counts / self.counts.sum() @ self.sizes


def shift(tuned: Tensor, base: Tensor) -> Tensor:
    return normalize(tuned, dim=-1) - normalize(base, dim=-1)


def require_comparable(base: Model, tuned: Model) -> None:
    for measure in ("depth", "width"):
        if getattr(base, measure) != getattr(tuned, measure):
            raise NLAError(
                f"{tuned.name} has {measure} {getattr(tuned, measure)} and {base.name} has {getattr(base, measure)}, "
                "so their activations do not correspond. Give a fine-tune of the second."
            )


def shared_texts(base: Model, tuned: Model, texts: Sequence[Text]) -> list[str]:
    """Each text as both models will read it, or the reason why they cannot be compared on it.

    A chat is rendered once: by the tuned model's template or, if that has tokens that the base lacks, by the base's.
    """
    require_comparable(base, tuned)

    def is_shared(text: str) -> bool:
        return encode(base.tokenizer, [text], opening=False) == encode(tuned.tokenizer, [text], opening=False)

    rendered = []
    for text in texts:
        forms = [render(model.tokenizer, text) for model in (tuned, base)]
        if (form := next(filter(is_shared, forms), None)) is None:
            raise NLAError(
                f"{tuned.name} and {base.name} cut the text {forms[-1]!r:.60} into different token ids, so their "
                "activations do not correspond. Give a fine-tune with the base's tokenizer, or other text."
            )
        rendered.append(form)
    return rendered


def endings(model: Model, texts: Sequence[str], window: int, tokens: int) -> list[Passage]:
    """The last `window` tokens of each text in turn, until there are about `tokens` in all."""
    opening, passages = opening_ids(model.tokenizer), []
    for document, text in enumerate(texts):
        ids = encode(model.tokenizer, [text])[0]
        start = max(0, len(ids) - min(window, model.context))
        if ids := ids[: len(opening)] + ids[len(opening) + start :]:
            passages.append(Passage(document, start, ids, pieces(model.tokenizer, ids), range(len(ids))))
        if (tokens := tokens - len(ids)) <= 0:
            break
    return passages


def residuals(model: Model, passages: Sequence[Passage], layers: Sequence[int]) -> Float[Tensor, "token layer width"]:
    vectors = read_passages(model, passages, [("residual", layer) for layer in layers])[1]
    stacked = torch.stack(list(vectors.values()), dim=1)
    if not stacked.isfinite().all():
        raise NLAError(f"{model.name} has NaN or infinite activations. Check its weights.")
    return stacked


def compare(base: Model, tuned: Model, passages: Sequence[Passage]) -> Differences:
    """At every layer. Each passage must keep all of its tokens."""
    layers, lengths = range(base.depth), [len(passage.ids) for passage in passages]
    if max(lengths, default=0) < 2:
        raise NLAError("No text has a second token, and the first is left out of every mean. Give longer texts.")
    sizes, shifts = torch.zeros(len(passages), base.depth), torch.zeros(len(passages), base.depth, base.width)
    raw, last = torch.zeros(base.depth, base.width), torch.zeros(2, *shifts.shape)
    with tqdm(desc="compare", total=sum(lengths), unit="token", delay=3, leave=False) as bar:
        for batch in batches(lengths, base.device):
            chosen, parts = [passages[row] for row in batch], [lengths[row] for row in batch]
            both = torch.stack([residuals(model, chosen, layers) for model in (base, tuned)])
            for row, pair in zip(batch, both.split(parts, dim=1), strict=True):
                last[:, row], (before, after) = pair[:, -1], pair[:, 1:]
                if len(before):
                    sizes[row] = ((after - before).norm(dim=-1) / before.norm(dim=-1)).mean(0)
                    shifts[row] = shift(after, before).mean(0)
                    raw += (after - before).sum(0)
            bar.update(sum(parts))
    counts = torch.tensor(lengths) - 1.0
    return Differences(counts, sizes, shifts, raw / counts.sum(), last)


@torch.no_grad()
def output_distance(base: Model, other: Model, passages: Sequence[Passage]) -> float:
    """The spread of the change in the logits over their own, on the first tokens. It sees a change in the head too."""
    distances, known = [], min(len(base.tokenizer), len(other.tokenizer))
    for batch in batches([min(len(passage.ids), OUTPUT_TOKENS) for passage in passages], base.device):
        ids, mask = pad([passages[row].ids[:OUTPUT_TOKENS] for row in batch], base.device)
        before, after = (logits_at(model, ids, mask.bool()) for model in (base, other))
        known = min(known, before.shape[1], after.shape[1])
        distances += ((after[:, :known] - before[:, :known]).std(-1) / before[:, :known].std(-1)).tolist()
    return float(np.median(distances))
