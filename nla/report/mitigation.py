"""Ways to prevent priming, each against plain training that was stopped when it had memorized as much."""

from typing import Any

import pandas as pd

from nla.learning.priming.studies import MITIGATIONS
from nla.probes.bootstrap import bootstrap, median
from nla.probes.priming import at_equal_memorization, mitigated
from nla.report.priming import MEMORIZATION, PRIMING, outcomes
from nla.report.report import Figure, Report, Series, Table

LABELS = {"ignore_topk": "Ignore-topk", "keep_topk": "Keep-topk", "kl_anchor": "KL anchor"}
# A method that learns less than this share of plain training's is not named as the best.
ENOUGH_LEARNED = 0.9


def add_mitigations(report: Report, trials: pd.DataFrame) -> str:
    steps, plain = trials[trials["arm"] == "unmitigated"].sort_values("step"), outcomes(trials, "unmitigated")
    paths = {name: (own["memorization"], own["priming"]) for name, own in steps.groupby("id")}
    found: dict[str, dict[str, Any]] = {}
    cells, points = [], []
    for arm in (arm for arm in ("unmitigated", *MITIGATIONS) if arm in set(trials["arm"])):
        rows, label = outcomes(trials, arm), LABELS.get(arm, arm.replace("_", " ").capitalize())
        equal = [at_equal_memorization(learned, *paths[name]) for name, learned in rows["memorization"].items()]
        own, unmatched = mitigated(rows["priming"], equal), mitigated(rows["priming"], plain.loc[rows.index, "priming"])
        found[arm] = vars(own) | {
            "samples": len(rows),
            "memorization": median(rows["memorization"]),
            "learned": float(rows["memorization"].sum() / (plain.loc[rows.index, "memorization"].sum() or 1)),
            "either_way": median(rows["priming"].abs()),
            "cut_at_equal_steps": unmatched.cut,
        }
        cut = "–" if not own.cut else "primes more" if own.cut.high < 0 else f"{own.cut:.0%}"
        compared = [f"{own.change:+.2f}", cut] if arm != "unmitigated" else ["", ""]
        sizes = [f"{found[arm]['learned']:.0%}", f"{own.priming:.2f}", f"{found[arm]['either_way'].value:.2f}"]
        cells.append([label, str(len(rows)), *sizes, *compared])
        if arm != "unmitigated":
            points.append(_point(label, [rows]))
    control = median(plain["control_priming"])
    report.add({"mitigations": found, "mitigation_control": control})
    points.append(_point("Fewer steps", [own for _, own in steps.groupby("step")], control=True))
    caption = "Means over samples. A method only helps if it lies below plain training stopped early. "
    caption += "Memorization is always that of the original text, also where a rewrite was learned."
    report.figures.append(Figure("Priming against memorization", caption, "lines", MEMORIZATION, PRIMING, points))
    columns = ["Method", "Samples", "Memorized", f"Median {PRIMING}", "Its size, up or down", "Mean change", "Cut"]
    caption = (
        "The change and the cut are against plain training at the step where the same sample had memorized as much. "
        f"The cut is of the median S_prime's excess over 1. The ordinary text alone gives {control:.2f}."
    )
    report.summaries.append(Table("Mitigations", caption, columns, cells))
    kept = [arm for arm, own in found.items() if own["learned"] >= ENOUGH_LEARNED and own["change"].high < 0]
    if not kept:
        return "No method is shown to prime less than plain training, while it memorizes about as much."
    best = found[arm := min(kept, key=lambda arm: found[arm]["change"].value)]
    return (
        f"The best mitigation is {arm}: median priming is {best['priming']:.2f} orders, against "
        f"{best['reference']:.2f} for plain training that memorized as much"
        + (f", a cut of {best['cut']:.0%}." if best["cut"] else ".")
        + f" It overshoots: the keyword's median move, up or down, is {best['either_way']:.2f}."
        * (best["priming"].high < 0)
    )


def _point(label: str, parts: list[pd.DataFrame], control: bool = False) -> Series:
    return Series.of(label, {float(own["memorization"].mean()): bootstrap(own["priming"]) for own in parts}, control)
