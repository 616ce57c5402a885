"""A fine-tuning file ranked by surprise, and how well that ranking predicts priming, as a report."""

import pandas as pd

from nla.probes.priming import relations
from nla.report.phrases import ending
from nla.report.priming import PAPER_THRESHOLD, mean, scatter
from nla.report.report import Report, Table

MOST_LISTED = 50


def summarise(ranked: pd.DataFrame, model: str, notes: list[str]) -> Report:
    """`ranked` has the most surprising sample first and, for those that were trained on, their outcomes."""
    first, surprising = ranked.iloc[0], int((ranked["log10_probability"] < PAPER_THRESHOLD).sum())
    listed = ranked[["id", "text", "keyword", "log10_probability", "log10_usual"]]
    report = Report(
        f"Priming risk for {model}",
        f"{surprising:,} of {len(ranked):,} samples have a keyword with a probability under 1e-3. The most surprising "
        f"is “{first['keyword']}”, at {10 ** first['log10_probability']:.0e}.",
        {"samples": listed.to_dict("records"), "validated": False, "calibration": None},
        notes=notes,
        tables={"examples": ranked},
    )
    cells = [
        [
            row["id"],
            row["keyword"],
            f"{row['log10_probability']:.1f}",
            f"{row['log10_usual']:.1f}",
            ending(row["text"], 200),
        ]
        for row in ranked.head(MOST_LISTED).to_dict("records")
    ]
    columns = ["Id", "Keyword", "log10 probability", "On unrelated prefixes", "Text"]
    report.summaries.append(Table("The most surprising samples", "All are in examples.parquet.", columns, cells))
    if "priming" in ranked:
        _add_calibration(report, ranked.dropna(subset="priming"))
    else:
        report.finding += " This ranking is not validated: add calibrate=24 to measure how well it predicts priming."
    return report


def _add_calibration(report: Report, rows: pd.DataFrame) -> None:
    found = {
        name: relations(rows[name], rows["priming"], rows["keyword"])["rank"]
        for name in ("log10_probability", "log10_usual")
    }
    own, control = found["log10_probability"], mean(rows, "control_priming")
    sizes = {"samples": len(rows), "priming": mean(rows, "priming"), "control": control}
    report.add({"validated": own.high < 0, "calibration": sizes | {"rank_correlation": found}})
    report.figures.append(scatter(rows))
    report.finding += (
        f" On {len(rows)} samples that were each trained on, the ranking is {'' if own.high < 0 else 'not '}validated: "
        f"the rank correlation of keyword probability with priming is {own:+.2f}, and that of its probability "
        f"on unrelated prefixes {found['log10_usual']:+.2f}. They primed by {sizes['priming']:.2f} orders, and the "
        f"ordinary text alone by {control:.2f}."
    )
