"""Texts with a column to predict, and the groups that must not be split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nla.data.sheet import Sheet
from nla.errors import NLAError
from nla.models.tokens import Text
from nla.probes.layerwise import Target

TASKS = ("auto", "classify", "regress")
MOST_NUMBERED_CLASSES = 10
MOST_CLASSES = 200
MOST_OPTIONS = 10
FEWEST_ROWS = 20


@dataclass(frozen=True)
class Labelled:
    sheet: Sheet
    texts: list[Text]
    values: np.ndarray
    target: Target

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        text: Sequence[str],
        column: str,
        task: str,
        group: str | None,
        needed: Sequence[str],
        seed: int,
    ) -> "Labelled":
        """Rows that lack the text, the target or a `needed` column are left out, and the sheet's notes say so."""
        group = group or ("group" if sheet.has("group") and column.casefold() != "group" else None)
        sheet.require(next(filter(sheet.has, text), text[0]), "data.column")
        sheet = sheet.where([bool(each) for each in sheet.texts(*text)], "no text")
        for name, setting in [(column, "target"), *((name, "columns") for name in needed)]:
            sheet.require(name, setting)
            sheet = sheet.where(sheet.filled(name), f"no {name}")
        numeric = task == "regress" or sheet.is_numeric(column)
        values = sheet.numbers(column) if numeric else _one_spelling(sheet.labels(column))
        kinds = len(np.unique(values))
        classify = task == "classify" or not numeric or (task == "auto" and _look_like_classes(values))
        if classify and kinds > min(MOST_CLASSES, len(sheet) / 2):
            raise NLAError(f"{column} has {kinds} values in {len(sheet)} rows: too many classes. Set another target=.")
        if len(sheet) < FEWEST_ROWS:
            raise NLAError(f"{len(sheet)} rows are too few to probe. Give {FEWEST_ROWS} or more, and better hundreds.")
        texts, keys = sheet.texts(*text), []
        if group:
            sheet.require(group, "group")
            keys = [[name or row.place for name, row in zip(sheet.labels(group), sheet.rows, strict=True)]]
        try:
            return cls(sheet, texts, values, Target(values, _joined([list(map(str, texts)), *keys]), classify, seed))
        except ValueError as error:
            raise NLAError(f"{error} Check target= and group=.") from error

    def options(self, names: Sequence[str]) -> list[list[str]] | None:
        """Those that are named or else, where they are a few words, the classes."""
        if names:
            return self.sheet.options(names)
        worded = self.values.dtype.kind == "U" and len(self.target.classes) <= MOST_OPTIONS
        return [self.target.classes] * len(self.sheet) if worded else None

    def columns(self, names: Sequence[str]) -> dict[str, np.ndarray | list[str]]:
        return {n: self.sheet.numbers(n) if self.sheet.is_numeric(n) else self.sheet.labels(n) for n in names}


def _one_spelling(labels: Sequence[str]) -> np.ndarray:
    """Labels that differ in letter case alone are one class, under its commonest spelling."""
    spellings = {label.casefold(): label for label, _ in reversed(Counter(labels).most_common())}
    return np.array([spellings[label.casefold()] for label in labels])


def _look_like_classes(values: np.ndarray) -> bool:
    kinds = np.unique(values)
    return len(kinds) == 2 or (len(kinds) <= MOST_NUMBERED_CLASSES and bool((kinds == kinds.round()).all()))


def _joined(keys: Sequence[Sequence[str]]) -> np.ndarray:
    """Groups in which any two rows that share one of their keys are together."""
    rows = np.arange(len(keys[0]))
    firsts = np.concatenate([pd.Series(rows).groupby(np.array(key, dtype=object)).transform("first") for key in keys])
    links = coo_array((np.ones(len(firsts)), (np.tile(rows, len(keys)), firsts)), shape=(len(rows), len(rows)))
    return connected_components(links, directed=False)[1]
