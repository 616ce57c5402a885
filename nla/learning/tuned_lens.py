"""The tuned lens (Belrose et al., arXiv 2303.08112): an affine map for each layer, before the logit lens.

The paper trains each from the identity. Here each starts as the ridge regression onto the last layer, so that a
few steps on the same loss, the KL divergence from the model's own prediction, are enough on a CPU.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import kl_div

from nla.learning.schedule import Budget, Schedule, trainable
from nla.models.lenses import unembed
from nla.models.model import Model
from nla.probes.linear import PENALTIES, Ridge
from nla.runs.chance import keyed
from nla.runs.folder import passing_run

TOKENS_PER_STEP = 24
WEIGHT_RATE, BIAS_RATE = 1e-4, 2e-3


class TunedLens(nn.Module):
    scales: Tensor

    def __init__(self, model: Model, residuals: Float[Tensor, "layer token width"]) -> None:
        """The closed form. `residuals` are in order of depth and text, and end with the model's last layer."""
        super().__init__()
        self.model = model
        self.register_buffer("scales", residuals.norm(dim=-1).median(1).values)
        scaled, split, fits = residuals / self.scales[:, None, None], residuals.shape[1] * 4 // 5, []
        for inputs in scaled:
            targets = scaled[-1] - inputs
            ridge = Ridge().update(inputs[:split], targets[:split])
            errors = [(ridge.solve(each)(inputs[split:]) - targets[split:]).norm() for each in PENALTIES]
            fits.append(ridge.update(inputs[split:], targets[split:]).solve(PENALTIES[errors.index(min(errors))]))
        self.weight = nn.Parameter(torch.stack([fit.weight for fit in fits]))
        self.bias = nn.Parameter(torch.stack([fit.bias for fit in fits]))

    def forward(self, residuals: Float[Tensor, "layer row width"], places: slice = slice(None)) -> Tensor:
        """Logits, for the layers at `places` among those that it was fitted to."""
        scaled = residuals.to(self.weight) / self.scales[places, None, None]
        moved = scaled + scaled @ self.weight[places] + self.bias[places, None]
        return unembed(self.model, moved * self.scales[-1])


def fit_lens(model: Model, residuals: Float[Tensor, "layer token width"], steps: int, seed: int) -> TunedLens:
    from nla.learning.trainer import adam, minimise

    lens = TunedLens(model, residuals).to(model.device)

    def loss_at(step: int) -> Tensor:
        drawn = residuals[:, keyed(seed, "lens", step).integers(residuals.shape[1], size=TOKENS_PER_STEP)]
        with torch.no_grad():
            final = unembed(model, drawn[-1]).log_softmax(-1)
        guesses = lens(drawn[:-1], slice(-1)).log_softmax(-1)
        return kl_div(guesses, final.expand_as(guesses), reduction="sum", log_target=True) / guesses[..., 0].numel()

    if steps and len(residuals) > 1:
        optimizer = adam([{"params": [lens.weight]}, {"params": [lens.bias], "lr": BIAS_RATE}], WEIGHT_RATE)
        with passing_run() as run:
            minimise(
                model, lens, loss_at, Schedule(run, "tuned_lens", Budget(steps), seed, trainable(lens), [optimizer], {})
            )
    return lens.requires_grad_(False)
