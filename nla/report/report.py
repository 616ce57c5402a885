"""What a run found, as data. Drawing it is the page's job."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from nla.errors import NLAError, first_line
from nla.probes.bootstrap import Estimate
from nla.report.page import render
from nla.runs.files import read_json, replacing, write_json, write_text


@dataclass
class Series:
    name: str
    x: Sequence[Any]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    control: bool = False
    labels: Sequence[str] | None = None
    """Shown on hovering over a stem."""

    @classmethod
    def of(cls, name: str, estimates: Mapping[Any, Estimate], control: bool = False) -> "Series":
        values, lows, highs = (
            [getattr(each, part) for each in estimates.values()] for part in ("value", "low", "high")
        )
        return cls(name, list(estimates), values, lows, highs, control)


@dataclass
class Figure:
    title: str
    caption: str
    kind: str
    """lines; points; bars, for named categories; stems, over dates; or heat, where y is a column's colour."""
    x_label: str
    y_label: str
    series: list[Series]
    limits: list[float] | None = None
    """The ends of a heat map's colours."""


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    rows: list[list[str]]


@dataclass
class Report:
    title: str
    finding: str
    """One or two sentences, with the interval and the control."""
    results: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    summaries: list[Table] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Saved as Parquet. The viewer draws the one named `grid`, over the tokens in `documents`."""
    documents: list[list[str]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = None
    texts: dict[str, str] = field(default_factory=dict)
    """By their titles, shown exactly as they are."""

    def __post_init__(self) -> None:
        given, self.results = self.results, {}
        self.add(given)

    def add(self, results: Mapping[str, Any]) -> None:
        """Estimates become plain values, with their intervals under the same names in results["intervals"]."""
        values, intervals = _separate(results)
        self.results |= values
        if intervals:
            self.results["intervals"] = self.results.pop("intervals", {}) | intervals

    def estimate(self, *path: str) -> Estimate:
        """A result with its interval: report.estimate("fve", "final")."""
        value, interval = self.results, self.results["intervals"]
        for name in path:
            value, interval = value[name], interval[name]
        return Estimate(value, *interval)  # type: ignore[arg-type]

    def html(self) -> str:
        return render(self._content(), self.tables.get("grid"))

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.html())}" style="width:100%;height:900px;border:0"></iframe>'

    def save(self, folder: Path) -> None:
        for name, table in self.tables.items():
            with replacing(folder / f"{name}.parquet") as scratch:
                table.to_parquet(scratch, index=False)
        write_json(folder / "report.json", self._content())
        write_text(folder / "report.html", self.html())
        self.folder = folder

    @classmethod
    def load(cls, folder: str | Path) -> "Report":
        folder = Path(folder).expanduser()
        if not (folder / "report.json").exists():
            raise NLAError(f"{folder} holds no report. Give a finished run; to resume one, repeat its command.")
        content = read_json(folder / "report.json")
        try:
            for figure in content["figures"]:
                figure["series"] = [Series(**series) for series in figure["series"]]
            content["figures"] = [Figure(**figure) for figure in content["figures"]]
            content["summaries"] = [Table(**table) for table in content["summaries"]]
            content["tables"] = {
                name: pd.read_parquet(folder / f"{Path(name).name}.parquet") for name in content["tables"]
            }
            return cls(**content, folder=folder)
        except (KeyError, TypeError, OSError, ValueError) as error:
            raise NLAError(f"The report in {folder} is damaged: {first_line(error)}. Copy the run again.") from error

    def _content(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "folder"} | {
            "figures": [asdict(figure) for figure in self.figures],
            "summaries": [asdict(table) for table in self.summaries],
            "tables": list(self.tables),
        }


def _separate(results: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Plain values, and the intervals of those that were Estimates, under the same names."""
    values: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for name, result in results.items():
        if isinstance(result, Estimate):
            values[name], intervals[name] = result.value, [result.low, result.high]
        elif isinstance(result, Mapping):
            values[name], inner = _separate(result)
            intervals |= {name: inner} if inner else {}
        else:
            values[name] = result
    return values, intervals
