"""Probes, lenses and the mention signal over layers and positions, added to a report."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nla.autoencoder.inspection import Inspection
from nla.autoencoder.readouts import Cell, spaced
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.folds import HeldOut
from nla.probes.layerwise import Sweep
from nla.report.phrases import ending
from nla.report.report import Figure, Report, Series, Table
from nla.report.terminal import printable

SOURCES = {"activations": "Activations", "differences": "Differences", "words": "Words of decodings"}
LISTED_LAYERS = 15


def heat(title: str, caption: str, label: str, values: Mapping[Cell, float], limits: list[float]) -> Figure:
    columns: dict[str, dict[int, float]] = {}
    for (layer, position), value in values.items():
        columns.setdefault(position, {})[layer] = value
    series = [Series(position, list(column), list(column.values())) for position, column in columns.items()]
    return Figure(title, caption, "heat", "layer", label, series, limits)


def add_probes(report: Report, sweeps: Mapping[str, Sweep[Cell]], text_only: HeldOut) -> None:
    """`results["probes"]` gets each source's score, with its layer and position chosen inside the folds."""
    target = next(iter(sweeps.values())).target
    measure, words, rows, lines, maps, results = target.measure, target.score(text_only), [], [], [], {}
    for source, sweep in sweeps.items():
        scores, shuffled, (layer, position) = sweep.scores(), sweep.scores(shuffled=True), sweep.best
        results[source] = {
            "score": target.score(sweep.chosen),
            "shuffled": target.score(sweep.chosen, shuffled=True),
            "over_text_only": target.gain(sweep.chosen, text_only),
            "layer": layer,
            "position": position,
        }
        rows += [
            {"source": source, "layer": cell[0], "position": cell[1], "shuffled": shuffled[cell].value}
            | {f"score{end}": value for end, value in score.columns().items()}
            for cell, score in scores.items()
        ]
        lines.append(Series.of(f"{SOURCES[source]}, at “{position}”", _column(scores, position)))
        if len(lines) == 1:
            controls = [
                Series.of("Shuffled labels", _column(shuffled, position), control=True),
                Series.of("The text's words", dict.fromkeys(lines[0].x, words), control=True),
            ]
        limits = [target.chance, 1]
        values = {cell: score.value for cell, score in scores.items()}
        maps.append(heat(f"Probes on {SOURCES[source].lower()}", f"Held-out {measure}.", measure, values, limits))
    caption = "Each source at its best position. Every row is predicted by a probe that never saw its group."
    report.figures += [Figure("Probes by layer", caption, "lines", "layer", measure, lines + controls), *maps]
    report.tables["probes"] = pd.DataFrame(rows)
    report.add({"measure": measure, "probes": results, "text_only": words, "chance": target.chance})
    table = [
        [
            SOURCES[source],
            f"layer {own['layer']}, at “{own['position']}”",
            *(f"{own[n]:.2f}" for n in ("score", "shuffled")),
            f"{own['over_text_only']:+.2f}",
        ]
        for source, own in results.items()
    ]
    caption = f"Each fold is scored at the cell that was best on the others. The text's words alone give {words:.2f}."
    columns = ["From", "Best cell", measure, "Shuffled labels", "Gain over the text's words"]
    report.summaries.append(Table("Probes", caption, columns, table))


def readout_curves(readouts: pd.DataFrame, position: str, column: str) -> dict[str, dict[int, Estimate]]:
    rows = readouts[(readouts["position"] == position) & readouts[column].notna()]
    return {
        str(name): {int(n): bootstrap(part[column], part["group"]) for n, part in own.groupby("layer")}
        for name, own in rows.groupby("readout", sort=False)
    }


def add_readouts(report: Report, readouts: pd.DataFrame, position: str) -> None:
    """At the position that the answer follows."""
    report.tables["readouts"] = readouts
    if "same_choice" in readouts and (curves := readout_curves(readouts, position, "same_choice")):
        lines = [Series.of(name, curve) for name, curve in curves.items()]
        lines.append(
            Series.of("Another text's choice", readout_curves(readouts, position, "by_chance")["logit lens"], True)
        )
        caption = "Among the options' first tokens, on texts that the tuned lens was not fitted to."
        report.figures.append(Figure("Lenses: the model's own choice", caption, "lines", "layer", "agreement", lines))
    distances = readout_curves(readouts, position, "kl")
    lines = [Series.of(name, curve, name == "logit lens") for name, curve in distances.items()]
    caption = f"From the model's next-token prediction, at “{position}”."
    report.figures.append(Figure("Lenses: distance from the output", caption, "lines", "layer", "KL, nats", lines))
    report.add({"lens_kl": {name: float(np.mean([e.value for e in own.values()])) for name, own in distances.items()}})
    for name, own in readouts.groupby("position", sort=False):
        commonest = own.groupby(["layer", "readout"], sort=False)["word"].agg(_commonest).unstack().fillna("")
        rows = [[str(layer), *commonest.loc[layer]] for layer in spaced(list(commonest.index), LISTED_LAYERS)[::-1]]
        caption = "The likeliest next tokens, with the share of texts for which each is."
        report.summaries.append(
            Table(f"What each layer would write after “{name}”", caption, ["Layer", *commonest], rows)
        )


def add_mentions(report: Report, inspection: Inspection) -> None:
    sweep, questions = inspection.mentions, inspection.questions
    if sweep is None or questions is None:
        return
    found, (layer, position) = sweep.confirmed, sweep.best
    measures = {name: value for name, value in vars(found).items() if name != "shares"}
    report.add({"mentions": measures | {"layer": layer, "position": position}})
    correlations = {cell: own.correlation for cell, own in sweep.cells.items()}
    lines = [
        Series.of(f"at “{name}”", _column(correlations, name))
        for name in dict.fromkeys(cell[1] for cell in sweep.cells)
    ]
    shuffled = {cell: own.shuffled for cell, own in sweep.cells.items()}
    lines.append(Series.of("Another text's probabilities", _column(shuffled, position), control=True))
    caption = "Each option's share of the mentions in sampled decodings, against the model's probability for it."
    report.figures.append(Figure("The mention signal", caption, "lines", "layer", "correlation", lines))
    chances, shares = [questions.probabilities[row][0] for row in sweep.rows], [each[0] for each in found.shares]
    caption = (
        f"Layer {layer}, at “{position}”, on texts that had no part in choosing it: a correlation of "
        f"{found.correlation:.2f}; shuffled, {found.shuffled.value:.2f}. {found.mentioning.value:.0%} of texts get a "
        f"mention, and {found.invented.value:.0%} of decodings invent another text's option."
    )
    points = [Series("First option", list(map(float, chances)), list(map(float, shares)))]
    report.figures.append(
        Figure("Mentions at the best cell", caption, "points", "probability", "share of mentions", points)
    )
    report.tables["mentions"] = pd.DataFrame(
        {"layer": cell[0], "position": cell[1]}
        | {name + end: value for name in measures for end, value in getattr(own, name).columns().items()}
        for cell, own in sweep.cells.items()
    )
    samples = pd.DataFrame(
        {"mention_share": shares, "decodings": [" ".join(own) for own in sweep.decodings]}, sweep.rows
    )
    report.tables["examples"] = report.tables["examples"].join(samples)
    rows = [
        [ending(questions.texts[row]), _odds(questions.options[row], questions.probabilities[row]), own[0]]
        for row, own in list(zip(sweep.rows, sweep.decodings, strict=True))[:8]
    ]
    report.summaries.append(
        Table(f"Decodings at layer {layer}, at “{position}”", "", ["Text", "The model", "A sample"], rows)
    )


def _column(estimates: Mapping[Cell, Estimate], position: str) -> dict[int, Estimate]:
    return {layer: estimate for (layer, own), estimate in estimates.items() if own == position}


def _commonest(words: pd.Series) -> str:
    shares = words.value_counts(normalize=True).head(2)
    return ", ".join(f"{printable(str(word)).replace(' ', '·')} {share:.0%}" for word, share in shares.items())


def _odds(options: list[str], probabilities: np.ndarray) -> str:
    return ", ".join(f"{option} {chance:.2f}" for option, chance in zip(options, probabilities, strict=True))
