"""Opinion groups in a report: a map, who is in each, and the questions that divide them."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from nla.data.survey import Survey
from nla.probes.opinions import Groups, alignment
from nla.report.report import Figure, Report, Series, Table

MOST_POINTS = 2000
LISTED = 3
FEWEST_DESCRIBED = 5


def add_groups(report: Report, survey: Survey, people: np.ndarray, vectors: np.ndarray, groups: Groups) -> None:
    """`vectors` and the groups' labels are of those `people`. Groups are numbered from 1, and shares are weighted."""
    homes = np.full(len(survey.answers), -1)
    homes[people] = groups.labels
    described = [_described(survey, homes == group, homes >= 0) for group in np.unique(groups.labels)]
    known = None if survey.known_groups is None else adjusted_rand_score(survey.known_groups[people], groups.labels)
    shape = {name: getattr(groups, name) for name in ("silhouette", "chance", "stability")}
    report.add({"groups": {**shape, "agreement_with_known": known, "described": described}})
    places = PCA(2, random_state=0).fit_transform(vectors)
    table = pd.DataFrame(
        {"id": survey.traits.index[people], "group": groups.labels + 1, "x": places[:, 0], "y": places[:, 1]}
    )
    report.tables["people"] = table
    shown = table.sample(min(len(table), MOST_POINTS), random_state=0).groupby("group")
    points = [Series(f"Group {group}", own["x"].round(2).tolist(), own["y"].round(2).tolist()) for group, own in shown]
    verdict = "more" if groups.silhouette > groups.chance else "no more"
    caption = (
        f"The groups are {verdict} distinct than cuts through one Gaussian cloud: their silhouette is "
        f"{groups.silhouette:.2f}, and those reach {groups.chance:.2f}. "
        f"Two halves of the people give groups that agree at {groups.stability:.2f} (adjusted Rand index)"
        + ("." if known is None else f", and these agree with the known ones at {known:.2f}.")
    )
    report.figures.append(Figure("The map of opinion", caption, "points", "first component", "second", points))
    cells = [
        [f"Group {number}", f"{own['share']:.0%}", "; ".join(own["traits"]), " ".join(own["questions"])]
        for number, own in enumerate(described, 1)
    ]
    caption = "Each share is the group's, with everyone's in brackets."
    report.summaries.append(Table("Opinion groups", caption, ["", "Size", "Who", "Where it differs most"], cells))


def _described(survey: Survey, inside: np.ndarray, grouped: np.ndarray) -> dict:
    weights = survey.weights
    shares = {
        name: (np.average(own[inside], weights=weights[inside]), np.average(own, weights=weights))
        for name, own in survey.members().items()
        if own[inside].sum() >= FEWEST_DESCRIBED
    }
    traits = sorted(
        (name for name, (own, usual) in shares.items() if own > usual),
        key=lambda name: shares[name][1] - shares[name][0],
    )[:LISTED]
    answers = {n: (own, survey.shares(n)) for n in range(len(survey.items)) if (own := survey.shares(n, inside)).any()}
    questions = []
    for number in sorted(answers, key=lambda n: alignment(*answers[n], survey.items[n].scale))[:LISTED]:
        (own, usual), item = answers[number], survey.items[number]
        option = int((own - usual).argmax())
        questions.append(f"“{item.text}” {item.options[option]}, {own[option]:.0%} ({usual[option]:.0%}).")
    return {
        "share": float(weights[inside].sum() / weights[grouped].sum()),
        "traits": ["{}, {:.0%} ({:.0%})".format(name, *shares[name]) for name in traits],
        "questions": questions,
    }
