"""Where an answer is settled, where formatting takes over, and what cutting the later layers costs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nla.autoencoder.readouts import Cell
from nla.data.contests import ASKED, CUE, PARTS
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.layerwise import Sweep
from nla.probes.scores import proportion
from nla.probes.settling import settled
from nla.report.layerwise import readout_curves
from nla.report.phrases import span
from nla.report.report import Figure, Report, Series, Table

SOLVED = 0.9
CURVE_SPAN = 10
NAMES = {
    "full": "All layers",
    "cut": "Cut",
    "safe_cut": "Cut after the answer is written",
    "control": "Cut where a probe finds it",
}


@dataclass(frozen=True)
class Attempt:
    layers: list[int]
    right: np.ndarray
    steps: pd.DataFrame
    """The training log."""


def task_note(problems: pd.DataFrame) -> str:
    first = problems.iloc[0]
    return f"The task is generated: “{first['text']} {first['answer']}”. No match is both trained on and held out."


def add_settling(report: Report, sweep: Sweep[Cell], right: np.ndarray, readouts: pd.DataFrame, cue: int) -> None:
    """Where a probe first tells the answer about as well as the model does, and where the logit lens shows it."""
    target, level = sweep.target, float(right.mean())
    curves = {
        part: {cell[0]: target.accuracy(fit) for cell, fit in sweep.fits.items() if cell[1] == part} for part in PARTS
    }
    # A token's activation need not keep the answer once a later token has taken it over.
    reached = {
        part: next((n for n in curve if settled({n: curve[n]}, 0.5, level) is not None), None)
        for part, curve in curves.items()
    }
    layers = {part: layer for part, layer in reached.items() if layer is not None and level >= SOLVED}
    token, layer = next(iter(layers), None), min(layers.values(), default=None)
    formatting = readout_curves(readouts.assign(formats=readouts["token"] == cue), ASKED, "formats")
    shown = {name: settled(own, 0.5, 1) for name, own in readout_curves(readouts, PARTS[-1], "same_choice").items()}
    report.add(
        {
            "solved": level >= SOLVED,
            "probed": level,
            "settled": {"layer": layer, "token": token, "by_token": layers, "written": shown.get("logit lens")},
            "lens_settled": shown,
            "formatting_layer": settled(formatting["logit lens"], 0, 0.5),
        }
    )
    lines = [
        Series.of(f"{name}: writes the format", curve) for name, curve in formatting.items() if name != "tuned lens"
    ]
    lines.append(Series.of("Probe: knows the answer", curves[ASKED]))
    caption = f"At the question mark, where the next token is always “{CUE.strip()}”."
    report.figures.insert(2, Figure("Deciding, then formatting", caption, "lines", "layer", "share of problems", lines))


def add_cut(
    report: Report,
    attempts: Mapping[str, Attempt],
    durations: Mapping[str, list[float]],
    untuned: np.ndarray,
    recommended: str | None,
) -> None:
    full = attempts["full"]
    accuracy = {"base": proportion(untuned)} | {name: proportion(own.right) for name, own in attempts.items()}
    others = {name: own for name, own in attempts.items() if name != "full"}
    lost = {name: _lost(full.right, own.right) for name, own in others.items()}
    speed = {name: bootstrap([durations["full"], durations[name]], None, np.divide) for name in others}
    kept = {name: own.layers for name, own in attempts.items()}
    cut = None if recommended is None else len(full.layers) - len(kept[recommended])
    report.add({"accuracy": accuracy, "accuracy_lost": lost, "speed_up": speed, "layers": kept})
    report.add({"recommended": recommended, "recommended_cut": cut})
    rows = [["Before fine-tuning", span(full.layers), f"{accuracy['base']:.3f}", "", ""]]
    for name, layers in kept.items():
        compared = [f"{lost[name]:+.3f}" if name in lost else "", f"{speed[name]:.2f}" if name in speed else ""]
        rows.append([NAMES[name], span(layers), f"{accuracy[name]:.3f}", *compared])
    caption = f"The same batches, from the same pretrained weights, and {len(full.right)} problems that no probe saw."
    columns = ["Model", "Layers", "Accuracy", "Lost, paired", "Training speed-up"]
    report.summaries.insert(0, Table("Cutting layers", caption, columns, rows))
    lines = []
    for name, own in attempts.items():
        means = own.steps.groupby(own.steps.index // CURVE_SPAN)[["step", "loss"]].mean()
        lines.append(Series(NAMES[name], means["step"].tolist(), means["loss"].tolist(), control=name == "control"))
    report.figures.append(Figure("Training", f"Means of {CURVE_SPAN} steps.", "lines", "step", "loss", lines))
    report.finding = f"Fine-tuned, the model is right on {accuracy['full']:.1%} of held-out problems{_where(report)}"
    if recommended in speed:
        report.finding += (
            f" Cut {cut} of its {len(full.layers)} layers: with layers {span(kept[recommended])} it trains "
            f"{speed[recommended]:.2f} times as fast, and is right on {accuracy[recommended]:.1%}."
        )
    else:
        report.finding += " No cut is recommended" + (
            ": those tried lost accuracy." if others and report.results["solved"] else "."
        )


def _lost(full: np.ndarray, cut: np.ndarray) -> Estimate:
    """From the exact intervals of the problems that only one of the two gets right."""
    worse, better = proportion(full & ~cut), proportion(cut & ~full)
    return Estimate(worse.value - better.value, worse.low - better.high, worse.high - better.low)


def _where(report: Report) -> str:
    results, found = report.results, report.results["settled"]
    if not results["solved"]:
        return ", so it has not solved the task. Raise tune.steps."
    if found["layer"] is None:
        return ", but no linear probe finds its answer."
    formatting = results["formatting_layer"]
    return (
        f". A probe finds the answer from layer {found['layer']} and the token “{found['token']}” on; shuffled labels "
        f"give an AUC of {results['probes']['activations']['shuffled']:.2f}. The logit lens shows it from layer "
        f"{found['written']}" + ("." if formatting is None else f", and turns to formatting at layer {formatting}.")
    )
