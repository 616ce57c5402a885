"""The one error that users are meant to see."""

import os
import re
from collections.abc import Collection, Mapping


class NLAError(ValueError):
    """A fault in the input, the settings or the machine. Its message is one line: the cause, then the fix."""


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit inside one of ours."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    lines = str(error).strip().splitlines()
    return lines[0].strip().rstrip(".") if lines else type(error).__name__


def printable(text: str) -> str:
    """Control characters spelled out, so that no text can move the cursor, recolour or reverse a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise NLAError(f"{name}={value} is not known; choose from {', '.join(map(str, choices))}.")


def require_rows(given: object) -> None:
    """Going through a table gives its columns' names, which would pass for texts."""
    if isinstance(given, Mapping) or (hasattr(given, "columns") and hasattr(given, "dtypes")):
        raise NLAError(f"A {type(given).__name__} is no list of rows. Give one column, or table.to_dict('records').")


def require_at_least(minimum: float, **settings: float | None) -> None:
    """Refuse any setting below `minimum`, or not finite. None stands for "not set" and passes."""
    for name, value in settings.items():
        if value is not None and not minimum <= value < float("inf"):
            raise NLAError(f"{name}={value} is out of range; it must be {minimum:g} or more.")
