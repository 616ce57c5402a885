"""Forecasts on a timeline: those that came earlier, those audited before a cutoff, and those after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TypeVar

from nla.data.dates import parse_dates
from nla.data.forecasts import Forecast, ForecastConfig, read_forecasts
from nla.data.league import MOST_MATCHES, league
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig
from nla.errors import NLAError, require_at_least

FEWEST_PER_SIDE = 10
Item = TypeVar("Item")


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
    since: date
    cutoff: date
    notes: list[str]

    @classmethod
    def generated(cls, config: LeagueConfig, seed: int, shifted: bool = False) -> "Periods":
        start, cutoff = config.earlier, config.earlier + config.before
        matches = league(cutoff + config.after, seed, cutoff if shifted else None)
        note = f"With no data.path=, the questions are from a generated league: “{matches[0].prompts[0]}”"
        return cls(
            matches[:start], matches[start:cutoff], matches[cutoff:], matches[start].date, matches[cutoff].date, [note]
        )

    @classmethod
    def read(cls, config: ForecastConfig, cutoff: str | None, since: str | None, most: int | None) -> "Periods":
        """The cutoff's own day is after it. Each side keeps at `most` so many rows, evenly spaced in time."""
        if cutoff is None:
            raise NLAError("Give the first day that the model cannot have known, as cutoff=2024-01-31.")
        [end], [start] = parse_dates([cutoff], ["cutoff"]), parse_dates([since], ["since"]) if since else [date.min]
        forecasts, notes = read_forecasts(config)
        notes.append(f"Rows from {end} on are after the cutoff.")
        sides = {
            "before": [each for each in forecasts if start <= each.date < end],
            "after": [each for each in forecasts if each.date >= end],
        }
        for name, rows in sides.items():
            if (count := len({(each.date, each.text) for each in rows})) < FEWEST_PER_SIDE:
                raise NLAError(
                    f"{count} distinct rows are {name} the cutoff {end}{f' and since {start}' if since else ''}, and "
                    f"{FEWEST_PER_SIDE} are needed. The dates run from {forecasts[0].date} to {forecasts[-1].date}. "
                    "Move the dates, or give more rows."
                )
            if most and len(rows) > most:
                sides[name] = evenly(rows, most)
                notes.append(
                    f"Of {len(rows):,} rows {name} the cutoff, {most:,} evenly spaced are used; rows= sets it."
                )
        return cls(
            [each for each in forecasts if each.date < start], sides["before"], sides["after"], start, end, notes
        )

    @property
    def audited(self) -> list[Forecast]:
        return self.before + self.after

    @property
    def timeline(self) -> list[Forecast]:
        return self.earlier + self.audited

    def keeping(self, share: float) -> "Periods":
        """With the first `share` of the rows before the cutoff counted as earlier."""
        start = self.before[int(share * len(self.before))].date
        earlier = [each for each in self.before if each.date < start]
        return replace(
            self,
            earlier=earlier,
            before=self.before[len(earlier) :],
            since=start,
            notes=[*self.notes, f"With no since=, outcomes before {start} are kept."],
        )

    def dated_texts(self, path: str) -> tuple[list[str], list[str]]:
        """A table's texts from the earlier period, and from the one before the cutoff. Later ones are not used."""
        sheet = Sheet.read(DataConfig(path), ["text", "date"])
        for column in ("date", "text"):
            if not sheet.has(column):
                raise NLAError(f"{path} has no column {column}, only {', '.join(sheet.columns)}. Add it.")
        dated = list(
            zip(parse_dates(sheet.labels("date"), [row.place for row in sheet.rows]), sheet.labels("text"), strict=True)
        )
        earlier = [text for day, text in dated if text and day < self.since]
        return earlier, [text for day, text in dated if text and self.since <= day < self.cutoff]


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[place * len(items) // count] for place in range(count)]
