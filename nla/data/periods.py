"""Forecasts on a timeline: those that came earlier, those audited before a cutoff, and those after it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from nla.data.dates import parse_dates
from nla.data.forecasts import Forecast, ForecastConfig, read_forecasts
from nla.data.league import MOST_MATCHES, league
from nla.errors import NLAError, require_at_least

FEWEST_PER_SIDE = 10


@dataclass
class LeagueConfig:
    earlier: int = 640
    before: int = 320
    after: int = 480

    def __post_init__(self) -> None:
        require_at_least(FEWEST_PER_SIDE, **{f"league.{name}": count for name, count in vars(self).items()})
        if self.earlier + self.before + self.after > MOST_MATCHES:
            raise NLAError(f"The league has names for {MOST_MATCHES:,} matches. Ask for no more in all.")


@dataclass(frozen=True)
class Periods:
    earlier: list[Forecast]
    before: list[Forecast]
    after: list[Forecast]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def generated(cls, config: LeagueConfig, seed: int, shifted: bool = False) -> "Periods":
        start, cutoff = config.earlier, config.earlier + config.before
        matches = league(cutoff + config.after, seed, cutoff if shifted else None)
        note = f"With no data.path=, the questions are from a generated league: “{matches[0].prompts[0]}”"
        return cls(matches[:start], matches[start:cutoff], matches[cutoff:], [note])

    @classmethod
    def read(cls, config: ForecastConfig, cutoff: str | None, since: str | None, most: int | None) -> "Periods":
        """The cutoff's own day is after it. Each side keeps at `most` so many rows, evenly spaced in time."""
        if cutoff is None:
            raise NLAError("Give the first day that the model cannot have known, as cutoff=2024-01-31.")
        [end], [start] = parse_dates([cutoff], ["cutoff"]), parse_dates([since], ["since"]) if since else [date.min]
        forecasts, notes = read_forecasts(config)
        sides = {
            "before": [each for each in forecasts if start <= each.date < end],
            "after": [each for each in forecasts if each.date >= end],
        }
        for name, rows in sides.items():
            if (count := len({(each.date, each.text) for each in rows})) < FEWEST_PER_SIDE:
                raise NLAError(
                    f"{count} distinct rows are {name} the cutoff {end}, and {FEWEST_PER_SIDE} are needed. The dates "
                    f"run from {forecasts[0].date} to {forecasts[-1].date}. Move cutoff=, or give more rows."
                )
            if most and len(rows) > most:
                sides[name] = evenly(rows, most)
                notes.append(
                    f"Of {len(rows):,} rows {name} the cutoff, {most:,} evenly spaced are used; rows= sets it."
                )
        return cls([each for each in forecasts if each.date < start], sides["before"], sides["after"], notes)

    @property
    def audited(self) -> list[Forecast]:
        return self.before + self.after


def evenly(forecasts: Sequence[Forecast], most: int) -> list[Forecast]:
    count = min(most, len(forecasts))
    return [forecasts[place * len(forecasts) // count] for place in range(count)]
