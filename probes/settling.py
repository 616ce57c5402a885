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


def cuts(found: int | None, written: int | None, depth: int) -> dict[str, list[int]]:
    """Layers worth keeping, the boldest choice first, where a probe has `found` an answer and it is later `written`.

    A probe finds an answer long before the model uses it, and a model cannot do without the layer that writes it.
    The bold cut keeps two thirds of the layers between the two.
    """
    if found is None or written is None:
        return {}
    choices = {
        "cut": sorted({*range((min(found, written) + 2 * written) // 3 + 1), written}),
        "safe_cut": [*range(written + 1)],
    }
    distinct = choices if choices["cut"] != choices["safe_cut"] else {"cut": choices["cut"]}
    return {name: layers for name, layers in distinct.items() if len(layers) < depth}
