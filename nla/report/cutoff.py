"""An effective cutoff as a report, beside shuffled dates and, after a planting, the model as it was."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from nla.context.cutoff import Dated
from nla.probes.cutoff import Cutoff
from nla.report.report import Figure, Report, Series, Table

LABELS = {"": "The model", "shuffled": "Dates shuffled", "before_planting": "Before planting"}


def summarise(
    dated: Dated, losses: Mapping[str, np.ndarray], model: str, reference: str | None, planted: date | None, seed: int
) -> Report:
    """`losses` are the `model`'s, and perhaps the `reference`'s and the `planted` copy's."""
    ends, less = dated.periods()[1], losses.get("reference", 0.0)
    studied = losses.get("planted", losses["model"]) - less
    found = {"": dated.estimate(studied, seed), "shuffled": dated.estimate(studied, seed, shuffled=True)}
    if planted and (before := losses["model"] - less).any():
        found["before_planting"] = dated.estimate(before, seed)
    unit = "wrong options' probability" if dated.kind == "questions" else "bits a byte" if reference else "nats a token"
    results = {name: _results(each, ends) for name, each in found.items()}
    said = {name: _said(each) for name, each in results.items()}
    own = results.pop("")
    finding = (
        f"The effective cutoff is {said['']}: what is later fits worse by {found[''].rise} {unit}, p = {own['p']:.3f}."
        if own["detected"]
        else f"No cutoff is detected from {dated.span} (p = {own['p']:.3f})."
    )
    finding += "".join(f" {LABELS[name]}: {said[name]}." for name in results)
    finding += f" It was planted at {planted}." if planted else ""
    report = Report(f"The effective cutoff of {model}", finding, own | results, notes=list(dated.notes))
    curve = dict(zip(map(str, ends), found[""].curve, strict=True))
    report.add({"kind": dated.kind, "reference": reference, "planted": planted and str(planted), "curve": curve})
    report.notes.append(
        f"Read as {dated.kind}{f', less the loss of {reference}' if reference else ''}. A cutoff is the last date of "
        "the last period that the model knows. A change of style or subject in the data can look like one."
    )
    lines = [
        Series.of(LABELS[name], dict(zip(curve, each.curve, strict=True)), bool(name)) for name, each in found.items()
    ]
    caption = "Each document is centred on its own mean." if dated.kind == "versions" else "Means over each period."
    report.figures.append(Figure("Loss by date", caption, "lines", "", unit, lines))
    cells = [[LABELS[name], said[name], f"{each.rise}", f"{each.p:.3f}"] for name, each in found.items()]
    caption = "The rise is taken where it is clearest, which flatters it; p allows for that choice."
    report.summaries.append(Table("Cutoffs", caption, ["", "Cutoff", f"Rise, in {unit}", "p"], cells))
    listed = {"id": [each.id for each in dated.items], "date": [str(each.date) for each in dated.items]}
    report.tables["examples"] = pd.DataFrame(listed | {f"{name}_loss": each for name, each in losses.items()})
    return report


def _results(found: Cutoff, ends: Sequence[date]) -> dict[str, Any]:
    dates: dict[str, Any] = {"cutoff": None, "interval": None}
    if period := found.period:
        low, high = min(period.low, period.value), max(period.high, period.value)
        dates["cutoff"] = str(ends[int(period.value)])
        dates["interval"] = [str(ends[math.floor(low)]), str(ends[math.ceil(high)])]
    return {"detected": bool(period), **dates, "rise": found.rise, "p": found.p}


def _said(results: Mapping[str, Any]) -> str:
    return f"{results['cutoff']} ({' to '.join(results['interval'])})" if results["detected"] else "none detected"
