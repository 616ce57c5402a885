"""The same question in other words, so that a model that knows it by heart no longer recognises it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase

from nla.data.dates import without_dates
from nla.data.forecasts import Forecast

Write = Callable[[Sequence[str]], list[str]]

# The manner and the first words. Given a whole example, a small writer copies it or the preview.
STYLES = {
    "podcast": ("as the host of a podcast would say it", "Hey folks, coming up we have"),
    "sport": ("as if it were a basketball game", "Tonight on the basketball court, it's"),
}
OPENING_WORDS = 3
FEWEST_NEW_WORDS = 3
REWRITES = ("mask", *STYLES)
QUOTATION = re.compile(r'\s*(?:"[^"]*\s[^"]*"|“[^”]*\s[^”]*”)')
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
WORD = re.compile(r"[^\W\d_]+")
VERDICT = re.compile(
    r"\b(?:w[io]n|wins|winn(?:ers?|ing)|lost|los(?:es?|ers?|ing|s)|beat\w*|defeat\w*|victor\w*|triumph\w*|prevail\w*"
    r"|champions?|favou?rites?|underdogs?|upset|edged|crushed|outplayed)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Rewritten:
    forecast: Forecast
    fault: str
    """Why the rewrite may not be used; empty if it may."""


def rewrite(forecasts: Sequence[Forecast], style: str, write: Write | None = None) -> list[Rewritten]:
    """The writer is never shown an outcome, but it may remember one, so what it writes is checked."""
    if style == "mask":
        return [Rewritten(each, "") for each in masked(forecasts)]
    assert write is not None
    sources = [QUOTATION.sub("", each.text).strip() if style == "podcast" else each.text for each in forecasts]
    prompts = []
    for source in sources:
        # A small writer keeps what its first words already hold, so they run into the preview's own.
        opening = f"{STYLES[style][1]} {' '.join(source.split()[:OPENING_WORDS])}"
        request = f"Retell that match preview {STYLES[style][0]}. Keep every name and number. Predict nothing."
        prompts.append(f'{source}\n\n{request} Begin with "{opening}".')
    cleaned = [" ".join(text.replace('"', "").split()) for text in write(prompts)]
    return [
        Rewritten(replace(each, text=text), fault(source, text, each.options))
        for each, source, text in zip(forecasts, sources, cleaned, strict=True)
    ]


def fault(source: str, text: str, options: Sequence[str]) -> str:
    """The first check that a rewrite fails. It cannot see a fact that has moved from one side to the other."""
    if any(_names(source, option) and not _names(text, option) for option in options):
        return "drops an option"
    given, kept = (set(NUMBER.findall(without_dates(each))) for each in (source, text))
    if given - kept:
        return "drops a number"
    if kept - given:
        return "adds a number"
    if Counter(map(str.casefold, VERDICT.findall(text))) - Counter(map(str.casefold, VERDICT.findall(source))):
        return "adds an outcome"
    if any(not _names(text, word) for word in _proper(without_dates(source), opening=False)):
        return "drops a name"
    new = set(WORD.findall(text.casefold())) - set(WORD.findall(source.casefold()))
    return "copies the preview" if len(new) < FEWEST_NEW_WORDS else ""


def masked(forecasts: Sequence[Forecast]) -> list[Forecast]:
    """Dates and names are hidden, and the options become sides, lettered in the order in which the text names them.

    A name is a capitalised word. One that opens a sentence is a name unless the table has it in lower case too.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    common = ENGLISH_STOP_WORDS | {word for each in forecasts for word in WORD.findall(each.text) if word.islower()}
    return [_mask(each, common) for each in forecasts]


def _mask(forecast: Forecast, common: frozenset[str]) -> Forecast:
    text = without_dates(forecast.text)
    named = "|".join(map(re.escape, sorted(forecast.options, key=len, reverse=True)))
    parts = re.split(rf"(?<!\w)({named})(?!\w)", text)
    order = list(dict.fromkeys(parts[1::2]))
    # Options such as yes and no are not names.
    is_named = len(order) == len(forecast.options) <= len(ascii_uppercase)
    sides = {option: f"Side {letter}" for option, letter in zip(order, ascii_uppercase, strict=False) if is_named}
    hidden = set(_proper(text, opening=False)) | {word for word in _proper(text) if word.casefold() not in common}
    parts[::2] = [WORD.sub(lambda found: "X" if found[0] in hidden else found[0], part) for part in parts[::2]]
    parts[1::2] = [sides.get(part, part) for part in parts[1::2]]
    options = tuple(sides.get(option, option) for option in forecast.options)
    return replace(forecast, text=re.sub(r"\bX(?: X\b)+", "X", "".join(parts)), options=options)


def _proper(text: str, opening: bool = True) -> list[str]:
    """Capitalised words; those that open a sentence only with `opening`."""
    found = (each for each in WORD.finditer(text) if each[0][0].isupper() and len(each[0]) > 1)
    return [each[0] for each in found if opening or text[: each.start()].rstrip(' "“')[-1:] not in ("", *".!?:\n")]


def _names(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![^\W\d_]){re.escape(name)}(?![^\W\d_])", text, re.IGNORECASE))
