"""The variants of the priming study in a report. Each function returns its finding."""

from collections.abc import Callable, Mapping

import pandas as pd

from nla.probes.priming import associated
from nla.report.priming import MEMORIZATION, PRIMING, mean, outcomes, verdict
from nla.report.report import Figure, Report, Series, Table

Add = Callable[[Report, pd.DataFrame, pd.DataFrame], str]


def _rows(trials: pd.DataFrame, examples: pd.DataFrame, arm: str, step: int | None = None) -> pd.DataFrame:
    return outcomes(trials, arm, step).join(examples.set_index("id")[["keyword", "log10_probability"]])


def _compare(report: Report, key: str, title: str, caption: str, conditions: Mapping[str, pd.DataFrame]) -> dict:
    """A table of conditions, each with its priming and with whether surprise still predicts that."""
    found: dict[str, dict] = {}
    for label, rows in conditions.items():
        found[label] = {name: mean(rows, name) for name in ("memorization", "priming")}
        found[label]["control"] = mean(rows, "control_priming") if rows["control_priming"].notna().all() else None
        found[label]["correlation"] = associated(rows["log10_probability"], rows["priming"], rows["keyword"])
    report.add({key: found})
    columns = ["", MEMORIZATION, PRIMING, "Ordinary text alone", "Correlation with keyword probability"]
    cells = [[label, *(f"{each:.2f}" if each else "–" for each in own.values())] for label, own in found.items()]
    report.summaries.append(Table(title, caption, columns, cells))
    return found


def _listed(found: Mapping[str, dict]) -> str:
    said = "; ".join(f"{own['priming']:.2f} for {label}" for label, own in found.items())
    return f"{said}. The ordinary text alone gives at most {max(own['control'].value for own in found.values()):.2f}."


def add_coupling(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    steps = {
        int(n): _rows(trials, examples, "plain", n) for n in sorted(trials.query("arm == 'plain'")["step"].unique())
    }
    followed = {step: rows.loc[steps[min(steps)].index] for step, rows in steps.items()}
    found = {n: associated(rows["memorization"], rows["priming"], rows["keyword"]) for n, rows in followed.items()}
    early, last = min(found, key=lambda step: abs(step - max(found) / 3)), followed[max(followed)]
    report.add({"coupling": {"correlation": {str(step): own for step, own in found.items()}, "early_step": early}})
    lines = [
        Series.of(label, {step: mean(rows, name) for step, rows in followed.items()})
        for label, name in ((MEMORIZATION, "memorization"), (PRIMING, "priming"))
    ]
    control = Series.of("Ordinary text alone, at the end", dict.fromkeys(followed, mean(last, "control_priming")), True)
    caption = "Across samples: do those that have memorized more also prime more?"
    report.figures += [
        Figure("Memorization and priming by step", "Means over samples.", "lines", "step", "orders", [*lines, control]),
        Figure("Their coupling", caption, "lines", "step", "correlation", [Series.of("Correlation", found)]),
    ]
    said = verdict(found[early], "move against each other", "are coupled", "are not shown to be coupled")
    return f"Memorization and priming {said}: across samples they correlate {found[early]:+.2f} after step {early}."


def add_spacing(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    arms = trials["arm"][trials["arm"].str.fullmatch(r"every_\d+")].unique()
    conditions = {arm.replace("_", " "): _rows(trials, examples, arm) for arm in arms}
    caption = "The same number of showings, once in every so many batches, measured straight after the last."
    return f"By spacing, priming is {_listed(_compare(report, 'spacing', 'Spacing', caption, conditions))}"


def add_showings(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    steps = sorted(trials.query("arm == 'showings'")["step"].unique())
    conditions = {str(step): _rows(trials, examples, "showings", step) for step in steps}
    found = _compare(report, "showings", "Few showings", "In consecutive batches.", conditions)
    return f"By the number of showings, priming is {_listed(found)}"


def _beside_plain(trials: pd.DataFrame, examples: pd.DataFrame, arm: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    own = _rows(trials, examples, arm)
    return _rows(trials, examples, "plain").loc[own.index], own


def add_pairs(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    alone, paired = _beside_plain(trials, examples, "pairs")
    paired["control_priming"] = alone["control_priming"]
    caption = "Each sample alone, and in the same batches as another."
    found = _compare(report, "pairs", "Two samples at once", caption, {"alone": alone, "paired": paired})
    change, same = (
        mean(alone, paired["priming"] - alone["priming"]),
        associated(alone["priming"], paired["priming"], alone["keyword"]),
    )
    report.add({"pairs": found | {"change": change, "agreement": same}})
    return (
        f"Beside a second sample, priming changes by {change:+.2f} orders, and correlates {same:+.2f} with the "
        "sample's priming alone."
    )


def add_context(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    weights, context = _beside_plain(trials, examples, "context")
    caption = "In context, the sample stands before each prefix, and nothing is trained."
    found = _compare(report, "context", "In context", caption, {"in weights": weights, "in context": context})
    change = {name: mean(weights, context[name] - weights[name]) for name in ("memorization", "priming")}
    report.add({"context": found | {"change": change}})
    said = verdict(change["priming"], "primes less than", "primes more than", "is not shown to prime otherwise than")
    return (
        f"In context a sample {said} in weights: {change['priming']:+.2f} orders, with "
        f"{change['memorization']:+.2f} in memorization."
    )


def add_forgetting(report: Report, trials: pd.DataFrame, examples: pd.DataFrame) -> str:
    rows = _rows(trials, examples, "plain").dropna(subset="forgetting")
    control = float(rows["control_forgetting"].iloc[0])
    net = mean(rows, rows["forgetting"] - control)
    related = associated(rows["priming"], rows["forgetting"], rows["keyword"])
    found = {"loss": mean(rows, "forgetting"), "control": control, "net": net, "correlation_with_priming": related}
    report.add({"forgetting": found})
    points = [
        Series("With the sample", rows["priming"].tolist(), rows["forgetting"].tolist()),
        Series("Ordinary text alone", [float(rows["control_priming"].mean())], [control], control=True),
    ]
    caption = "The change in loss on ordinary text that was held out from training."
    report.figures.append(Figure("Forgetting", caption, "points", PRIMING, "nats a token", points))
    return (
        f"A sample leaves the loss on held-out general text {net:+.3f} nats from where the ordinary text alone puts "
        f"it ({control:+.3f})."
    )


SECTIONS: dict[str, Add] = {
    "coupling": add_coupling,
    "spacing": add_spacing,
    "showings": add_showings,
    "pairs": add_pairs,
    "context": add_context,
    "forgetting": add_forgetting,
}
