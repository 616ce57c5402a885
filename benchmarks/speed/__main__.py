"""Time every feature on a small input and on ten times as much, and time the peers beside ours.

    python -m benchmarks.speed [NAME ...]

NAME is peers, features or page, or one job or feature.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from nla.models import adapters, products
from nla.models.model import Model, ModelConfig

from . import passes
from .features import FEATURES, FIRST, Features
from .grpo import grpo
from .inputs import Inputs
from .job import Job
from .measure import Measured, Work, arithmetic_limit, in_python, in_shell
from .page import viewer
from .probing import probing

PARTS = ("peers", "features", "page")
SCALES = (1, 10)
JOBS = {
    "activations": passes.capture,
    "sampling": passes.sampling,
    "choices": passes.choices,
    "likelihood": passes.likelihood,
    "grpo": grpo,
    "probing": probing,
}
LOG = Path("log")


def peers(names: list[str], load: Callable[[], Model], inputs: Inputs) -> Iterator[str]:
    def outline(name: str, scale: int) -> tuple[str, list[str], float | None, float]:
        job: Job = JOBS[name](model := load(), inputs, scale)
        return job.size, list(job.contenders), job.operations, arithmetic_limit(model.module.dtype, model.device)

    def warm(name: str, scale: int, contender: str) -> Work:
        if not contender.startswith("nla"):
            # A peer gets transformers' and PEFT's own layers.
            products.MKL_ON_AMD, adapters.fuse = False, lambda module: module
        work = JOBS[name](model := load(), inputs, scale).contenders[contender]()
        # The weights are read from disk when they are first used.
        assert model.digest
        return work

    yield "| Job | Size | nla | Peers | Over the best | Of the limit |\n|---|---|---|---|---|---|"
    for name in names:
        for scale in SCALES:
            size, contenders, operations, limit = in_python(lambda n=name, s=scale: partial(outline, n, s), LOG).result
            # The first call of a small job also imports and allocates.
            found = {
                each: in_python(partial(warm, name, scale, each), LOG, 2 if scale == 1 else 1) for each in contenders
            }
            ours: Measured = found.pop("nla")
            for each, own in found.items():
                if own.result is not None and not np.allclose(own.result, ours.result, rtol=0.02, atol=0.02):
                    raise RuntimeError(f"{each} and nla disagree on {name}.")
            others = "<br>".join(f"{each}: {own}" for each, own in found.items())
            ratio = min(own.seconds for each, own in found.items() if not each.startswith("nla")) / ours.seconds
            share = f"{operations / ours.seconds / limit:.0%} of {limit / 1e9:.0f} GFLOP/s" if operations else ""
            yield f"| {name} | {size} | {ours} | {others} | {ratio:.2f}× | {share} |"


def features(names: list[str], given: Features) -> Iterator[str]:
    yield "| Feature | Command, small | Command, large | Python, small | Python, large | Growth |\n|" + "---|" * 6
    for name in FEATURES:
        if name in names:
            both = [given.both(name, scale) for scale in SCALES]
            shell, python = [in_shell(own, LOG) for own, _ in both], [in_python(own, LOG) for _, own in both]
            yield f"| {name} | {' | '.join(map(str, shell + python))} | {python[1].seconds / python[0].seconds:.1f}× |"
        elif name in FIRST:
            for scale in SCALES[: 2 if name == "decode" and "report" in names else 1]:
                in_shell(given.both(name, scale)[0], LOG)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--model", default=ModelConfig.name, help="for the jobs with peers")
    parser.add_argument("--small-model", default="EleutherAI/pythia-70m", help="for the features")
    parser.add_argument("--data", type=os.path.abspath, help="texts to draw from (default: the bundled sentences)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.names) - {*PARTS, *JOBS, *FEATURES}:
        parser.error(f"{min(unknown)} is not one of {', '.join([*PARTS, *JOBS, *FEATURES])}")
    inputs, wanted = Inputs(options.data, options.seed), set(options.names or PARTS)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    model, small = (
        str(Path(each).resolve()) if Path(each).exists() else each for each in (options.model, options.small_model)
    )
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        tempfile.tempdir = scratch
        print(f"nla --help: {min(in_shell(['--help'], LOG).seconds for _ in range(5)):.2f} s\n", flush=True)
        jobs = [name for name in JOBS if wanted & {name, "peers"}]
        named = [name for name in FEATURES if wanted & {name, "features"}]
        tables = [
            peers(jobs, partial(Model.load, model), inputs) if jobs else (),
            features(named, Features(small, inputs, Path(scratch))) if named else (),
            viewer(inputs) if "page" in wanted else (),
        ]
        for table in filter(None, tables):
            for line in chain(table, [""]):
                print(line, flush=True)


if __name__ == "__main__":
    main()
