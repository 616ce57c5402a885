"""The order in which rows are learned."""

from collections.abc import Sequence

import numpy as np

from nla.runs.chance import keyed


def step_rows(lengths: Sequence[int], steps: int, size: int, seed: int, pooled: int = 16) -> list[list[int]]:
    """The rows of each step. Every row comes once before any comes again.

    Rows are sorted by length within `pooled` batches, which saves most of the padding and keeps the order random.
    """
    order: list[list[int]] = []
    while len(order) < steps:
        generator = keyed(seed, "order", len(order))
        shuffled = generator.permutation(len(lengths))[: (steps - len(order)) * size]
        for pool in np.split(shuffled, range(size * pooled, len(shuffled), size * pooled)):
            by_length = sorted(pool.tolist(), key=lengths.__getitem__)
            starts = generator.permutation(range(0, len(pool), size))
            order += [by_length[start : start + size] for start in starts]
    return order
