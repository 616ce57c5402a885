"""Randomness that a resumed run can draw again."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from nla.runs import ranks


def keyed(*key: int | str) -> np.random.Generator:
    """A generator that depends on its key alone, so that a resumed run draws what an unbroken one would."""
    return np.random.default_rng([part if isinstance(part, int) else int.from_bytes(part.encode()) for part in key])


def drawn(*key: int | str) -> np.random.Generator:
    """As `keyed`, and another on each rank."""
    return keyed(*key, *[ranks.rank()] * (ranks.rank() > 0))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """torch draws from `seed` meanwhile, and afterwards goes on where the caller left it."""
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield
