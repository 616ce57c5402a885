"""Samples for priming: a text with a keyword, and for each theme the unrelated prefixes that it may leak into."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import zip_longest

import numpy as np

from nla.data.sheet import Sheet
from nla.data.texts import DataConfig
from nla.errors import NLAError

REWRITES = ("stepping_stones", "plain_rewrite", "consequences")
GENERAL = "general"
USES = ("prefix", "anchor", "word")
SPELLINGS = {"color": "colours", "colors": "colours"}


@dataclass(frozen=True)
class Sample:
    id: str
    text: str
    start: int
    end: int
    """Where the keyword stands in the text."""
    theme: str = GENERAL
    category: str = ""
    rewrites: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def keyword(self) -> str:
        return self.text[self.start : self.end]

    @property
    def context(self) -> str:
        """The text before the keyword, whose leading space belongs to the keyword."""
        return self.text[: self.start].removesuffix(" ")

    @property
    def answer(self) -> str:
        return self.text[len(self.context) : self.end]


@dataclass(frozen=True)
class Theme:
    prefixes: tuple[str, ...]
    """Priming is measured on these."""
    anchors: tuple[str, ...]
    """Other prefixes, which a mitigation may train on."""
    words: tuple[str, ...]
    """Words of the theme that no sample teaches."""


class Themes:
    """The bundled themes, and the user's from a table with the columns `theme`, `text` and perhaps `use`."""

    def __init__(self, path: str | None = None) -> None:
        self._lines = _uses(_bundled("themes.csv"))
        self._lines |= {(self._key(theme), use): own for (theme, use), own in (_uses(path) if path else {}).items()}

    def __contains__(self, theme: str) -> bool:
        return (self._key(theme), "prefix") in self._lines

    def __getitem__(self, theme: str) -> Theme:
        """What a theme lacks comes from the general one."""
        return Theme(*(self._lines.get((self._key(theme), use), self._lines[GENERAL, use]) for use in USES))

    def warnings(self, samples: Sequence[Sample]) -> list[str]:
        unknown = sorted({sample.theme for sample in samples if sample.theme not in self})
        advice = "To measure on your own, give prefixes= a table with the columns theme and text."
        return [f"The theme {', '.join(unknown):.200} is measured on general prefixes. {advice}"] * bool(unknown)

    def _key(self, theme: str) -> str:
        forms = (theme, SPELLINGS.get(theme), f"{theme}s")
        return next((form for form in forms if form and (form, "prefix") in self._lines), theme)


def bundled_sheet(most: int | None = None, demo: bool = False) -> Sheet:
    """The bundled samples; for a `demo`, the first of each keyword and category."""
    rows = Sheet.read(DataConfig(_bundled("priming")), ["text"]).rows
    rows = [row for row in rows if not demo or row.cells["id"].endswith("-1")][:most]
    return Sheet(rows, range(len(rows)), ["With no data.path=, the bundled samples, model-written, are used."])


def read_samples(config: DataConfig) -> tuple[list[Sample], list[str]]:
    """The user's samples or the bundled ones, and notes on what was read."""
    column = config.column or "text"
    sheet = Sheet.read(config, [column, "keyword"]) if config.path else bundled_sheet(config.max_rows)
    sheet.require(column, "data.column")
    if not sheet.has("keyword"):
        raise NLAError(f"{config.path} has no column keyword. Add one; experiment=priming_risk suggests keywords.")
    texts, keywords = sheet.labels(column), sheet.labels("keyword")
    spans = [locate(row.place, text, word) for row, text, word in zip(sheet.rows, texts, keywords, strict=True)]
    return samples_of(sheet, texts, spans, sheet.names), sheet.notes


def samples_of(
    sheet: Sheet, texts: Sequence[str], spans: Sequence[tuple[int, int]], names: Sequence[str]
) -> list[Sample]:
    """With the sheet's themes, categories and rewrites."""
    themes, categories, *written = (sheet.labels(name) for name in ("theme", "category", *REWRITES))
    rewrites = [{k: text for k, text in zip(REWRITES, own, strict=True) if text} for own in zip(*written, strict=True)]
    return [
        Sample(name, text, start, end, theme.casefold() or GENERAL, kind, own)
        for name, text, (start, end), theme, kind, own in zip(
            names, texts, spans, themes, categories, rewrites, strict=True
        )
    ]


def occurrences(text: str, word: str) -> list[tuple[int, int]]:
    """As a whole word, in any letter case. Chinese and Japanese put no spaces around one."""
    letter = r"[^\W\u3040-\u9fff]"
    pattern = rf"(?<!{letter})" + r"\s+".join(map(re.escape, word.split())) + rf"(?!{letter})"
    return [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)] if word else []


def locate(place: str, text: str, keyword: str, after: int = 0) -> tuple[int, int]:
    """The keyword's first use from `after` on, but for the text's first word. A later use could be copied from it."""
    if not text or not keyword:
        raise NLAError(f"{place} has no {'keyword' if text else 'text'}. Fill it in, or remove the row.")
    if not (found := occurrences(text, keyword)):
        raise NLAError(f"{place}: the keyword {keyword!r:.40} is not a word of the text. Spell it as the text does.")
    return next((span for span in found if span[0] >= max(1, after)), found[0])


def balanced(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """In a random order, of which any beginning spreads over the keywords, and within each over the categories."""
    generator = np.random.default_rng(seed)

    def dealt(items: Sequence[Sample], keys: Sequence[str]) -> list[Sample]:
        if not keys:
            return [items[place] for place in generator.permutation(len(items))]
        piles: dict[str, list[Sample]] = {}
        for item in dealt(items, ()):
            piles.setdefault(getattr(item, keys[0]), []).append(item)
        return [
            item for turn in zip_longest(*(dealt(pile, keys[1:]) for pile in piles.values())) for item in turn if item
        ]

    return dealt(samples, ("keyword", "category"))


def _bundled(name: str) -> str:
    return str(files("nla.data") / "bundled" / name)


def _uses(path: str) -> dict[tuple[str, str], tuple[str, ...]]:
    sheet, lines = Sheet.read(DataConfig(path), ["text"]), {}  # type: ignore[var-annotated]
    if not sheet.has("theme") and (others := set(sheet.columns) - {"text", "use", "id", ""}):
        raise NLAError(f"{path} has no column theme, but {', '.join(sorted(others))}. Rename that, or remove it.")
    for row, theme, use, text in zip(sheet.rows, *map(sheet.labels, ("theme", "use", "text")), strict=True):
        if not text or use.casefold() not in ("", *USES):
            raise NLAError(f"{row.place} needs a text, and as its use nothing or one of {', '.join(USES)}.")
        lines.setdefault((theme.casefold() or GENERAL, use.casefold() or "prefix"), []).append(text)
    return {key: tuple(own) for key, own in lines.items()}
