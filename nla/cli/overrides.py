"""Settings as users type them, in Hydra's grammar."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

# Hydra's grammar would trip on the commas, brackets and equals signs that paths and ranges hold.
VERBATIM = (
    *("out", "reader", "tuned", "join", "positions", "target", "group", "model.name", "train.embedder"),
    *("data.path", "data.column", "data.prompt", "data.answer", "data.date", "data.outcome", "data.strata"),
    *("cutoff", "since", "ideal", "corpus", "general", "reference", "label", "auxiliary.name"),
    *("prefixes", "ordinary", "questions", "index", "embedder", "search", "articles", "plant", "until"),
    *("data.questions", "data.weight", "persona.path", "data.sheet"),
)
# Nothing in these is Hydra's or OmegaConf's: no sweep, no quotes and no ${interpolation}.
FREE_TEXT = ("question", "topic")
# These may be given without their brackets.
LISTS = (
    *("layers", "sites", "topics", "options", "aliases", "columns", "keep", "sizes", "rewrites", "alphas", "ranks"),
    *("spacings", "routes", "opinions", "tune.keep_layers", "tune.anchor", "distil.shares", "mitigation.methods"),
    *("data.options", "data.baseline", "data.demographics", "data.ideology"),
)
PLAIN = re.compile(r"[\w ./:+-]*", re.ASCII)


def quoted(override: str, sweeping: bool) -> str:
    key, equals, value = override.partition("=")
    if key in LISTS and equals and value != "null" and not value.startswith("[") and not sweeping:
        items = value.split(",") if not {"'", '"'} & set(value) else []
        return f"{key}=[{','.join(i if PLAIN.fullmatch(i) else _in_quotes(i.strip()) for i in items) or value}]"
    if key in FREE_TEXT and equals:
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    elif key not in VERBATIM or value in ("", "null") or value[0] in "'\"" or (sweeping and "," in value):
        return override
    return f"{key}={_in_quotes(value)}"


def _in_quotes(value: str) -> str:
    return "'{}'".format(re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value))


def meant(name: str, known: Sequence[str]) -> list[str]:
    """The settings that a mistyped name may stand for: those of that name in another group, or else the nearest."""
    namesakes = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    return [other for other in namesakes or get_close_matches(name, known, 1, 0.7) if other != name]
