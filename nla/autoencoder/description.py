"""The sentence that a decoding is, and how any string is read back into its parts.

    Cricket. Reading "India won by 35". Expects "runs", "wickets" or "run".

Quotes are JSON strings. A word is shown without the space before it, and a piece of a word begins with an ellipsis.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

ELLIPSIS = "…"
FRAME = ("Reading", "Expects", "or")
# The last quote may be left open, as in text that is still being written.
QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)(?:"|\\?\Z)|“([^”]*)”', re.DOTALL)
CUES = re.compile(r"(?P<expects>expect|predict|next|follow)|(?P<reads>read|says|quot)", re.IGNORECASE)
AFTER_TOPIC = re.compile(r"\b(Reading|Expects)\b.*", re.DOTALL)


@dataclass(frozen=True)
class Description:
    topic: str = ""
    quote: str = ""
    """The text up to and including the token that is read, with its own whitespace."""
    expected: tuple[str, ...] = ()
    """Likely next tokens, likeliest first, with their own whitespace."""

    def __str__(self) -> str:
        words = [_show(token, self.quote) for token in self.expected]
        choices = " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
        parts = [self.topic, self.quote and f"Reading {_show(self.quote)}", choices and f"Expects {choices}"]
        return " ".join(f"{part}." for part in parts if part)

    def open_ended(self) -> str:
        """The quote last, verbatim and unclosed, so that a model that reads this ends where the text did."""
        quote = self.quote.removeprefix(" ") if self.quote[1:2].isalnum() else self.quote
        return f'{Description(self.topic, "", self.expected)} Reading "{quote}'.lstrip()

    @classmethod
    def parse(cls, text: str) -> "Description":
        """The parts of a decoding, even edited or reworded. With no quotes, a text is a topic and no more."""
        quotes: list[str] = []
        expected: list[str] = []
        expecting, end = False, 0
        matches = list(QUOTED.finditer(text))
        for match in matches:
            for cue in CUES.finditer(text, end, match.start()):
                expecting = cue.lastgroup == "expects"
            (expected if expecting else quotes).append(match[2] if match[1] is None else _unescape(match[1]))
            end = match.end()
        quote = _restore(max(quotes, key=len, default=""))
        topic = AFTER_TOPIC.sub("", text[: matches[0].start()] if matches else text).strip(" .\n")
        return cls(topic, quote, tuple(_restore(word, quote) for word in expected))


def words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text))


def _starts_word(before: str) -> bool:
    """Whether a word after `before` has a space in front, as it does anywhere but at the start of a line."""
    return not before[-1:].isspace()


def _show(text: str, before: str = "") -> str:
    if _starts_word(before):
        if text[:1].isalnum() or text.startswith(ELLIPSIS):
            text = ELLIPSIS + text
        elif text[:1] == " " and text[1:2].isalnum():
            text = text[1:]
    return json.dumps(text, ensure_ascii=False)


def _restore(shown: str, before: str = "") -> str:
    if not _starts_word(before):
        return shown
    return " " + shown if shown[:1].isalnum() else shown.removeprefix(ELLIPSIS)


def _unescape(body: str) -> str:
    # What is not a JSON string, or escapes half a character, is taken as it stands.
    with suppress(ValueError):
        return json.loads(f'"{body}"', strict=False).encode().decode()
    return body
