"""Values as a report's sentences and tables give them."""

from collections.abc import Sequence
from itertools import groupby


def span(layers: Sequence[int]) -> str:
    """Such as "0 to 15, 23"."""
    runs = [[layer for _, layer in run] for _, run in groupby(enumerate(layers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def beginning(text: str, length: int = 160) -> str:
    return (text[:length] + "…" * (len(text) > length)).replace("\n", "↵")


def ending(text: str, length: int = 90) -> str:
    """A text's last characters, on one line."""
    return ("…" * (len(text) > length) + text[-length:]).replace("\n", "↵")
