"""Routes for new facts as a report: what each teaches, leaks, makes the model forget, costs, and does inside it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nla.context.routes import Measured, Route
from nla.data.facts import Fact
from nla.probes.bootstrap import bootstrap
from nla.probes.scores import proportion
from nla.report.report import Figure, Report, Series, Table
from nla.report.traces import SIGNS, by_layer

LABELS = {"none": "No update", "retrieval": "Retrieval", "briefing": "Briefing", "finetune": "Fine-tuning"}
MOST_LISTED, LAYERS_LISTED = 24, 3
COLUMNS = {
    "accuracy": ("Right", ".0%"),
    "given": ("Facts that reach it", ".0%"),
    "priming": ("Answers' rise elsewhere", "+.2f"),
    "control_priming": ("Untaught words' rise", "+.2f"),
    "forgetting": ("Loss on general text", "+.2f"),
    "tokens_a_question": ("Tokens a question", ",.0f"),
    "tokens_trained": ("Tokens trained on", ",.0f"),
}


def summarise(
    model: str,
    facts: Sequence[Fact],
    routes: Mapping[str, Route],
    measured: Mapping[str, Measured],
    leaked: pd.DataFrame,
    inside: pd.DataFrame,
    notes: list[str],
) -> Report:
    """`leaked` has each route's table from `leaks`. The route `none` is the control."""
    found = {name: _results(routes[name], own, measured["none"]) for name, own in measured.items()}
    for name, words in leaked.groupby("route"):
        keywords, controls = words[~words["control"]], words[words["control"]]
        found[str(name)] |= {
            "priming": bootstrap(keywords["priming"]),
            "control_priming": bootstrap(controls["priming"]) if len(controls) else None,
            "leaks": keywords["keyword"][keywords["leaks"]].tolist(),
        }
    said = "; ".join(f"{own['accuracy']:.0%} with {LABELS[n].lower()}" for n, own in found.items() if n != "none")
    leaking = ", ".join(f"{len(own['leaks'])} with {LABELS[n].lower()}" for n, own in found.items() if n != "none")
    report = Report(
        f"Bringing {model} up to date",
        f"Of {len(facts)} questions on new facts, the model is right on {said}; and {found['none']['accuracy']:.0%} "
        f"with no update. Answers that leak into unrelated contexts: {leaking}.",
        {"routes": found},
        notes=notes,
    )
    bars = [Series.of(LABELS[name], {LABELS[name]: own["accuracy"]}, name == "none") for name, own in found.items()]
    report.figures.append(
        Figure("What it learns", "The options are scored, and not shown.", "bars", "", "accuracy", bars)
    )
    cells = [
        [LABELS[name], *("–" if own.get(key) is None else f"{own[key]:{spec}}" for key, (_, spec) in COLUMNS.items())]
        for name, own in found.items()
    ]
    caption = "Rises are in orders of magnitude, on unrelated prefixes. The loss is a change, in nats a token."
    report.summaries.append(Table("The routes", caption, ["", *(label for label, _ in COLUMNS.values())], cells))
    listed = pd.DataFrame({"id": f.article.id, "text": f.article.text, "question": f.question.text} for f in facts)
    answers = [own.answers.add_prefix(f"{name}_") for name, own in measured.items()]
    report.tables = {
        "examples": pd.concat([listed, *answers], axis=1),
        "keywords": leaked.reset_index(0),
        "traces": inside,
    }
    _add_inside(report, inside, facts)
    return report


def _results(route: Route, own: Measured, before: Measured) -> dict[str, Any]:
    right = own.answers["right"].to_numpy(float)
    found = {"accuracy": proportion(right), "probability": bootstrap(own.answers["probability"])}
    return found | {
        "gain": bootstrap(right - before.answers["right"].to_numpy(float)),
        "given": float(own.answers["given"].mean()),
        "forgetting": None
        if own is before
        else bootstrap([own.losses[0] - before.losses[0], own.losses[1]], None, np.divide),
        "tokens_a_question": float(own.answers["tokens"].mean()),
        "tokens_trained": route.trained,
    }


def _add_inside(report: Report, inside: pd.DataFrame, facts: Sequence[Fact]) -> None:
    parts = {str(name): own for name, own in inside.groupby("route", sort=False)}
    sizes = [Series.of(LABELS[name], by_layer(own, "size")) for name, own in parts.items()]
    caption = "The change in a fact's own text, just before its answer, over the activation's norm."
    report.figures.append(Figure("How far each route moves the activations", caption, "lines", "layer", "size", sizes))
    found: dict[str, dict[str, Any]] = {name: {} for name in parts}
    for sign, source in ((sign, source) for sign, source in SIGNS.items() if sign in inside):
        lines = [Series.of(LABELS[name], by_layer(own, sign)) for name, own in parts.items()]
        lines.append(Series.of("Wrong options", by_layer(inside, f"{sign}_control"), control=True))
        caption = "In what a route does to one fact, beyond what it does to all of them."
        report.figures.append(Figure(f"{source}: where the answer appears", caption, "lines", "layer", "share", lines))
        for name, own in parts.items():
            net = by_layer(own.assign(net=own[sign] - own[f"{sign}_control"]), "net")
            found[name][sign] = {
                "last_layer": by_layer(own, sign)[max(net)],
                "control": by_layer(own, f"{sign}_control")[max(net)],
                "layers_above_control": [layer for layer, each in net.items() if each.low > 0],
            }
    report.add({"inside": found})
    if len(read := inside[inside["decoding"] != ""]):
        said = read["layer"].astype(str) + ": " + read["decoding"]
        last = said.groupby([read["row"], read["route"]]).agg(lambda own: " ".join(own.tail(LAYERS_LISTED)))
        cells = [
            [fact.article.text, *(last.get((row, name), "–") for name in parts)]
            for row, fact in enumerate(facts[:MOST_LISTED])
        ]
        caption = f"The last {LAYERS_LISTED} layers that decode to anything. All are in traces.parquet."
        report.summaries.append(Table("What the change says", caption, ["Fact", *(LABELS[n] for n in parts)], cells))
