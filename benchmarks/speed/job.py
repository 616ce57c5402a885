"""A piece of work that several libraries can do."""

from collections.abc import Callable
from dataclasses import dataclass

from nla.autoencoder.reader import main_layer
from nla.models.model import Model

from .measure import Work

Contender = Callable[[], Work]
"""Sets itself up, and returns the work that is timed."""


@dataclass(frozen=True)
class Job:
    size: str
    contenders: dict[str, Contender]
    """Ours is named nla. What each one's work returns must agree with ours, unless that is None."""
    operations: float | None = None
    """The least arithmetic in the model's matrices that does the job, with no padding."""


def chosen_layer(model: Model) -> int:
    return main_layer(range(model.depth), model.depth)


def operations(model: Model, tokens: int, predicted: int = 0, last: int | None = None) -> int:
    """To read `tokens` as far as block `last`, and to apply the head at `predicted` of them."""
    blocks = model.blocks[: None if last is None else last + 1]
    weights = sum(weight.numel() for weight in blocks.parameters() if weight.ndim == 2)
    return 2 * (tokens * weights + predicted * model.module.get_output_embeddings().weight.numel())
