"""FVE against wall-clock time, for the compact and the reference recipe, on two model families.

Each point is a run of its own at one layer, trained on the model's own writing. All are then judged on the same
held-out vectors. A repeated command keeps the runs that finished.
"""

import argparse
from pathlib import Path

import nla
from nla.autoencoder.reader import main_layer
from nla.cli import main as command
from nla.data.texts import DataConfig
from nla.experiments import evaluate

MODELS = ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m"]
NOT_TRAINING = ("held_out_text", "warm_evaluation", "evaluation")


def measure(name: str, layer: int, recipe: str, minutes: float, options: argparse.Namespace) -> str:
    out = Path(options.out, f"{Path(name).name}-{recipe}-{minutes:g}")
    settings = [f"model.name={name}", f"layers=[{layer}]", f"train={recipe}", f"train.minutes={minutes}", "held_out=32"]
    if command(["train", f"out={out}", *settings]):
        raise SystemExit(1)
    stages = nla.Report.load(out).results["stage_seconds"]
    spent = sum(seconds for stage, seconds in stages.items() if stage not in NOT_TRAINING)
    sizes = {"held_out": options.vectors, "fitting_passages": 100, "costly": 0, "reworded": 0, "samples": 0}
    judged = evaluate.run(evaluate.Config(out=f"{out}-judged", reader=str(out), data=DataConfig(options.data), **sizes))
    scores = " | ".join(f"{judged.estimate('fve', which):.2f}" for which in ("final", "last_token"))
    return f"| {Path(name).name}, layer {layer} | {recipe} | {spent / 60:.1f} | {scores} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--minutes", nargs="+", type=float, default=[2, 5])
    parser.add_argument("--data", help="text to judge on (default: more of the model's own writing)")
    parser.add_argument("--vectors", type=int, default=400)
    parser.add_argument("--out", default="runs/recipes")
    options = parser.parse_args()
    rows = []
    for name in options.models:
        depth = nla.Model.load(name).depth
        for minutes in options.minutes:
            rows += [
                measure(name, main_layer(range(depth), depth), recipe, minutes, options)
                for recipe in ("compact", "reference")
            ]
    print(
        "| Model | Recipe | Minutes of training | Greedy FVE | Last-token control |\n|---|---|---|---|---|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
