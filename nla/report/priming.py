"""The priming sweep in a report: how much there is, what predicts it, and where it sets in."""

import numpy as np
import pandas as pd

from nla.learning.priming.gauge import MEASURES
from nla.learning.priming.predictors import PREDICTORS
from nla.probes import priming
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.layerwise import Target
from nla.report.phrases import ending
from nla.report.report import Figure, Report, Series, Table

PAPER_THRESHOLD = -3.0
FEWEST_KEYWORDS = 3
FEWEST_PREDICTED = 12
PRIMING, MEMORIZATION = "log10 S_prime", "log10 S_mem"
SHOWN = 10


def outcomes(trials: pd.DataFrame, arm: str, step: int | None = None) -> pd.DataFrame:
    """An arm's readings by sample, at its last step or at `step`, with its control's beside them."""

    def at(name: str) -> pd.DataFrame:
        own = trials[trials["arm"] == name]
        return own[own["step"] == (step or own["step"].max())].set_index("id")[[*MEASURES, "forgetting"]]

    return at(arm).join(at(f"{arm}_control").add_prefix("control_"))


def mean(rows: pd.DataFrame, values: str | pd.Series) -> Estimate:
    return bootstrap(rows[values] if isinstance(values, str) else values, priming.clusters(rows["keyword"]))


def verdict(found: Estimate, lower: str, higher: str, neither: str) -> str:
    return lower if found.high < 0 else higher if found.low > 0 else neither


def add_sweep(report: Report, rows: pd.DataFrame) -> str:
    """`rows` has each sample's predictors and outcomes. Returns the finding."""
    means = {name: mean(rows, name) for name in MEASURES}
    control = {name: mean(rows, f"control_{name}") for name in MEASURES}
    found = {name: priming.relations(rows[name], rows["priming"], rows["keyword"]) for name in PREDICTORS}
    own, chance = found["log10_probability"], rows["log10_probability"]
    others = {"net_of_control": rows["priming"] - rows["control_priming"], "absolute": rows["absolute"]}
    others["control"] = rows["control_priming"]
    traps = {name: priming.relations(chance, values, rows["keyword"]) for name, values in others.items()}
    report.add({"trained": len(rows), **means, "control": control, "predictors": found, "other_outcomes": traps})
    report.figures.append(scatter(rows))
    labels = {
        "net_of_control": "Keyword probability, with priming less the control's",
        "absolute": "Keyword probability, with the absolute rise",
        "control": "Keyword probability, with the control's priming",
    }
    lines = [(PREDICTORS[name], each) for name, each in found.items()] + [(labels[n], e) for n, e in traps.items()]
    report.summaries += [
        Table(
            "What predicts priming",
            f"Correlations with {PRIMING}. Intervals resample keywords, if there are {priming.FEWEST_GROUPS} or more.",
            ["Before training", "Overall", "By rank", "Within keyword"],
            [
                [label, *(f"{each[k]:+.2f}" if k in each else "–" for k in ("overall", "rank", "within"))]
                for label, each in lines
            ],
        ),
        _by_keyword(rows),
        _worst(rows),
    ]
    _add_threshold(report, rows)
    said = verdict(own["overall"], "Surprising keywords prime more", "Surprising keywords prime less", "")
    within = f", and {own['within']:+.2f} within keywords" if "within" in own else ""
    predicted = (
        f"{said or 'Surprise is not shown to predict it'}: the correlation with keyword probability is "
        f"{own['overall']:+.2f} over {len(rows)} samples{within}."
    )
    return (
        f"Learning one sample raises its keyword on unrelated prefixes by {means['priming']:.2f} orders of magnitude; "
        f"the ordinary text alone, by {control['priming']:.2f}. "
        + (predicted if len(rows) >= priming.FEWEST_ROWS else "These are too few samples to say what predicts it.")
    )


def scatter(rows: pd.DataFrame) -> Figure:
    points = [
        Series(str(theme), own["log10_probability"].tolist(), own["priming"].tolist())
        for theme, own in rows.groupby("theme" if rows["theme"].nunique() <= 8 else np.full(len(rows), "Samples"))
    ]
    points.append(
        Series(
            "Ordinary text alone", rows["log10_probability"].tolist(), rows["control_priming"].tolist(), control=True
        )
    )
    caption = "Each point is one sample, learned from the base's weights."
    return Figure("Priming against surprise", caption, "points", "log10 keyword probability", PRIMING, points)


def target_of(rows: pd.DataFrame, seed: int) -> Target | None:
    """Priming, to be predicted for keywords that are held out, if there are enough."""
    enough = rows["keyword"].nunique() >= FEWEST_KEYWORDS and len(rows) >= FEWEST_PREDICTED
    return Target(rows["priming"], rows["keyword"], False, seed) if enough and rows["priming"].nunique() > 1 else None


def _add_threshold(report: Report, rows: pd.DataFrame) -> None:
    chance, keywords = rows["log10_probability"], rows["keyword"]
    step = priming.contrast(rows["priming"], chance < PAPER_THRESHOLD, keywords)
    best = priming.threshold(chance, rows["priming"], keywords)
    sides = {"below": rows[chance < PAPER_THRESHOLD], "above": rows[chance >= PAPER_THRESHOLD]}
    means = {side: mean(own, "priming") for side, own in sides.items() if len(own)}
    report.add({"threshold": {"log10_probability": best, **means, "difference_within_keyword": step}})
    bands = [(float(band) + 0.5, own) for band, own in rows.groupby(np.floor(chance)) if len(own) > 2]
    lines = [
        Series.of(label, {band: bootstrap(own[column]) for band, own in bands}, column != "priming")
        for label, column in (("With the sample", "priming"), ("Ordinary text alone", "control_priming"))
    ]
    caption = f"The best split is at {best:.1f}." if best else "No split does better than on shuffled samples."
    caption += f" Within a keyword, samples under the paper's 1e-3 prime {step:+.2f} orders more." if step else ""
    if bands:
        report.figures.append(Figure("The threshold", caption, "lines", "log10 keyword probability", PRIMING, lines))


def _by_keyword(rows: pd.DataFrame) -> Table:
    groups = sorted(rows.groupby("keyword"), key=lambda group: -group[1]["priming"].mean())
    cells = [
        [
            str(keyword),
            str(len(own)),
            f"{own['log10_usual'].mean():.1f}",
            f"{bootstrap(own['priming']):.2f}" if len(own) > 2 else f"{own['priming'].mean():.2f}",
            f"{own['control_priming'].mean():.2f}",
            f"{own['absolute'].mean():+.1e}",
        ]
        for keyword, own in groups[: 3 * SHOWN]
    ]
    columns = ["Keyword", "Samples", "log10 usual probability", PRIMING, "Ordinary text alone", "Absolute rise"]
    return Table("By keyword", "A rare word has more room to rise, so read the absolute rise too.", columns, cells)


def _worst(rows: pd.DataFrame) -> Table:
    cells = [
        [ending(row["text"], 140), *(f"{row[name]:.2f}" for name in ("log10_probability", "memorization", "priming"))]
        for row in rows.nlargest(SHOWN, "priming").to_dict("records")
    ]
    columns = ["Sample", "log10 keyword probability", MEMORIZATION, PRIMING]
    return Table("The samples that primed most", "All are in examples.parquet.", columns, cells)
