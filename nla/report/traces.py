"""The inside view of priming in a report: the traces that lessons leave, and probes from before training."""

from collections.abc import Sequence

import pandas as pd

from nla.autoencoder.traces import SHOWS_WITHIN, first_layers
from nla.learning.priming.predictors import PREDICTORS
from nla.probes.bootstrap import Estimate, bootstrap, median
from nla.probes.layerwise import Sweep
from nla.report.phrases import ending
from nla.report.report import Figure, Report, Series, Table

SIGNS = {"shows": "Logit lens", "named": "NLA"}
MOST_LISTED = 24


def by_layer(layers: pd.DataFrame, column: str) -> dict[int, Estimate]:
    return {int(layer): bootstrap(own[column]) for layer, own in layers.dropna(subset=column).groupby("layer")}


def add_traces(report: Report, layers: pd.DataFrame, labels: Sequence[str], caption: str) -> None:
    """`layers` is from `read_traces`, and `labels` name its rows."""
    first, lines, found = first_layers(layers), [], {}
    for sign, source in SIGNS.items():
        for column, label in ((sign, source), (f"{sign}_control", f"{source}, the theme's other words")):
            if column in layers and (curve := by_layer(layers, column)):
                lines.append(Series.of(label, curve, column != sign))
                found[column] = curve[max(curve)]
    shown = first.dropna()
    found["first_layer"] = median(shown) if len(shown) else None  # type: ignore[assignment]
    report.add({"inside": {"traces": len(first), "showing_at_any_layer": len(shown), **found}})
    report.tables["traces"] = layers
    caption += f" A keyword stands as its first token, and shows if that is in the logit lens's first {SHOWS_WITHIN}."
    report.figures.append(Figure("Where the keyword appears", caption, "lines", "layer", "share of traces", lines))
    cells = []
    for row, own in list(layers.groupby("row"))[:MOST_LISTED]:
        read = own[own["decoding"] != ""]
        said = f"Layer {read['layer'].iloc[-1]}: {read['decoding'].iloc[-1]}" if len(read) else "–"
        where = "–" if pd.isna(first[row]) else f"{first[row]:.0f}"
        cells.append([ending(labels[row], 70), where, f"{own['rank'].min():,}", said])
    columns = ["", "First shows at layer", "Best rank", "The NLA's last decoding"]
    report.summaries.append(Table("What the difference says", "Every layer is in traces.parquet.", columns, cells))


def add_forecasts(report: Report, rows: pd.DataFrame, probes: Sweep[tuple[int, str]]) -> None:
    """Each way to predict priming, for keywords that it was not fitted on."""
    target = probes.target
    fits = {name: target.fit(rows[[name]].to_numpy(copy=True)) for name in ("log10_probability", "log10_usual")}
    fits |= {"all_predictors": target.fit(rows[list(PREDICTORS)].to_numpy(copy=True)), "activations": probes.chosen}
    found = {
        name: {
            "r_squared": target.score(fit),
            "shuffled": target.score(fit, shuffled=True),
            "gain": target.gain(fit, fits["log10_probability"]),
        }
        for name, fit in fits.items()
    }
    layer, position = probes.best
    report.add({"held_out_keywords": found, "probe": {"layer": layer, "position": position}})
    labels = PREDICTORS | {"all_predictors": "All the predictors", "activations": f"Probe: layer {layer}, {position}"}
    cells = [[labels[name], *(f"{each:.2f}" for each in own.values())] for name, own in found.items()]
    caption = "Ridge regression. A probe's layer and position are chosen inside the folds; the best overall is named."
    columns = ["From", "R²", "With priming shuffled", "Gain over keyword probability"]
    report.summaries.append(Table("Predicting priming for new keywords", caption, columns, cells))
    scores = probes.scores()
    lines = [
        Series.of(f"Probe at the {place}", {n: score for (n, own), score in scores.items() if own == place})
        for place in dict.fromkeys(place for _, place in scores)
    ]
    baseline = dict.fromkeys(lines[0].x, found["log10_probability"]["r_squared"])
    lines.append(Series.of("Keyword probability", baseline, control=True))
    caption = "On activations from before training, with keywords held out."
    report.figures.append(Figure("Probes by layer", caption, "lines", "layer", "R²", lines))
