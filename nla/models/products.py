"""Products of a few rows with a weight, on every core.

On AMD processors MKL shares out such a product badly, and two threads are hardly quicker than one. As a batch with a
slice of the weight for each thread, it takes from a tenth to a half less time.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

MOST_ROWS = 700
# More would be fresh memory, twice over.
MOST_RESULTS = 2**23
NARROWEST_SLICE = 64
MKL_ON_AMD = torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def product(
    inputs: Float[Tensor, "*row inputs"], weight: Float[Tensor, "outputs inputs"], bias: Tensor | None = None
) -> Float[Tensor, "*row outputs"]:
    """As torch's `linear`."""
    threads, (outputs, width) = torch.get_num_threads(), weight.shape
    each = outputs // threads
    few = threads > 1 and each >= NARROWEST_SLICE and inputs.numel() // width <= min(MOST_ROWS, MOST_RESULTS // outputs)
    # A weight's own gradient would have to be put together again.
    if not (few and _suits(weight)) or (weight.requires_grad and torch.is_grad_enabled()):
        return nn.functional.linear(inputs, weight, bias)
    rows, even = inputs.reshape(-1, width), each * threads
    parts = torch.bmm(rows.expand(threads, -1, -1), weight[:even].unflatten(0, (threads, each)).mT).unbind()
    whole = torch.cat([*parts, rows @ weight[even:].T] if even < outputs else parts, dim=1)
    return (whole if bias is None else whole.add_(bias)).view(*inputs.shape[:-1], outputs)


def share_out(module: nn.Module) -> None:
    """Have the linear layers of a model that we loaded use `product`. Their weights and names stay as they are."""
    for part in module.modules():
        if type(part) in (nn.Linear, Conv1D) and _suits(part.weight):  # type: ignore[arg-type]
            part.__class__ = _Linear if type(part) is nn.Linear else _Conv1D


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight.T, self.bias)


def _suits(weight: Tensor) -> bool:
    return MKL_ON_AMD and weight.is_cpu and weight.dtype == torch.float32
