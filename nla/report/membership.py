"""How well each membership score tells the members, beside a blind baseline."""

import pandas as pd

from nla.errors import NLAError
from nla.probes.layerwise import Target
from nla.probes.scores import auc, clears
from nla.report.report import Figure, Report, Series

NAMES = {
    "loss": "Loss",
    "zlib": "zlib",
    "reference": "Reference",
    "min_k": "Min-K%",
    "min_k_plus": "Min-K%++",
    "recall": "ReCaLL",
    "extraction": "Extraction",
}


def add_validation(report: Report, table: pd.DataFrame, scores: pd.DataFrame, seed: int) -> None:
    try:
        target = Target(table["member"], table["text"], seed=seed)
    except ValueError as error:
        raise NLAError(f"{error} Give more texts that differ.") from error
    blind = target.score(target.fit_words(table["text"].tolist()))
    found = {name: auc(scores[name], table["member"], target.groups) for name in NAMES if name in scores}
    best = max(found, key=lambda name: abs(found[name].value - 0.5))
    report.add({"auc": found | {"blind": blind}})
    told = clears(found[best], 0.5, len(found))
    lead = (
        f"{NAMES[best]} tells members best" if told else f"none is shown to tell members. {NAMES[best]} comes nearest"
    )
    report.finding = (
        f"Of {len(found)} scores, {lead}, with an AUC of {found[best]:.2f}. "
        f"The words alone, with no model, give {blind:.2f}."
    )
    if blind.low > 0.5:
        report.warnings.append(
            "Members and others differ in their words, so a score above a half is no evidence of memory. "
            "Take ground truth from a random split."
        )
    if told and found[best].value < 0.5:
        report.warnings.append("An AUC below a half leaks membership too: members look less familiar than other text.")
    bars = [
        Series.of("Scores", {NAMES[name]: own for name, own in found.items()}),
        Series.of("Control", {"Blind": blind}, True),
    ]
    report.figures.append(Figure("Telling members from others", "Chance is 0.5.", "bars", "", "AUC", bars))
