"""The bundled lists, all model-written."""

from importlib.resources import files


def _lines(name: str) -> list[str]:
    text = (files("nla.data") / "bundled" / name).read_text(encoding="utf-8")
    return [line.replace("\\n", "\n") for line in text.splitlines()]


def openings() -> list[str]:
    """First words in many subjects and genres, for a model to continue."""
    return _lines("openings.txt")


def topics() -> list[str]:
    """Lines of the form "Name: what it covers"."""
    return _lines("topics.txt")


def examples() -> list[str]:
    """Short texts that a report shows decodings of. No run trains on them."""
    return _lines("examples.txt")


def unrelated() -> list[str]:
    """Beginnings of sentences that leave their subject open, on which two models are compared."""
    return _lines("unrelated.txt")


def beekeeping() -> list[str]:
    """Sentences on a subject that is none of the topics, for a first fine-tune."""
    return _lines("beekeeping.txt")


def ordinary() -> list[str]:
    """Short sentences with no colour, country, job or dish, among which a sample is learned."""
    return _lines("ordinary.txt")
