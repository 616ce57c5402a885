"""What probes found in a table."""

import numpy as np

from nla.data.labelled import Labelled
from nla.probes.layerwise import sweep
from nla.report.report import Report, Table


def add_columns(report: Report, table: Labelled, columns: dict[str, np.ndarray | list[str]]) -> None:
    if columns:
        fits = sweep(table.target, columns.items())
        scores, shuffled = fits.scores(), fits.scores(shuffled=True)
        report.add({"columns": scores})
        rows = [[name, f"{scores[name]:.2f}", f"{shuffled[name]:.2f}"] for name in columns]
        report.summaries.insert(
            1, Table("From other columns", "", ["Column", table.target.measure, "Shuffled labels"], rows)
        )


def finding(report: Report, target: str) -> str:
    own, measure = report.results["probes"]["activations"], report.results["measure"]
    score, gain = (report.estimate("probes", "activations", name) for name in ("score", "over_text_only"))
    shuffled = report.estimate("probes", "activations", "shuffled")
    if score.low <= max(shuffled.value, report.results["chance"]):
        return (
            f"No linear probe finds {target} in the activations: the held-out {measure} is {score:.2f}, and shuffled "
            f"labels give {shuffled:.2f}."
        )
    verdict = "more than" if gain.low > 0 else "less than" if gain.high < 0 else "about as much as"
    return (
        f"A linear probe finds {target} with a held-out {measure} of {score:.2f}, best at layer {own['layer']}, "
        f"position {own['position']}. That is {verdict} the text's words alone give, "
        f"{report.results['text_only']:.2f}. Shuffled labels give {shuffled.value:.2f}."
    )
