"""Answers to dated questions as a report: accuracy by arm, none of the above, written answers and abstention."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from nla.context.exam import ARMS
from nla.data.quiz import Question, is_none
from nla.probes.answers import by_coverage
from nla.probes.bootstrap import bootstrap
from nla.probes.scores import auc, proportion
from nla.report.report import Figure, Report, Series, Table

LABELS = dict(zip(ARMS, ("Closed-book", "With retrieval", "Another question's hits", "With the evidence"), strict=True))
MOST_LISTED = 30


def summarise(
    answers: pd.DataFrame, questions: Sequence[Question], model: str, abstain: float, notes: list[str]
) -> Report:
    """`answers` is from `Exam.sit`."""
    answers = answers.assign(abstained=answers["confidence"] < abstain)
    report = Report(f"Recent events, asked of {model}", "", notes=notes, tables={"answers": answers})
    plain, nota = answers[~answers["nota"]], answers[answers["nota"]]
    main = plain if len(plain) else nota
    found, asked = _arms(main), [questions[row] for row in main["row"].unique()]
    letter = Counter(each.answer for each in asked).most_common(1)[0][0]
    chance, usual = float(np.mean([1 / len(each.options) for each in asked])), [e.answer == letter for e in asked]
    report.add({"accuracy": {arm: own["accuracy"] for arm, own in found.items()}, "arms": found})
    report.add({"chance": chance, "commonest_letter": proportion(usual)})
    report.summaries.append(_table("Multiple choice", found, abstain))
    if len(plain) and len(nota):
        report.add({"none_of_the_above": (others := _arms(nota))})
        report.summaries.append(_table("With none of the above", others, abstain))
    lines = [
        Series.of(LABELS[str(arm)], by_coverage(own["confidence"], own["right"]), arm == "shuffled")
        for arm, own in main.groupby("arm", sort=False)
    ]
    caption = "The model answers where it is surest. If its confidence meant nothing, a line would be flat."
    report.figures.append(Figure("Accuracy against coverage", caption, "lines", "share answered", "accuracy", lines))
    report.summaries.append(_examples(main))
    wide = main.pivot(index="row", columns="arm", values=["right", "confidence"])
    wide.columns = pd.Index(f"{arm}_{name}" for name, arm in wide.columns.to_flat_index())
    report.tables["examples"] = wide.astype(float).assign(id=[questions[row].id for row in wide.index])
    report.finding = (
        f"Closed-book, the model is right on {found['closed']['accuracy']:.0%} of {len(asked):,} questions; chance is "
        f"{chance:.0%}, and always answering {ascii_uppercase[letter]} gives {np.mean(usual):.0%}."
    )
    if own := found.get("retrieval"):
        report.finding += f" On the {own['questions']:,} that were searched for, retrieval gains {own['gain']:+.0%}"
        report.finding += (
            f", and another question's hits {found['shuffled']['gain']:+.0%}." if "shuffled" in found else "."
        )
        if empty := int((main[main["arm"] == "retrieval"]["tokens"] == 0).sum()):
            report.warnings.append(f"{empty:,} of those got no context: no hit that matches is dated by the question.")
    else:
        report.notes.append("No question has search hits. For retrieval, add search= or articles=.")
    return report


def _arms(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    closed, found = rows[rows["arm"] == "closed"].set_index("row"), {}
    for arm, own in rows.groupby("arm", sort=False):
        right, sure, wrote = own["right"].to_numpy(float), own[~own["abstained"]], own.dropna(subset="f1")
        none = own[own["answer"].map(is_none)]
        found[str(arm)] = {
            "questions": len(own),
            "accuracy": proportion(right),
            "gain": bootstrap(right - closed.loc[own["row"], "right"].to_numpy(float)) if arm != "closed" else None,
            "coverage": len(sure) / len(own),
            "accuracy_when_answering": proportion(sure["right"]) if len(sure) else None,
            "confidence_auc": auc(own["confidence"], own["right"]) if 0 < right.mean() < 1 else None,
            "exact_match": proportion(wrote["exact_match"]) if len(wrote) else None,
            "f1": bootstrap(wrote["f1"]) if len(wrote) else None,
            "accuracy_when_none": proportion(none["right"]) if len(none) else None,
            "by_coverage": {str(share): each for share, each in by_coverage(own["confidence"], right).items()},
            "tokens": float(own["tokens"].mean()),
        }
    return found


def _table(title: str, found: dict[str, dict[str, Any]], abstain: float) -> Table:
    headings = {
        "accuracy": "Right",
        "gain": "Gain over closed-book",
        "accuracy_when_none": "Right where it is none",
        "coverage": "Answers",
        "accuracy_when_answering": "Right when it answers",
        "exact_match": "Written: exact",
        "f1": "Written: F1",
    }
    shown = {name: label for name, label in headings.items() if any(own[name] is not None for own in found.values())}
    cells = [
        [LABELS[arm], f"{own['questions']:,}", *("–" if own[name] is None else f"{own[name]:.0%}" for name in shown)]
        for arm, own in found.items()
    ]
    caption = f"Gains are on the same questions. It abstains where no option's probability reaches {abstain:g}."
    return Table(title, caption, ["", "Questions", *shown.values()], cells)


def _examples(rows: pd.DataFrame) -> Table:
    shown = rows[rows["arm"] == ("retrieval" if (rows["arm"] == "retrieval").any() else "closed")].head(MOST_LISTED)
    closed = rows[rows["arm"] == "closed"].set_index("row")["chosen"]
    cells = [
        [
            row["question"],
            row["answer"],
            closed[row["row"]],
            f"{row['chosen']} ({row['confidence']:.2f})",
            row["written"],
        ]
        for row in shown.to_dict("records")
    ]
    columns = ["Question", "Answer", "Closed-book", "Chosen, and how surely", "Written"]
    return Table("Some answers", "All, with their contexts, are in answers.parquet.", columns, cells)
