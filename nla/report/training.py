"""Training curves from a run's metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from nla.report.report import Figure, Series

CURVE_POINTS = 120


def curves(metrics: Sequence[Mapping[str, Any]], wanted: Mapping[tuple[str, str], tuple[str, str]]) -> list[Figure]:
    """`wanted` gives a title and an axis label for each stage and metric."""
    figures = []
    for (stage, name), (title, label) in wanted.items():
        rows = pd.DataFrame([(row["step"], row[name]) for row in metrics if row["stage"] == stage and name in row])
        if len(rows):
            # RL steps take turns among layers of very different difficulty, so they are averaged over more.
            span = max(1, len(rows) // (CURVE_POINTS if stage != "rl" else 10))
            means = rows.groupby(rows.index // span).mean()
            caption = "On training batches" + (f"; each point is the mean of {span} steps." if span > 1 else ".")
            line = Series(label, means[0].tolist(), means[1].tolist())
            figures.append(Figure(title, caption, "lines", "step", label, [line]))
    return figures
