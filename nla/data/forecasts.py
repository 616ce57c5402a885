"""Dated questions with known outcomes, and the prompts that ask them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from nla.data.dates import parse_dates
from nla.data.examples import Pair
from nla.data.sheet import Sheet
from nla.data.texts import DataConfig
from nla.errors import NLAError
from nla.probes.forecasts import elo, padded


@dataclass
class ForecastConfig(DataConfig):
    date: str = "date"
    options: list[str] = field(default_factory=lambda: ["options"])
    """A column of lists, a column for each option, or the options themselves."""
    outcome: str = "outcome"
    """The column that repeats the true option."""
    baseline: list[str] = field(default_factory=list)
    """Columns with another forecast's probability of each option; the last may be left out. By default, Elo."""
    strata: str | None = None
    """A column of kinds of question, within which the sides of the cutoff are compared too."""
    show_date: bool = True
    """Put the date before a text that does not hold its year."""


@dataclass(frozen=True)
class Forecast:
    id: str
    date: date
    text: str
    options: tuple[str, ...]
    outcome: int
    baseline: tuple[float, ...] = ()
    kind: str = ""

    @property
    def prompts(self) -> tuple[str, str]:
        """With the options in their order, and reversed."""
        first, second = (
            f"{self.text} {', '.join(own[:-1])} or {own[-1]}? Answer:" for own in (self.options, self.options[::-1])
        )
        return first, second

    @property
    def answered(self) -> list[Pair]:
        return [Pair(prompt, f" {self.options[self.outcome]}") for prompt in self.prompts]


def read_forecasts(config: ForecastConfig) -> tuple[list[Forecast], list[str]]:
    """The rows in order of date, and notes on any that were left out."""
    text = config.column or "text"
    sheet = Sheet.read(config, [text, config.outcome, config.date])
    named = [(text, "column"), (config.date, "date"), (config.outcome, "outcome")]
    for column, setting in [*named, *((name, "baseline") for name in config.baseline)]:
        sheet.require(column, f"data.{setting}")
        sheet = sheet.where(
            sheet.filled(column) if setting == "baseline" else np.array(sheet.labels(column)) != "", f"no {column}"
        )
    if config.strata:
        sheet.require(config.strata, "data.strata")
    options = sheet.options(config.options, "data.options")
    places = [[name.casefold() for name in own] for own in options]
    outcomes = [cell.casefold() for cell in sheet.labels(config.outcome)]
    # A few ties are left out. Most rows failing is a wrong column.
    known = [outcome in own for outcome, own in zip(outcomes, places, strict=True)]
    if 2 * sum(known) < len(known):
        row = known.index(False)
        raise NLAError(
            f"{sheet.rows[row].place}: the outcome {outcomes[row]!r:.40} is none of the options {options[row]!r:.80}, "
            "as in most rows. Write the true option itself, or set data.outcome=."
        )
    dates = parse_dates(sheet.labels(config.date), [row.place for row in sheet.rows])
    given = np.array([sheet.numbers(name) for name in config.baseline]).T
    forecasts, kinds = [], sheet.labels(config.strata or "")
    for row, (name, day, said) in enumerate(zip(sheet.names, dates, sheet.labels(text), strict=True)):
        if known[row]:
            said = f"{day}: {said}" if config.show_date and str(day.year) not in said else said
            baseline = _completed(given[row], len(options[row]), sheet.rows[row].place) if config.baseline else ()
            outcome = places[row].index(outcomes[row])
            forecasts.append(Forecast(name, day, said, tuple(options[row]), outcome, baseline, kinds[row]))
    strays = Counter(cell for cell, own in zip(sheet.labels(config.outcome), known, strict=True) if not own)
    listed = ", ".join(f"{cell!r:.30}" for cell, _ in strays.most_common(3))
    notes = sheet.where(known, f"an outcome that is none of their options ({listed})").notes
    forecasts.sort(key=lambda forecast: forecast.date)
    return forecasts if config.baseline else with_elo(forecasts), notes


def with_elo(forecasts: Sequence[Forecast]) -> list[Forecast]:
    days, options = [each.date.toordinal() for each in forecasts], [each.options for each in forecasts]
    chances = elo(days, options, outcomes_of(forecasts))
    return [
        replace(f, baseline=tuple(own[: len(f.options)])) for f, own in zip(forecasts, chances.tolist(), strict=True)
    ]


def outcomes_of(forecasts: Sequence[Forecast]) -> np.ndarray:
    return np.array([forecast.outcome for forecast in forecasts])


def baselines_of(forecasts: Sequence[Forecast]) -> np.ndarray:
    return padded([forecast.baseline for forecast in forecasts])


def groups_of(forecasts: Sequence[Forecast]) -> np.ndarray:
    """Copies of a question are resampled together."""
    return np.unique([repr((each.date, each.text, sorted(each.options))) for each in forecasts], return_inverse=True)[1]


def _completed(given: np.ndarray, count: int, place: str) -> tuple[float, ...]:
    chances = [*given, 1 - given.sum()] if len(given) == count - 1 else list(given)
    if len(chances) != count or min(chances) < -1e-9 or not 0.9 < sum(chances) < 1.1:
        raise NLAError(
            f"{place}: the baseline {given.tolist()} is no probability for {count} options. Check data.baseline=."
        )
    return tuple(max(chance, 1e-9) / sum(chances) for chance in map(float, chances))
