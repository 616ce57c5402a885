"""FVE against wall-clock time, for the compact and the reference recipe, on two model families.

Each point is a training of its own at one layer, from the model's own writing to the end of RL. All points of a model
are judged on the same held-out vectors.
"""

import argparse
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from omegaconf import OmegaConf

from nla.autoencoder.config import RECIPES, TrainConfig
from nla.autoencoder.evaluation import VECTORS_PER_PASSAGE, Trial
from nla.autoencoder.examples import collect_passages
from nla.autoencoder.reader import main_layer
from nla.autoencoder.sources import split
from nla.autoencoder.training import EVALUATION_SHARE
from nla.data.texts import DataConfig
from nla.experiments import train
from nla.models.model import Model, ModelConfig
from nla.runs.folder import open_run

MODELS = ["HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m"]


def settings(recipe: str, minutes: float) -> TrainConfig:
    """As `train=RECIPE` gives them. Evaluation is not timed here, so its share is added on."""
    group = OmegaConf.create((files("nla.conf") / "train" / f"{recipe}.yaml").read_text())
    merged = OmegaConf.merge(TrainConfig, group, {"minutes": minutes / (1 - EVALUATION_SHARE)})
    return OmegaConf.to_object(merged)


def rows(name: str, options: argparse.Namespace, scratch: Path) -> Iterator[str]:
    depth = Model.load(name).depth
    layer, passages, held_out = main_layer(range(depth), depth), options.vectors // VECTORS_PER_PASSAGE, None
    for minutes in options.minutes:
        for recipe in RECIPES:
            out = str(scratch / f"{recipe}-{minutes}")
            config = train.Config(out=out, model=ModelConfig(name), train=settings(recipe, minutes), layers=[layer])
            training = train.set_up(config)
            with open_run(config, {}) as run:
                examples = training.gather(run)
                training.warm_start(run, examples)
                training.reinforce(run, examples, still_to_do=60 * (config.train.minutes - minutes))
                spent = run.seconds / 60
            if held_out is None:
                source = split(training.model, DataConfig(options.data), config.train.window, 0, passages, seen=())
                lexicon, folder = training.lexicon, scratch / "held_out"
                held_out = collect_passages(source.held_out, lexicon, training.topics, folder, [layer], passages)
            trial = Trial(training.reader, held_out, examples, layer, options.vectors, 0)
            predictions = trial.attempt(training.reader).predictions, trial.last_token.predict(held_out, trial.batch)
            scores = " | ".join(f"{trial.fve(each):.2f}" for each in predictions)
            yield f"| {Path(name).name}, layer {layer} | {recipe} | {spent:.1f} | {scores} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--minutes", nargs="+", type=float, default=[1, 3])
    parser.add_argument("--data", help="text to judge on (default: more of the model's own writing)")
    parser.add_argument("--vectors", type=int, default=400)
    options = parser.parse_args()
    print("| Model | Recipe | Minutes of training | Greedy FVE | Last-token control |\n|---|---|---|---|---|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            for row in rows(name, options, Path(scratch)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
