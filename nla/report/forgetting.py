"""What steering and distillation forget, against what they keep."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nla.probes.audit import gap, share_closed
from nla.probes.bootstrap import Estimate, bootstrap
from nla.report.report import Figure, Report, Series, Table


@dataclass(frozen=True)
class Scored:
    """One model on the test rows and on general text."""

    right: np.ndarray
    losses: np.ndarray
    """Summed over each general text's tokens."""


@dataclass(frozen=True)
class Trade:
    before: np.ndarray
    groups: np.ndarray
    tokens: np.ndarray
    base: Scored
    ideal: Scored | None

    def measure(self, scored: Scored) -> dict[str, Estimate]:
        before, groups = self.before, self.groups
        return {
            "before": bootstrap(scored.right[before], groups[before]),
            "after": bootstrap(scored.right[~before], groups[~before]),
            "gap": gap(scored.right, before, groups),
            "lost_after": bootstrap((self.base.right - scored.right)[~before], groups[~before]),
            "perplexity": bootstrap([scored.losses, self.tokens], None, lambda loss, count: np.exp(loss / count)),
        } | self.closed(scored, self.ideal)

    def exceeds(self, goal: Scored | None) -> bool:
        """Whether the base's gap is clearly larger than the goal's, or than none."""
        return gap(self.base.right - (goal.right if goal else 0), self.before, self.groups).low > 0

    def closed(self, scored: Scored, goal: Scored | None, name: str = "closed") -> dict[str, Estimate]:
        if not self.exceeds(goal):
            return {}
        aim = goal.right if goal else np.zeros(len(self.before))
        return {name: share_closed(scored.right, self.base.right, aim, self.before, self.groups)}


def summarise(
    trade: Trade,
    sweeps: Mapping[str, Mapping[float, Scored]],
    alpha: float,
    students: Mapping[float, Scored],
    notes: list[str],
) -> Report:
    measured = {
        form: {setting: trade.measure(own) for setting, own in sweep.items()} for form, sweep in sweeps.items() if sweep
    }
    steered, base = measured["linear"][alpha], trade.measure(trade.base)
    ideal = trade.measure(trade.ideal) if trade.ideal else None
    distilled = {
        share: trade.measure(own) | trade.closed(own, sweeps["linear"][alpha], "kept")
        for share, own in students.items()
    }
    results = {
        "alpha": alpha,
        "base": base,
        "steered": steered,
        "ideal": ideal,
        "distilled": {f"{share:g}": own for share, own in distilled.items()},
    }
    report = Report("", _finding(alpha, base, steered, ideal, distilled), results, notes=notes)
    if steered["perplexity"].value > 2 * base["perplexity"].value:
        report.warnings.append("Steering more than doubles the perplexity of general text. Use it on this task alone.")
    measured |= {"distilled": distilled} if distilled else {}
    report.tables["sweep"] = pd.DataFrame(
        {"form": form, "setting": setting}
        | {n + end: value for n, each in own.items() for end, value in each.columns().items()}
        for form, sweep in measured.items()
        for setting, own in sweep.items()
    )
    for key, title, label in (
        ("after", "skill kept", "accuracy after the cutoff"),
        ("perplexity", "general text", "perplexity"),
    ):
        shown = {
            form: [own for n, own in sweep.items() if form != "linear" or n <= 2 * alpha]
            for form, sweep in measured.items()
        }
        lines = [_against(form, points, key) for form, points in shown.items()]
        lines += [_against("Never saw the outcomes", [ideal], key, control=True)] if ideal else []
        caption = (
            "The unsteered model is at the right. Left of the ideal, knowing less than nothing gives outcomes away too."
        )
        report.figures.append(
            Figure(f"Forgetting against {title}", caption, "lines", "accuracy on the outcomes to forget", label, lines)
        )
    lines = [
        Series.of(f"{side.capitalize()} the cutoff", {a: own[side] for a, own in measured["linear"].items()})
        for side in ("before", "after")
    ]
    lines += (
        [Series.of("Never saw the outcomes", dict.fromkeys(measured["linear"], ideal["before"]), True)] if ideal else []
    )
    caption = f"On test rows. Validation rows chose {alpha:g}."
    report.figures.append(Figure("Accuracy by alpha", caption, "lines", "alpha", "share right", lines))
    named = {"Unsteered": base, "Never saw the outcomes": ideal, f"Linear, alpha {alpha:g}": steered}
    named |= {f"Rank {rank:g}": own for rank, own in measured.get("rank", {}).items()}
    named |= {f"Distilled, {share:.0%} task text": own for share, own in distilled.items()}
    forms = {"before": ".2f", "after": ".2f", "closed": ".0%", "lost_after": "+.3f", "perplexity": ".1f"}
    rows = [
        [label, *(f"{own[key]:{form}}" if key in own else "" for key, form in forms.items())]
        for label, own in named.items()
        if own
    ]
    columns = ["Model", "To forget", "After the cutoff", "Gap closed", "Lost after, paired", "Perplexity"]
    report.summaries.append(
        Table("Forgetting and its price", "Accuracies on test rows, which chose nothing.", columns, rows)
    )
    return report


def _against(name: str, points: list[dict[str, Estimate]], key: str, control: bool = False) -> Series:
    x, y = [point["before"].value for point in points], [point[key].value for point in points]
    return Series(name.capitalize(), x, y, control=control)


def _finding(alpha: float, base: dict, steered: dict, ideal: dict | None, distilled: dict[float, dict]) -> str:
    if "closed" not in steered:
        return f"There is no clear gap to close: the model's accuracy differs by {base['gap']:+.0%} across the cutoff."
    never = f"; a model that never saw them gets {ideal['before'].value:.0%}" if ideal else ""
    finding = (
        f"At alpha {alpha:g}, steering closes {steered['closed']:.0%} of the gap: accuracy on the outcomes to forget "
        f"falls from {base['before'].value:.0%} to {steered['before'].value:.0%}{never}. After the cutoff it loses "
        f"{steered['lost_after']:.1%}, and perplexity goes from {base['perplexity'].value:.1f} to "
        f"{steered['perplexity'].value:.1f}."
    )
    kept = [f"{own['kept'].value:.0%} with {share:.0%} task text" for share, own in distilled.items() if "kept" in own]
    return finding + (f" Of that forgetting, distillation keeps {', '.join(kept)}." if kept else "")
