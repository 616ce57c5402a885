"""A timeline as text to stand before a question, cut to a budget."""

from collections.abc import Sequence

from nla.context.budget import Budget
from nla.context.timeline import Entry, Summariser
from nla.errors import NLAError

# A line's date alone takes about this many.
FEWEST_TOKENS = 10


def briefing(entries: Sequence[Entry], topic: str | None = None) -> str:
    lines = [f"{each.date}: {' '.join(each.sentences)}\n" for each in sorted(entries, key=lambda each: each.date)]
    return f"A timeline of {topic or 'events'}:\n{''.join(lines)}\n"


def fitted(
    summariser: Summariser, method: str, days: int | None, sentences: int, budget: Budget, topic: str | None = None
) -> list[Entry]:
    """The most important entries whose briefing is within the budget, up to so many `days`."""
    most = budget.tokens // FEWEST_TOKENS + 1
    return within(budget, summariser.timeline(method, min(days or most, most), sentences), topic)


def within(budget: Budget, ranked: Sequence[Entry], topic: str | None = None) -> list[Entry]:
    # One entry that is longer than the whole budget must not shut out the rest.
    ranked = [each for each in ranked if budget.count(briefing([each], topic)) <= budget.tokens]
    if not ranked:
        raise NLAError(f"No date's sentences fit into {budget.tokens} tokens. Raise budget=, or lower sentences=.")
    return ranked[: budget.most(lambda count: briefing(ranked[:count], topic), len(ranked))]
