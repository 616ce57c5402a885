"""Inputs drawn afresh from a seed, so that nothing can be tuned to them."""

import random
from pathlib import Path

import pandas as pd

from nla.data import lists
from nla.data.texts import DataConfig, Texts


class Inputs:
    """Stretches of uneven length from the texts at `path`, or from the bundled sentences."""

    def __init__(self, path: str | None, seed: int) -> None:
        texts = Texts(DataConfig(path)) if path else lists.ordinary() + lists.openings() + lists.beekeeping()
        self.words, self.seed = " ".join(map(str, texts)).split(), seed

    def texts(self, count: int, words: int) -> list[str]:
        """Of about so many words."""
        chance, found = random.Random(f"{self.seed} {count} {words}"), []
        for _ in range(count):
            size = max(1, round(words * chance.uniform(0.3, 1.7)))
            start = chance.randrange(len(self.words) - size)
            found.append(" ".join(self.words[start : start + size]))
        return found

    def table(self, folder: Path, count: int, words: int) -> Path:
        """With a date and a label for each text."""
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta([row // 10 for row in range(count)], "D")
        rows = {"text": self.texts(count, words), "date": days, "label": [row % 2 for row in range(count)]}
        pd.DataFrame(rows).to_csv(path := folder / f"texts-{count}-{words}.csv", index=False)
        return path
