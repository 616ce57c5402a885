import json
import multiprocessing
import runpy
from pathlib import Path

import pytest
import torch
from tqdm.std import TqdmDefaultWriteLock

from nla.experiments import STUDIES

CASES = [*STUDIES, "reference"]
FIRST = ("train", "capture", "finetune")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(tiny, trained, tuned_run, train_arguments):
    """A short run of a study, with its inside view, on tiny models."""
    model, reader, embedder = f"model.name={tiny()}", f"reader={trained}", f"embedder={tiny('bert')}"
    more = {
        "evaluate": [reader],
        "diff": [reader, f"tuned={tuned_run}"],
        "finetune": [model, "tune.steps=12"],
        "divergence": [model, f"auxiliary.name={tiny('bloom')}"],
        "cutoff": [model, "reference=none"],
        "retrieve": [model, embedder, "answer=2", "budget=200"],
        "persona": [model, embedder],
        "sequence": [model, reader, "keep=[0,1]"],
        "update": [model, reader, embedder],
        "virtual_tokens": [model, reader, embedder],
        **{name: [model, reader] for name in ("probe", "memorization", "priming")},
    }

    def arguments(case, out):
        if case in ("train", "reference"):
            return train_arguments(out, *["train=reference", "train.warm_steps=4"] * (case == "reference"))
        return ["run", f"experiment={case}", "size=smoke", f"out={out}", *more.get(case, [model])]

    return arguments


@pytest.fixture(params=[case if case in FIRST else pytest.param(case, marks=pytest.mark.slow) for case in CASES])
def case(request):
    """Every study. A few are in the quick suite."""
    return request.param


@pytest.fixture
def forked():
    """Start a function in a process that has everything imported. It exits with what the function returns."""
    children = []

    def start(work):
        def child():
            # A forked process cannot use its parent's threads.
            torch.set_num_threads(1)
            # The progress bars' lock is shared with every fork, and a killed one would keep it.
            TqdmDefaultWriteLock.acquire = TqdmDefaultWriteLock.release = lambda _: None
            raise SystemExit(work())

        children.append(multiprocessing.get_context("fork").Process(target=child))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()


@pytest.fixture
def status(forked):
    def finish(work):
        (child := forked(work)).join(600)
        return child.exitcode

    return finish


@pytest.fixture
def simulated_gpu():
    return runpy.run_path(str(Path(__file__).with_name("simulated_gpu.py")))["install"]


@pytest.fixture
def found():
    """A run's results under dotted names, without those that a clock or the folder's name decides."""

    def flat(value, name=""):
        if isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            return {key: each for part, inner in parts for key, each in flat(inner, f"{name}.{part}").items()}
        return {} if any(word in name for word in ("second", "speed", "hour", ".index.")) else {name: value}

    return lambda folder: flat(json.loads(Path(folder, "results.json").read_text()))
