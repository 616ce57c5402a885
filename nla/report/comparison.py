"""Several runs on one page."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nla.probes.bootstrap import Estimate
from nla.report.report import Figure, Report, Table
from nla.runs.files import flatten


def compare(reports: Sequence[Report]) -> Report:
    """Their findings, their figures overlaid by title, their results, and the settings in which they differ."""
    names = [str(report.folder) for report in reports]
    figures: dict[str, Figure] = {}
    for name, report in zip(names, reports, strict=True):
        for figure in report.figures:
            joined = figures.setdefault(figure.title, replace(figure, caption="", series=[]))
            joined.series += [replace(series, name=f"{name}: {series.name}") for series in figure.series]
    settings = _side_by_side([flatten(report.settings) for report in reports])
    return Report(
        title=f"{len(reports)} runs compared",
        finding="Each run has its own held-out vectors. To compare runs on the same ones, evaluate them on one text.",
        figures=list(figures.values()),
        summaries=[
            Table(
                "Findings", "", ["Run", "Finding"], [[name, r.finding] for name, r in zip(names, reports, strict=True)]
            ),
            Table("Settings that differ", "", ["Setting", *names], [row for row in settings if len(set(row[1:])) > 1]),
            Table("Results", "", ["Result", *names], _side_by_side([_results(report) for report in reports])),
        ],
    )


def _results(report: Report) -> dict[str, Any]:
    values = flatten({name: value for name, value in report.results.items() if name != "intervals"})
    return values | {
        name: Estimate(values[name], *ends) for name, ends in flatten(report.results.get("intervals", {})).items()
    }


def _side_by_side(columns: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(_cell(column.get(name, "")) for column in columns)] for name in names]


def _cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value}"
