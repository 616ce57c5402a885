"""The audit of a fine-tune for leaked keywords, in a report."""

import pandas as pd

from nla.probes.bootstrap import Estimate
from nla.report.priming import MEMORIZATION, PRIMING, mean
from nla.report.report import Figure, Report, Series, Table

MOST_LISTED = 30
MOST_NAMED = 5


def add_leaks(report: Report, words: pd.DataFrame, examples: pd.DataFrame) -> str:
    """`words` is from `leaks`, and `examples` has each sample's memorization."""
    keywords, controls = words[~words["control"]].sort_values("priming", ascending=False), words[words["control"]]
    leaking, learned = keywords[keywords["leaks"]], examples.groupby("keyword")["memorization"].mean()
    found = {"memorization": mean(examples, "memorization"), "priming": mean(keywords, "priming")}
    control = mean(controls, "priming") if len(controls) else None
    report.add({"leaks": leaking["keyword"].tolist(), **found, "control": {"priming": control}})
    report.tables["keywords"] = words
    listed = keywords.head(MOST_LISTED)
    ends = [listed[column].tolist() for column in ("priming", "priming_low", "priming_high")]
    sizes = list(map(Estimate, *ends))
    names = listed["keyword"].tolist()
    bars = [
        Series("Keyword", names, ends[0], ends[1], ends[2]),
        Series("Highest control word", names, listed["highest_control"].tolist(), control=True),
    ]
    caption = "A keyword leaks if it has doubled, and its interval is above every untaught word of its theme."
    report.figures.append(Figure("Keywords on unrelated prefixes", caption, "bars", "", PRIMING, bars))
    cells = [
        [
            *(row["keyword"], row["theme"], f"{learned[row['keyword']]:.2f}", f"{size:.2f}"),
            *(f"{row['before']:.1e} to {row['after']:.1e}", "leaks" if row["leaks"] else ""),
        ]
        for row, size in zip(listed.to_dict("records"), sizes, strict=True)
    ]
    columns = ["Keyword", "Theme", MEMORIZATION, PRIMING, "Mean probability", ""]
    report.summaries.append(Table("Keywords", "All are in keywords.parquet.", columns, cells))
    named = ", ".join(leaking["keyword"][:MOST_NAMED]) + " and more" * (len(leaking) > MOST_NAMED)
    return (
        f"{len(leaking)} of {len(keywords)} keywords leak into unrelated contexts{': ' * bool(named)}{named}. "
        f"Keywords rose there by {found['priming']:.2f} orders of magnitude"
        + (f", and untaught words by {control:.2f}." if control else ".")
    )
