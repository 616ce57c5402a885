"""What RL adds, against spending the same time on more warm start: two default runs, paired on the same vectors."""

import argparse
from pathlib import Path

import numpy as np

from nla.cli import main as command
from nla.data.texts import DataConfig
from nla.experiments import evaluate
from nla.probes.bootstrap import bootstrap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="text to judge on")
    parser.add_argument("--with-rl", default="runs/demo")
    parser.add_argument("--without-rl", default="runs/without-rl")
    options = parser.parse_args()
    reports = []
    for out, enabled in ((options.with_rl, "true"), (options.without_rl, "false")):
        if command(["train", f"out={out}", f"train.rl.enabled={enabled}"]):
            raise SystemExit(1)
        sizes = {"per_layer": 0, "costly": 0, "reworded": 0, "samples": 0, "fitting_passages": 100}
        config = evaluate.Config(out=f"{Path(out)}-judged", reader=out, data=DataConfig(options.data), **sizes)
        reports.append(evaluate.run(config))
    with_rl, without = reports
    pairs = with_rl.tables["decodings"].merge(without.tables["decodings"], on=["document", "position"], validate="1:1")
    errors = [2 - 2 * pairs[column].to_numpy() for column in ("cosine_x", "cosine_y")]
    spread = np.mean(errors[0]) / (1 - with_rl.results["fve"]["final"])
    print(f"With RL: {with_rl.estimate('fve', 'final')}; without: {without.estimate('fve', 'final')}")
    print(f"RL over its own warm start: {with_rl.estimate('gain', 'rl'):+.3f}")
    print(f"RL over more warm start: {bootstrap((errors[1] - errors[0]) / spread, pairs['document']):+.3f}")


if __name__ == "__main__":
    main()
