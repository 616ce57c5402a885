"""Virtual tokens in a report: how well they predict, whether they lie near words, and what they do inside."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nla.data.survey import Survey
from nla.learning.opinions.holdout import Asked
from nla.probes.bootstrap import Estimate
from nla.report.predictions import Chosen, accuracies, label, rows_of
from nla.report.report import Figure, Report, Series, Table
from nla.report.traces import by_layer

OURS = "virtual_tokens"
WAYS = {
    OURS: "The person's token",
    "group_tokens": "Their group's token",
    "nearest_word": "The word nearest to their token",
    "prompt": "A prompt of their traits and similar opinions",
    "factorisation": "The factorisation, with a logistic regression for each question",
    "factorisation_rounded": "The factorisation, rounded to an option",
    "party_majority": "The commonest answer of their party, or else their ideology",
    "majority": "The commonest answer",
    "constant": "The mean person's token",
    "shuffled": "Another person's token",
    "no_persona": "No persona",
}
DRAWN = {OURS: False, "factorisation": False, "prompt": False, "majority": True, "shuffled": True}
"""Whether each is a control."""


def add_comparison(
    report: Report, survey: Survey, sets: Mapping[str, Asked], chosen: Mapping[str, Chosen], unit: str, given: int
) -> str:
    """`sets` and `chosen` are of `known` and of `new` people."""
    known, new = (accuracies(sets[name], chosen[name]) for name in ("known", "new"))
    leads = {
        name: Estimate(-each.value, -each.high, -each.low)
        for name, each in accuracies(sets["known"], chosen["known"], over=OURS).items()
        if name != OURS
    }
    report.add(
        {"accuracy": known, "new_people": new, "lead_over": leads, "tested": {n: len(a) for n, a in sets.items()}}
    )
    parts = [rows_of(survey, asked, chosen[name]).assign(people=name) for name, asked in sets.items()]
    report.tables["examples"] = pd.concat(parts, ignore_index=True)
    cells = [
        [
            said,
            f"{known[name]:.1%}",
            f"{leads[name]:+.1%}" if name in leads else "",
            f"{new[name]:.1%}" if name in new else "–",
        ]
        for name, said in WAYS.items()
        if name in known
    ]
    columns = [
        "",
        f"{len(sets['known']):,} answers of known people",
        "The token's lead",
        f"New people, from up to {given} answers",
    ]
    hidden = "A question's whole grid is hidden" if unit == "grids" else "The rest of a question's grid is in sight"
    report.summaries.append(Table("Held-out answers", f"{hidden}. Intervals resample people.", columns, cells))
    bars = [Series.of(label(name), {label(name): known[name]}, control) for name, control in DRAWN.items()]
    report.figures.append(
        Figure("Held-out answers of known people", "Grey are controls.", "bars", "", "accuracy", bars)
    )
    return (
        f"With a person's token, the model predicts {known[OURS]:.1%} of their held-out answers, and with another "
        f"person's {known['shuffled']:.1%}. The majority answer gets {known['majority'].value:.1%}, a prompt "
        f"{known['prompt'].value:.1%}, and the factorisation alone {known['factorisation'].value:.1%}."
    )


def add_words(report: Report, tokens: pd.DataFrame, nulls: Mapping[str, np.ndarray]) -> str:
    """From `Vocabulary.read`, for the groups' tokens. Call it after `add_comparison`."""
    usual = {name: Estimate(*np.quantile(own, [0.5, 0.025, 0.975]).tolist()) for name, own in nulls.items()}
    report.add({"nearest_words": {"groups": tokens.to_dict("records"), **usual}})
    cells = [
        [
            f"Group {group}",
            " ".join(map(repr, own["words"])),
            f"{own['cosine']:.3f}",
            f"{own['p']:.3f}",
            f"{own['norm']:.1f}",
        ]
        for group, own in enumerate(tokens.to_dict("records"), 1)
    ]
    names = {"random": "Random directions", "shaped": "Random, with the words' covariance", "words": "Words themselves"}
    cells += [[said, "", f"{usual[name]}", "", ""] for name, said in names.items()]
    caption = "Cosines are about the words' mean. A null has its median and the middle 95% of its draws."
    columns = ["", "Nearest words", "Nearest cosine", "p, against random directions", "Length, over a word's"]
    report.summaries.append(Table("Do the tokens resemble words?", caption, columns, cells))
    return (
        f"The groups' tokens have cosines of {tokens['cosine'].min():.2f} to {tokens['cosine'].max():.2f} with their "
        f"nearest words; random directions have {usual['random']:.2f}, and words {usual['words']:.2f}. Replacing a "
        f"token with its nearest word loses {report.estimate('lead_over', 'nearest_word'):.1%} of the answers."
    )


def add_effects(report: Report, effects: pd.DataFrame) -> None:
    """From `read_effects`."""
    report.tables["effects"] = effects
    kinds = {"Groups' tokens": effects[~effects["control"]], "As far, at random": effects[effects["control"]]}
    lines = [
        Series.of(n, by_layer(own[own["place"] == "answer"], "size"), bool(own["control"].all()))
        for n, own in kinds.items()
    ]
    caption = "Against the mean person's token, where the answer would begin, over the activation's norm."
    report.figures.append(Figure("How far a token moves the activations", caption, "lines", "layer", "size", lines))
    if not (read := effects.assign(read=effects["decoding"] != ""))["read"].any():
        return
    shares = read.groupby(["place", "control"])["read"].mean()
    report.add({"decoded": {p: {"groups": shares[p, False], "control": shares[p, True]} for p in ("token", "answer")}})
    for place, own in read[read["read"] & ~read["control"]].groupby("place"):
        wide = own.pivot(index="layer", columns="group", values="decoding").fillna("")
        caption = (
            f"Less the mean person's token. {shares[place, False]:.0%} of the groups' layers decode to anything, and "
            f"{shares[place, True]:.0%} of random tokens'. Theirs are in effects.parquet."
        )
        cells, columns = [[str(layer), *row] for layer, *row in wide.itertuples()], [f"Group {n + 1}" for n in wide]
        report.summaries.append(
            Table(f"What each group's token does, at the {place}", caption, ["Layer", *columns], cells)
        )
