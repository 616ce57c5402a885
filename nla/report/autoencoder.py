"""An NLA's results as a finding, figures and tables. Training and evaluation share them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from nla.probes.bootstrap import Estimate
from nla.report.phrases import ending
from nla.report.report import Figure, Report, Series, Table

DECODINGS = {"warm_start": "After the warm start", "final": "After RL"}
CONTROLS = {"shuffled": "Shuffled vectors", "last_token": "True last token", "last_five": "True last five tokens"}
ABLATIONS = {
    "independent": "Read by a reconstructor that never saw the verbalizer",
    "without_quote": "With the quote removed",
    "topic_alone": "With all quoted words removed",
}
CURVES = {
    ("verbalizer", "loss"): ("Warm start of the verbalizer", "loss"),
    ("reconstructor", "loss"): ("Warm start of the reconstructor", "loss"),
    ("rl", "fve"): ("RL: sampled rollouts", "FVE"),
    ("rl", "kl"): ("RL: distance from the warm start", "KL"),
}
SHOWN_DECODINGS = 12
FEWEST_FOR_INTERVALS = 20


def summarise(
    title: str, results: dict[str, Any], tables: dict[str, pd.DataFrame], notes: list[str], settings: dict[str, Any]
) -> Report:
    fve, gain = results["fve"], results["gain"]
    verdict = (
        "more than"
        if gain["over_last_token"].low > 0
        else "less than"
        if gain["over_last_token"].high < 0
        else "about as much as"
    )
    finding = (
        f"At layer {results['layer']}, greedy decodings of {results['vectors']:,} held-out vectors explain "
        f"{fve['final']:.2f} of their variance (FVE, with its 95% interval). That is {verdict} "
        f"the true last token does, {fve['last_token']:.2f}. Shuffled vectors give {fve['shuffled'].value:.2f}."
    )
    gains = {"RL": (gain["rl"], gain["rl_independent"], gain["unshared"])} | {
        _label(name): (way["gain"], way["gain_independent"], way["unshared"])
        for name, way in results.get("search", {}).items()
        if "gain" in way
    }
    warnings = [
        f"{name} gains {own:+.3f}, but only {judged:+.3f} under the independent reconstructor. The gain may lie in how "
        "this reconstructor reads, and not in what the decodings say."
        for name, (own, judged, unshared) in gains.items()
        if unshared
    ]
    if results["documents"] < FEWEST_FOR_INTERVALS:
        warnings.append(
            f"The held-out vectors are from {results['documents']} documents: too few to trust the intervals."
        )
    return Report(
        title,
        finding,
        results,
        warnings,
        notes,
        _figures(results, tables["layers"]),
        _tables(results, tables),
        tables,
        settings=settings,
    )


def _figures(results: Mapping[str, Any], layers: pd.DataFrame) -> list[Figure]:
    fve, claims = results["fve"], results["claims"]
    bars = [
        Series.of("Decodings", {label: fve[name] for name, label in DECODINGS.items()}),
        Series.of("Controls", {label: fve[name] for name, label in CONTROLS.items()}, control=True),
    ]
    caption = f"RL adds {results['gain']['rl']:+.3f}, paired. Each control has a reconstructor fitted to it."
    figures = [Figure("Variance explained", caption, "bars", "", "FVE", bars)]
    if len(layers) > 1:
        lines = [
            Series(
                label,
                layers["layer"].tolist(),
                *(layers[name + end].tolist() for end in ("", "_low", "_high")),
                control=name != "fve",
            )  # type: ignore[misc]
            for name, label in {"fve": "Decodings", "last_token": CONTROLS["last_token"]}.items()
        ]
        wins = (layers["gain_low"] > 0).sum()
        caption = f"Decodings beat the control, with a paired interval above zero, at {wins} of {len(layers)} layers."
        figures.append(Figure("Variance explained, by layer", caption, "lines", "layer", "FVE", lines))
    judges = {"decoding": "Decodings", "probe": "Linear probe", "chance": "Chance"}
    bars = [
        Series.of(label, {_label(c): each[name] for c, each in claims.items()}, name != "decoding")
        for name, label in judges.items()
    ]
    caption = "Chance is another vector's decoding. The right topic is the one that an embedder gives the passage."
    return [*figures, Figure("How often each claim is right", caption, "bars", "", "share right", bars)]


def _tables(results: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> list[Table]:
    fve, wording, steering = results["fve"], results["wording"], results.get("steering", {})
    rows = [
        [f"FVE: {label[0].lower()}{label[1:]}", _show(fve[name]), f"{_show(fve['final'])} as written"]
        for name, label in ABLATIONS.items()
    ]
    if reworded := results.get("reworded"):
        kept = f"{reworded['changed']:.0%} of texts changed, and {reworded['quote_kept']:.0%} kept their quote"
        rows.append([f"FVE: reworded ({kept})", _show(reworded["fve"]), f"{_show(reworded['original'])} as written"])
    paired = [
        ("Quoted words that are not in the source", wording["invented"], "decoding", {"chance": "by chance"}),
        ("Quotes that repeat a word", wording["repeating"], "decoding", {"true": "of true quotes"}),
        (
            "Loss per token of the quotes",
            results.get("fluency"),
            "decoding",
            {"true": "true", "scrambled": "scrambled"},
        ),
        (
            "True continuation picked from ten",
            results.get("continuation"),
            "decoding",
            {"last_token": "from the last token"},
        ),
        (
            "Next-token KL when spliced in",
            results.get("splice_kl"),
            "decoding",
            {"last_token": "last token", "shuffled": "shuffled"},
        ),
        ("Steering by one expected word", steering.get("word"), "edit", {"random": "by a random vector"}),
        ("Steering by another vector's decoding", steering.get("swap"), "edit", {"random": "by a random vector"}),
        (
            "Held-out vectors marked unfamiliar",
            results.get("marked_unfamiliar"),
            "held_out",
            {"random": "of random vectors"},
        ),
    ]
    for label, found, own, controls in paired:
        if found:
            rows.append(
                [label, _show(found[own]), "; ".join(f"{_show(found[name])} {text}" for name, text in controls.items())]
            )
        elif found is not None:
            rows.append([label, "not measured", "The held-out text is too short or has too few documents."])
    made = [Table("Faithfulness", "", ["Test", "Decodings", "Beside"], rows)]
    if searches := results.get("search"):
        columns = ["fve", "independent", *results["claims"]]
        rows = [[_label(name), *(_show(way[column]) for column in columns)] for name, way in searches.items()]
        made.append(
            Table(
                "Search, apart from greedy",
                "All on the same vectors.",
                ["Method", "FVE", *map(_label, columns[1:])],
                rows,
            )
        )
    if trust := results.get("trust"):
        rows = [
            [
                _label(signal),
                _label(claim),
                f"{each['share_trusted']:.0%}",
                *(_show(each[n]) for n in ("trusted", "others", "difference")),
            ]
            for signal, claims in trust.items()
            for claim, each in claims.items()
        ]
        caption = (
            "A high score is one above the median. A claim recurs if more than half of the samples make it. "
            "Familiarity is tested on vectors with noise added."
        )
        made.append(
            Table(
                "Are trusted claims right more often?",
                caption,
                ["Signal", "Claim", "Trusted", "Right if so", "Right if not", "Difference"],
                rows,
            )
        )
    shown = tables["decodings"].head(SHOWN_DECODINGS)
    rows = [
        [ending(context, 70), text, f"{score:.2f}"]
        for context, text, score in shown[["context", "decoding", "fve"]].to_numpy()
    ]
    return [
        *made,
        Table(
            "Held-out decodings",
            "Taken at random. All are in decodings.parquet.",
            ["The model had read", "Decoding", "FVE"],
            rows,
        ),
    ]


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _show(estimate: Estimate) -> str:
    return f"{estimate:.2f}"
