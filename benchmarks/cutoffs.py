"""Plant a cutoff at each of ten dates in turn, and count how often it is found to within one period."""

import argparse

import numpy as np

from nla.context.cutoff import Dated
from nla.data.articles import DatedConfig
from nla.learning.finetune import TuneConfig, tune
from nla.learning.supervision import supervise
from nla.models.model import Model
from nla.runs.folder import passing_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="dated versions of documents")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--tokens", type=int, default=45_000)
    parser.add_argument("--window", type=int, default=256)
    parser.add_argument("--epochs", type=float, default=2)
    options = parser.parse_args()
    given, model = Dated.read(DatedConfig(options.data), "versions"), Model.load(options.model, "float32")
    config, hits, alarms = TuneConfig(epochs=options.epochs, batch_size=2, window=options.window + 1), [], []
    for seed, share in enumerate(np.linspace(0, 1, 10)):
        dated = given.within(options.tokens, options.window, seed)
        ends, texts = dated.periods()[1], dated.cut(model, options.window)
        planted = round(1 + share * (len(ends) - 3))
        rows = supervise(model, dated.known_at(ends[planted], texts), "text", config.window, end=False)
        with passing_run() as run:
            losses = dated.losses(tune(model, rows, config, run, seed), slice(None), texts, per_byte=False)
        found = dated.estimate(losses, seed)
        hits.append(found.period is not None and abs(found.period.value - planted) <= 1)
        alarms.append(dated.estimate(losses, seed, shuffled=True).period is not None)
        said = ends[int(found.period.value)] if found.period else "none"
        print(f"Planted {ends[planted]} in {len(rows)} documents; found {said}, p = {found.p:.3f}", flush=True)
    print(f"Within one period: {sum(hits)} of {len(hits)}. With dates shuffled, {sum(alarms)} have a cutoff.")


if __name__ == "__main__":
    main()
