"""What the training vectors of each layer look like: the yardstick for scores, and for what is unfamiliar."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import normalize

Vectors = Float[Tensor, "row width"]
Layers = Int[Tensor, " row"]

FAMILIAR_SHARE = 0.995
NORM_MARGIN = 1.5


def whitening(rows: Vectors, rank: int | None = None) -> Float[Tensor, "width rank"]:
    """A map that gives `rows`, once centred, equal variance in every direction.

    At full rank it keeps their basis, so that whitened vectors of neighbouring layers stay alike.
    """
    values, axes = torch.linalg.eigh(torch.cov(rows.T.cpu()).double())
    # The floor rises where there are too few rows to tell a small variance from none.
    floor = 0.01 * values.median().clamp(min=0) + values.mean() * (rows.shape[1] / len(rows)) ** 2 + 1e-12
    scaled = axes * (values.clamp(min=0) + floor).rsqrt()
    return (scaled @ axes.T if rank is None else scaled[:, -rank:]).to(rows)


class Geometry(nn.Module):
    mean: Tensor
    whiteners: Tensor
    spread: Tensor
    limits: Tensor

    def __init__(self, layers: Sequence[int], width: int) -> None:
        super().__init__()
        self.layers = list(layers)
        self.register_buffer("mean", torch.zeros(len(layers), width))
        self.register_buffer("whiteners", torch.zeros(len(layers), width, width))
        # FVE's denominator; zero until fitted.
        self.register_buffer("spread", torch.zeros(len(layers)))
        # The greatest familiar distance; the least, median and greatest familiar norm.
        self.register_buffer("limits", torch.zeros(len(layers), 4))

    def fit(self, layer: int, vectors: Vectors) -> None:
        """Fit a layer to vectors in text order."""
        place, units = self.layers.index(layer), normalize(vectors, dim=-1)
        self.mean[place] = units.mean(0)
        self.spread[place] = (units - self.mean[place]).square().sum(-1).mean()
        # Vectors that shaped the whitener look nearer than new ones do, so the last fifth sets the limit.
        split = len(units) * 4 // 5
        self.whiteners[place] = whitening(units[:split])
        distances = ((units[split:] - self.mean[place]) @ self.whiteners[place]).norm(dim=-1)
        norms = vectors.norm(dim=-1).quantile(vectors.new_tensor([1 - FAMILIAR_SHARE, 0.5, FAMILIAR_SHARE]))
        margins = vectors.new_tensor([1 / NORM_MARGIN, 1, NORM_MARGIN])
        self.limits[place] = torch.cat([distances.quantile(FAMILIAR_SHARE)[None], norms * margins])

    @property
    def norms(self) -> Float[Tensor, " layer"]:
        """Each layer's median norm."""
        return self.limits[:, 2]

    def places(self, layers: Layers) -> Layers:
        """Where each layer stands among those trained on."""
        return torch.searchsorted(layers.new_tensor(self.layers), layers)

    def whiten(self, vectors: Vectors, layers: Layers) -> Vectors:
        places = self.places(layers)
        return by_layer(normalize(vectors, dim=-1) - self.mean[places], self.whiteners, places)

    def unfamiliar(self, vectors: Vectors, layers: Layers) -> Bool[Tensor, " row"]:
        farthest, least, _, greatest = self.limits[self.places(layers)].T
        norms = vectors.norm(dim=-1)
        return (self.whiten(vectors, layers).norm(dim=-1) > farthest) | (norms < least) | (norms > greatest)

    def explained(self, predictions: Vectors, vectors: Vectors, layers: Layers) -> Float[Tensor, " row"]:
        """Each prediction's FVE, over the training set's denominator."""
        errors = (normalize(predictions, dim=-1) - normalize(vectors, dim=-1)).square().sum(-1)
        return 1 - errors / self.spread[self.places(layers)]


def by_layer(
    rows: Float[Tensor, "row a"], matrices: Float[Tensor, "layer a b"], places: Layers
) -> Float[Tensor, "row b"]:
    """Each row times its own layer's matrix."""
    product = rows.new_empty(len(rows), matrices.shape[-1])
    for place, chosen in grouped(places):
        product[chosen] = (rows[chosen] @ matrices[place]).to(product)
    return product


def grouped(values: Int[Tensor, " row"]) -> Iterator[tuple[int, Bool[Tensor, " row"]]]:
    return ((value, values == value) for value in values.unique().tolist())
