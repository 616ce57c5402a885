"""Where an answer is settled, where formatting takes over, and what cutting the later layers costs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nla.autoencoder.readouts import Cell
from nla.data.contests import ASKED, CUE, PARTS
from nla.probes.bootstrap import bootstrap
from nla.probes.layerwise import Sweep
from nla.probes.settling import settled
from nla.report.layerwise import readout_curves
from nla.report.report import Figure, Report, Series, Table

SOLVED = 0.9
CURVE_SPAN = 10
NAMES = {"full": "All layers", "cut": "Cut", "control": "Cut too early"}


@dataclass(frozen=True)
class Attempt:
    layers: int
    right: np.ndarray
    steps: pd.DataFrame
    """The training log."""

    @property
    def durations(self) -> np.ndarray:
        """Of each step but the first, which also starts the trainer."""
        return np.diff(self.steps["seconds"])


def task_note(problems: pd.DataFrame) -> str:
    first = problems.iloc[0]
    return f"The task is generated: “{first['text']} {first['answer']}”. No match is both trained on and held out."


def add_settling(report: Report, sweep: Sweep[Cell], right: np.ndarray, readouts: pd.DataFrame, cue: int) -> int | None:
    """The layer from which a probe, at some token, tells the answer about as well as the model does."""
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
    choices = readout_curves(readouts, PARTS[-1], "same_choice")
    report.add(
        {
            "solved": level >= SOLVED,
            "settled": {"layer": layer, "token": token, "by_token": layers},
            "lens_settled": {name: settled(curve, 0.5, 1) for name, curve in choices.items()},
            "formatting_layer": settled(formatting["logit lens"], 0, 0.5),
        }
    )
    lines = [
        Series.of(f"{name}: writes the format", curve) for name, curve in formatting.items() if name != "tuned lens"
    ]
    lines.append(Series.of("Probe: knows the answer", curves[ASKED]))
    caption = f"At the question mark, where the next token is always “{CUE.strip()}”."
    report.figures.insert(2, Figure("Deciding, then formatting", caption, "lines", "layer", "share of problems", lines))
    return layer


def add_cut(report: Report, attempts: Mapping[str, Attempt], untuned: np.ndarray, recommended: int | None) -> None:
    full, results = attempts["full"], report.results
    accuracy = {"base": bootstrap(untuned)} | {name: bootstrap(own.right) for name, own in attempts.items()}
    others = {name: own for name, own in attempts.items() if name != "full"}
    lost = {name: bootstrap(full.right.astype(float) - own.right) for name, own in others.items()}
    timed = len(full.steps) > 1
    speed = {name: bootstrap([full.durations, own.durations], None, np.divide) for name, own in others.items() if timed}
    kept = {name: own.layers for name, own in attempts.items()}
    report.add({"accuracy": accuracy, "accuracy_lost": lost, "speed_up": speed, "layers": kept})
    report.add({"recommended_cut": None if recommended is None else full.layers - recommended})
    rows = [["Before fine-tuning", str(full.layers), f"{accuracy['base']:.3f}", "", ""]] + [
        [
            NAMES[name],
            str(own.layers),
            f"{accuracy[name]:.3f}",
            *(f"{each[name]:{form}}" if name in each else "" for each, form in ((lost, "+.3f"), (speed, ".2f"))),
        ]
        for name, own in attempts.items()
    ]
    caption = f"The same batches, from the same pretrained weights, and {len(full.right)} problems that no probe saw."
    columns = ["Model", "Layers", "Accuracy", "Lost, paired", "Training speed-up"]
    report.summaries.insert(0, Table("Cutting layers", caption, columns, rows))
    means = {
        name: own.steps.groupby(own.steps.index // CURVE_SPAN)[["step", "loss"]].mean()
        for name, own in attempts.items()
    }
    lines = [
        Series(NAMES[name], own["step"].tolist(), own["loss"].tolist(), control=name == "control")
        for name, own in means.items()
    ]
    report.figures.append(Figure("Training", f"Means of {CURVE_SPAN} steps.", "lines", "step", "loss", lines))

    found, report.finding = (
        results["settled"],
        f"Fine-tuned, the model is right on {accuracy['full']:.1%} of held-out problems",
    )
    if not results["solved"]:
        report.finding += ", so it has not solved the task and no cut is recommended. Raise tune.steps."
    elif found["layer"] is None:
        report.finding += ", but no linear probe finds its answer, so no cut is recommended."
    else:
        report.finding += (
            f". Its answer is settled by layer {found['layer']}, and first at the token “{found['token']}”; probes on "
            f"shuffled labels score {results['probes']['activations']['shuffled']:.2f} AUC."
        )
        if results["formatting_layer"] is not None:
            report.finding += f" The logit lens turns to formatting at layer {results['formatting_layer']}."
        report.finding += f" Cut {results['recommended_cut']} of its {full.layers} layers."
    if "cut" in speed:
        report.finding += (
            f" With {kept['cut']} layers it trains {speed['cut']:.2f} times as fast, and is right on "
            f"{accuracy['cut']:.1%}."
        )
