"""Products of a few rows with a weight, on every core.

On AMD processors MKL shares out such a product by its rows, so each thread packs the whole weight, and two are hardly
quicker than one. It shares out the weight if that comes first, which turns the result round. Where turning it back
would cost more than that gains, each thread is given a slice of the weight.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Rows = Float[Tensor, "row inputs"]
Weight = Float[Tensor, "outputs inputs"]
Results = Float[Tensor, "row outputs"]

MOST_ROWS, TURNED_ROWS = 512, 32
# A part of a head's result is turned back while it is still in the cache.
OUTPUTS_AT_ONCE = 2048
MKL_ON_AMD = torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def product(
    inputs: Float[Tensor, "*row inputs"], weight: Weight, bias: Tensor | None = None
) -> Float[Tensor, "*row outputs"]:
    """As torch's `linear`. The result is contiguous, since hooks view it, save it and draw noise in its order."""
    outputs, width = weight.shape
    few = 0 < inputs.numel() <= MOST_ROWS * width and torch.get_num_threads() > 1
    if not (few and _suits(weight)) or torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
        return nn.functional.linear(inputs, weight, bias)
    tracked = torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad)
    found = (_Product.apply if tracked else _times)(inputs.reshape(-1, width).contiguous(), weight)
    return (found if bias is None else found + bias).view(*inputs.shape[:-1], outputs)


def share_out(module: nn.Module) -> None:
    """Have the linear layers of a model that we loaded use `product`. Their weights and names stay as they are."""
    for part in module.modules():
        if type(part) in (nn.Linear, Conv1D) and _suits(part.weight):  # type: ignore[arg-type]
            part.__class__ = _Linear if type(part) is nn.Linear else _Conv1D


def _times(rows: Rows, weight: Weight) -> Results:
    if len(rows) > 1 and weight.is_contiguous() and (len(rows) <= TURNED_ROWS or len(weight) > OUTPUTS_AT_ONCE):
        return _turned_back(rows, weight)
    threads = torch.get_num_threads()
    even = len(weight) - len(weight) % threads
    slices = weight[:even].view(threads, even // threads, weight.shape[1])
    parts = torch.bmm(rows.expand(threads, -1, -1), slices.mT).unbind()
    return torch.cat([*parts, rows @ weight[even:].T] if even < len(weight) else parts, dim=1)


def _turned_back(rows: Rows, weight: Weight) -> Results:
    found = rows.new_empty(len(rows), len(weight))
    for start in range(0, len(weight), OUTPUTS_AT_ONCE):
        # In two dimensions, torch turns a matrix on one thread.
        found[None, :, start : start + OUTPUTS_AT_ONCE] = torch.mm(weight[start : start + OUTPUTS_AT_ONCE], rows.T).T
    return found


class _Product(torch.autograd.Function):
    """The gradient of the rows is such a product too."""

    @staticmethod
    def forward(context: Any, rows: Rows, weight: Weight) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return _times(rows, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (gradient,), wanted = context.saved_tensors, gradients, context.needs_input_grad
        of_rows = product(gradient, weight.T) if wanted[0] else None
        if not wanted[1]:
            return of_rows, None
        # Stored as the weight is, or it would be copied.
        return of_rows, gradient.T @ rows if weight.is_contiguous() else (rows.T @ gradient).T


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


class _Conv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight.T, self.bias)


def _suits(weight: Tensor) -> bool:
    return MKL_ON_AMD and weight.is_cpu and weight.dtype == torch.float32
