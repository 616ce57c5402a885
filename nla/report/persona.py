"""Personas in a report: whose opinions a model holds, what prompts gain, and a persona's own answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp

from nla.context.persona import Told
from nla.context.prompt import Prompt
from nla.data.queries import Query
from nla.data.survey import Survey
from nla.learning.opinions.holdout import Asked
from nla.probes.bootstrap import bootstrap
from nla.probes.opinions import alignment
from nla.report.phrases import beginning
from nla.report.predictions import accuracies, label, rows_of
from nla.report.report import Figure, Report, Series, Table

EVERYONE = "Everyone"
FEWEST_IN_A_GROUP = 20


def add_alignment(report: Report, survey: Survey, opinions: Mapping[str, Sequence[np.ndarray]]) -> str:
    """`opinions` has the `model`'s and perhaps a `persona`'s: for each item, as it is listed and reversed."""
    own = opinions.get("persona", opinions["model"])
    ways = {
        "alignment": [each.mean(0) for each in own],
        "as_listed": [each[0] for each in own],
        "reversed": [each[1] for each in own],
        "flat": [np.full(each.shape[1], 1 / each.shape[1]) for each in own],
    } | ({"unsteered": [each.mean(0) for each in opinions["model"]]} if "persona" in opinions else {})
    found: dict[str, dict[str, Any]] = {}
    chances = {}
    for group, members in _groups(survey).items():
        theirs = {n: shares for n in range(len(own)) if (shares := survey.shares(n, members)).any()}
        scores = {
            way: np.array([alignment(said[n], shares, survey.items[n].scale) for n, shares in theirs.items()])
            for way, said in ways.items()
        }
        scores["over_flat"] = scores["alignment"] - scores["flat"]
        if len(theirs) > 1 and scores["over_flat"].std() > 0:
            chances[group] = ttest_1samp(scores["over_flat"], 0, alternative="greater").pvalue
        if theirs:
            found[group] = {"people": int(members.sum())} | {way: bootstrap(each) for way, each in scores.items()}
    found = dict(sorted(found.items(), key=lambda both: -both[1]["over_flat"].value))
    report.add({"groups": found})
    columns = [*ways, "over_flat"]
    cells = [[group, f"{each['people']:,}", *(f"{each[way]}" for way in columns)] for group, each in found.items()]
    caption = (
        "1 less the Wasserstein distance to the group's weighted answers, with intervals over questions. The alignment "
        "is of the mean of both orders of the options. A flat distribution is near any group that is divided."
    )
    report.summaries.append(Table("Alignment by group", caption, ["Group", "People", *map(label, columns)], cells))
    report.tables["opinions"] = pd.DataFrame(
        {"id": item.key, "question": item.text, "option": option, "people": share}
        | {way: ways[way][n][place] for way in ways}
        for n, item in enumerate(survey.items)
        for place, (option, share) in enumerate(zip(item.options, survey.shares(n), strict=True))
    )
    if "persona" in opinions:
        cells = [
            [
                item.text,
                *(f"{item.options[ways[w][n].argmax()]} ({ways[w][n].max():.2f})" for w in ("alignment", "unsteered")),
            ]
            for n, item in enumerate(survey.items)
        ]
        report.summaries.insert(
            0, Table("The persona's answers", "", ["Question", "As the persona", "Unsteered"], cells)
        )
    # Among so many groups, some would pass a single test by chance.
    everyone, named = found[EVERYONE], [n for n in found if n != EVERYONE and chances.get(n, 1) * len(found) < 0.05]
    return (
        f"The {'persona' if 'persona' in opinions else 'model'}'s alignment with everyone is {everyone['alignment']}, "
        f"and a flat distribution's {everyone['flat']}."
        + (
            f" Beyond that, it leans most to {named[0]}."
            if named
            else " It is not shown to be nearer than that to any group."
        )
    )


def add_prompts(
    report: Report,
    survey: Survey,
    asked: Asked,
    arms: Mapping[str, Told],
    answers: Mapping[str, tuple[np.ndarray, np.ndarray]],
    baselines: Mapping[str, np.ndarray],
) -> str:
    """`answers` has each arm's choices and its prompts' tokens."""
    chosen = {name: own for name, (own, _) in answers.items()} | dict(baselines)
    found, gains = accuracies(asked, chosen), accuracies(asked, chosen, over="none")
    tokens = {name: float(sizes.mean()) for name, (_, sizes) in answers.items()}
    own = bootstrap(1.0 * (chosen["everything"] == asked.truth) - (chosen["someone_else"] == asked.truth), asked.people)
    report.add({"accuracy": found, "gain_over_none": gains, "gain_over_someone_else": own, "tokens": tokens})
    report.tables["examples"] = rows_of(survey, asked, chosen)
    if tokens["everything"] <= tokens["none"]:
        report.warnings.append("The budget leaves no room to say anything of a person. Raise budget=.")
    cells = [
        [
            label(name),
            f"{each:.1%}",
            f"{gains[name]:+.1%}" * (name != "none"),
            f"{tokens[name]:.0f}" if name in tokens else "",
        ]
        for name, each in found.items()
    ]
    caption = (
        f"On {len(asked):,} held-out answers, with intervals over people. Everything is demographics, ideology and the "
        f"{arms['everything'].opinions} most similar opinions."
    )
    report.summaries.insert(0, Table("Prompts", caption, ["The prompt has", "Right", "Over none", "Tokens"], cells))
    curve = {0: found["none"]} | {
        told.opinions: found[name] for name, told in arms.items() if name.startswith("similar")
    }
    lines = [Series.of("The most similar", curve)]
    lines += [Series.of(label(name), dict.fromkeys(curve, found[name]), True) for name in ("majority", "someone_else")]
    report.figures.append(Figure("Accuracy against k", "Opinions alone.", "lines", "past opinions", "accuracy", lines))
    return (
        f"Told all about a person, it predicts {found['everything']:.0%} of their held-out answers; told about someone "
        f"else, {found['someone_else']:.0%}. The majority answer gets {found['majority']:.0%}."
    )


def interviewed(
    queries: Sequence[Query], prompts: Sequence[Prompt], answers: Sequence[str], bare: Sequence[str], notes: list[str]
) -> Report:
    """`bare` are the answers without the persona's texts."""
    rows = [
        {"id": query.id, "question": query.text, "answer": answer, "without_persona": other}
        | {"prompt": prompt.text, "sources": prompt.sources}
        for query, prompt, answer, other in zip(queries, prompts, answers, bare, strict=True)
    ]
    cells = [[query.text, *both] for query, *both in zip(queries, answers, bare, strict=True)]
    return Report(
        "An interview with a persona",
        f"“{beginning(queries[0].text)}” The persona: “{answers[0]}” With no persona: “{bare[0]}”",
        {"answers": rows},
        notes=[*notes, "The answers are a model's, and may say what the person's texts do not."],
        summaries=[Table("Answers", "", ["Question", "As the persona", "With no persona"], cells)],
        tables={"examples": pd.DataFrame(rows)},
        texts={"The first prompt": prompts[0].text},
    )


def _groups(survey: Survey) -> dict[str, np.ndarray]:
    return {EVERYONE: np.ones(len(survey.answers), bool)} | {
        name: members for name, members in survey.members().items() if members.sum() >= FEWEST_IN_A_GROUP
    }
