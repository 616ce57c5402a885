"""Where a score over layers reaches its level and stays there."""

from collections.abc import Mapping

from nla.probes.bootstrap import Estimate

SHARE = 0.95


def settled(curve: Mapping[int, Estimate], chance: float, level: float) -> int | None:
    """The first layer from which on the score has made nearly all of the way from `chance` to `level`.

    None if it never does, or if it is not then clearly above chance.
    """
    first = None
    for layer in sorted(curve, reverse=True):
        if curve[layer].value < chance + SHARE * (level - chance) or curve[layer].low <= chance:
            break
        first = layer
    return first
