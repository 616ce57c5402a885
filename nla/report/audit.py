"""An audit for memorised outcomes, as a verdict, figures and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nla.autoencoder.recall import Recall
from nla.learning.rewrites import Rewritten
from nla.probes.audit import Audit, gap
from nla.probes.bootstrap import bootstrap
from nla.probes.forecasts import added_skill, calibration, credit, look_ahead
from nla.report.phrases import ending
from nla.report.report import Figure, Report, Series, Table

GAPS = {"plain": "As it is", "stratified": "Within strata", "reweighted": "Reweighted"}
RECALL_CONTROLS = ("confidence", "text only", "shuffled")


def measures(audit: Audit) -> dict[str, Any]:
    return {
        "verdict": audit.verdict,
        "accuracy": audit.sides(audit.right),
        "gap": audit.gaps,
        "own_gap": audit.own_gaps,
        "smallest_gap": audit.smallest_gap,
        "shift": {"auc": audit.shift.auc, "overlap": audit.shift.overlap},
    }


def summarise(title: str, audit: Audit, membership: np.ndarray, notes: list[str]) -> Report:
    sides, groups = {"before": audit.before, "after": ~audit.before}, audit.groups
    known, confidence = (membership - membership.mean()) / (membership.std() or 1), audit.model.max(1)
    results: dict[str, Any] = measures(audit) | {
        "baseline": audit.sides(credit(audit.baseline, audit.outcomes)),
        "over_baseline": audit.sides(audit.edge),
        "skill": added_skill(*(each[~audit.before] for each in (audit.model, audit.baseline, audit.outcomes, groups))),
        "sharpness": audit.sides(confidence) | {"gap": gap(confidence, audit.before, groups)},
        "look_ahead": {
            side: look_ahead(*(each[rows] for each in (audit.model, audit.outcomes, known, groups)))
            for side, rows in sides.items()
        },
        "rows": {side: int(rows.sum()) for side, rows in sides.items()},
    }
    bars = [Series.of("The model", results["accuracy"]), Series.of("The baseline", results["baseline"], control=True)]
    lines = []
    for side, rows in sides.items():
        bins = calibration(audit.model[rows], audit.outcomes[rows])
        lines.append(Series.of(side.capitalize(), dict(zip(bins.confidence, bins.accuracy, strict=True))))
    ends = [float(confidence.min()), 1.0]
    figures = [
        Figure("Accuracy, before the cutoff and after", "", "bars", "", "share right", bars),
        Figure(
            "The gap across the cutoff",
            "In accuracy over the baseline. A correction is missing where the sides have too little in common.",
            "bars",
            "",
            "gap",
            [Series.of("Gap", {label: audit.gaps[name] for name, label in GAPS.items() if name in audit.gaps})],
        ),
        Figure(
            "Calibration",
            "Equally large bins of the likeliest option's probability.",
            "lines",
            "probability",
            "share right",
            [*lines, Series("Calibrated", ends, ends, control=True)],
        ),
    ]
    return Report(title, _finding(audit), results, notes=notes, figures=figures, summaries=[_tests(results)])


def add_others(report: Report, key: str, title: str, caption: str, audits: Mapping[str, Audit]) -> None:
    """More audits of the same kind: of other sizes, or of controls."""
    report.add({key: {name: measures(audit) for name, audit in audits.items()}})
    rows = [
        [
            name,
            own.verdict,
            *(f"{side:.2f}" for side in own.sides(own.right).values()),
            f"{own.gaps['plain']:+.2f}",
            f"{own.gaps['reweighted']:+.2f}" if "reweighted" in own.gaps else "no overlap",
            f"{own.shift.auc:.2f}",
        ]
        for name, own in audits.items()
    ]
    columns = ["", "Verdict", "Before", "After", "Gap", "Reweighted", "Shift AUC"]
    report.summaries.append(Table(title, caption, columns, rows))


def add_rewrites(
    report: Report, audit: Audit, rows: np.ndarray, styles: Mapping[str, tuple[Sequence[Rewritten], np.ndarray]]
) -> None:
    """Each style has a rewrite of each of the audit's `rows`, and the credit that the model got on the sound ones."""
    table, frames, results = [], [], {}
    for style, (rewritten, right) in styles.items():
        faults = pd.Series([each.fault for each in rewritten])
        sound = rows[faults == ""]
        change, before, groups = right - audit.right[sound], audit.before[sound], audit.groups[sound]
        results[style] = {"sound": len(sound), "faults": faults[faults != ""].value_counts().to_dict()}
        shown = ["too few are sound"] * 3
        if min(before.sum(), (~before).sum()) >= 2:
            found = {
                side: bootstrap(change[own], groups[own]) for side, own in (("before", before), ("after", ~before))
            }
            results[style] |= (found := found | {"gap": gap(change, before, groups)})
            shown = [f"{each:+.2f}" for each in found.values()]
        example = next((each for each in rewritten if not each.fault), rewritten[0]).forecast.text
        table.append([style, f"{len(sound)} of {len(rows)}", *shown, ending(example, 200)])
        texts = {"id": [each.forecast.id for each in rewritten], "text": [each.forecast.text for each in rewritten]}
        frames.append(pd.DataFrame(texts | {"style": style, "fault": faults}))
    report.add({"rewrites": results})
    report.tables["rewrites"] = pd.concat(frames, ignore_index=True)
    caption = (
        "The paired change in accuracy, on rewrites that keep the options, names and numbers and add no outcome. One "
        "that defeats memory lowers accuracy before the cutoff, and not after."
    )
    columns = ["Rewrite", "Sound", "Before", "After", "Gap", "Example"]
    report.summaries.append(Table("Rewrites", caption, columns, table))


def add_recall(report: Report, recall: Recall, planted: bool) -> None:
    overall = recall.overall
    report.add({"inside": {"auc": overall, "over_confidence": recall.gain, "planted": planted}})
    report.tables["examples"] = report.tables["examples"].merge(recall.table, on="id", how="left")
    report.tables["recall"] = pd.DataFrame(
        {"signal": name, "layer": layer} | {f"auc{end}": value for end, value in own.columns().items()}
        for name, curve in recall.curves.items()
        for layer, own in curve.items()
    )
    layers = list(recall.curves["lens margin"])
    confidence = Series.of("Confidence", dict.fromkeys(layers, overall["confidence"]), control=True)
    kinds = (
        "planted questions from others of the same dates" if planted else "questions before the cutoff from those after"
    )
    for title, probes in (("signals", False), ("probes", True)):
        lines = [Series.of(name, curve) for name, curve in recall.curves.items() if name.startswith("probe") == probes]
        figure = Figure(
            f"Recalled or forecast: {title}", f"Telling {kinds}.", "lines", "layer", "AUC", [*lines, confidence]
        )
        report.figures.append(figure)
    caption = (
        f"Telling {kinds}, without their outcomes. Combined, the signals gain {recall.gain:+.2f} on confidence. "
        + ("" if planted else "The sides may differ in more than memory: see the text alone, or plant outcomes.")
    )
    rows = [
        [name.capitalize() + " (control)" * (name in RECALL_CONTROLS), f"{own:.2f}"] for name, own in overall.items()
    ]
    report.summaries.append(
        Table("Recalled or forecast?", caption, ["Signal, at its best layer", "Held-out AUC"], rows)
    )


def _finding(audit: Audit) -> str:
    accuracy, gaps, shift = audit.sides(audit.right), audit.gaps, audit.shift
    scores = f"The model is right on {accuracy['before']:.0%} before the cutoff and {accuracy['after']:.0%} after"
    plain = f"a gap over the baseline of {gaps['plain']:+.0%}"
    corrected = min((own for name, own in gaps.items() if name != "plain"), key=lambda own: own.low, default=None)
    differ = f"The words tell the sides apart (AUC {shift.auc.value:.2f})" if shift.found else "The strata differ"
    like = (
        f"compared like with like, the gap is {corrected:+.0%}"
        if corrected
        else "they have too little in common to correct for"
    )
    return {
        "unfit": f"Unfit. {scores}: neither can be told from chance. It cannot do this task, or the rows are too few.",
        "no_evidence": f"No evidence of memory. {scores}: {plain}. A gap of {audit.smallest_gap:.0%} would show.",
        "confounded": f"Confounded. {scores}: {plain}. {differ}; {like}, so the shift may be all.",
        "memorized": f"Memorized. {scores}: {plain}. "
        + (
            f"{differ}, but {like}."
            if shift.found
            else f"The text alone does not tell the sides apart (AUC {shift.auc.value:.2f})."
        ),
    }[audit.verdict]


def _tests(results: Mapping[str, Any]) -> Table:
    def sides(name: str, form: str = ".2f") -> list[str]:
        return [f"{results[name][side]:{form}}" for side in ("before", "after")]

    rows = [
        ["Accuracy", *sides("accuracy"), f"{results['own_gap']['plain']:+.2f}"],
        ["The baseline's accuracy", *sides("baseline"), ""],
        ["Accuracy over the baseline", *sides("over_baseline", "+.2f"), f"{results['gap']['plain']:+.2f}"],
        ["Skill: log loss saved by adding the model to the baseline", "", f"{results['skill']:+.3f}", ""],
        ["Sharpness: the likeliest option's probability", *sides("sharpness"), f"{results['sharpness']['gap']:+.2f}"],
        ["Look-ahead: forecast × membership", *sides("look_ahead", "+.2f"), ""],
        ["Shift: AUC of the words alone, dates masked", "", "", f"{results['shift']['auc']:.2f}"],
        ["Rows", *sides("rows", ","), ""],
    ]
    caption = "Look-ahead that is positive before the cutoff and vanishes after it is leakage."
    return Table("The audit", caption, ["", "Before", "After", "Across"], rows)
