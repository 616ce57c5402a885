"""A run's folder: claimed by one process, resumed with the same settings, never overwritten."""

import hashlib
import json
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import filelock
import numpy as np
import pandas as pd
import yaml
from tqdm.auto import tqdm

from nla.errors import NLAError
from nla.runs.files import PARTIAL, read_json, replacing, write_json, write_text
from nla.runs.tracking import Tracker, TrackingConfig

LOCK = ".lock"
# These change nothing that is computed, so a run may be moved, or resumed with other tracking.
FREE_SETTINGS = ("out", "tracking")


@dataclass
class RunConfig:
    """What every experiment's configuration starts from."""

    experiment: str = ""
    out: str | None = None
    """The run's folder. By default runs/EXPERIMENT-HASH, where the hash is of the settings and inputs."""
    seed: int = 0
    size: str = "default"
    tracking: TrackingConfig = field(default_factory=TrackingConfig)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise NLAError(f"seed={self.seed} is out of range; it must be from 0 to {2**32 - 1}.")

    def folder(self, inputs: Mapping[str, str]) -> Path:
        digest = hashlib.sha256(json.dumps([_binding(asdict(self)), inputs], sort_keys=True).encode()).hexdigest()
        return Path(self.out or f"runs/{self.experiment}-{digest[:8]}").expanduser()


class Run:
    """An open run. Work is done in named stages, and a repeated command skips those that ended."""

    def __init__(self, folder: Path, state: dict[str, Any], tracker: Tracker) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        self.tracker = tracker
        self._state = state
        self._began = time.monotonic() - state["seconds"]

    @property
    def finished(self) -> bool:
        return (self.folder / "results.json").exists()

    @property
    def seconds(self) -> float:
        """Time spent on the work that was kept, over all attempts."""
        return time.monotonic() - self._began

    def stage(self, name: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Do `work` unless an earlier attempt did, and return its JSON summary with the seconds it took."""
        stages = self._state["stages"]
        if name not in stages:
            summary = work()
            stages[name] = {**summary, "seconds": self.seconds - sum(stage["seconds"] for stage in stages.values())}
            self.mark_progress()
        return stages[name]

    def array(self, name: str, work: Callable[[], np.ndarray]) -> np.ndarray:
        """What `work` returns, kept until the run ends so that a resumed run need not do it again."""
        return self.arrays(name, lambda: {"array": work()})["array"]

    def arrays(self, name: str, work: Callable[[], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """As `array`, for several that are made together."""
        path = self.scratch / f"{name}.npz"
        if not path.exists():
            result = work()
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, allow_pickle=False, **result)
            self.mark_progress()
        with np.load(path) as stored:
            return dict(stored)

    def table(self, name: str, work: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """As `array`, for a table."""
        path = self.scratch / f"{name}.parquet"
        if not path.exists():
            result = work()
            with replacing(path) as scratch:
                result.to_parquet(scratch)
            self.mark_progress()
        return pd.read_parquet(path)

    def stage_seconds(self) -> dict[str, float]:
        return {name: stage["seconds"] for name, stage in self._state["stages"].items()}

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def mark_progress(self) -> None:
        """Record the time spent so far. Call it with each checkpoint."""
        self._state["seconds"] = self.seconds
        write_json(self.folder / "run.json", self._state)

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps({"stage": stage, "step": step, "seconds": round(self.seconds, 2), **metrics}) + "\n")
        self.tracker.log({f"{stage}/{name}": value for name, value in {"step": step, **metrics}.items()})

    def metrics(self) -> list[dict[str, Any]]:
        path = self.folder / "metrics.jsonl"
        lines = path.read_text(encoding="utf-8").split("\n") if path.exists() else [""]
        # The last item is empty, or a line that a kill cut short.
        return [json.loads(line) for line in lines[:-1]]

    def rewind(self, stage: str, step: int) -> None:
        """Forget what `stage` logged after `step`, which is about to be done again."""
        kept = [row for row in self.metrics() if row["stage"] != stage or row["step"] <= step]
        write_text(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in kept))

    def finish(self, results: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> None:
        """Write results.json, which marks the run as finished, and drop the scratch files."""
        self.tracker.publish(results, tables, self.folder / "report.html")
        (self.folder / "metrics.jsonl").touch()
        write_json(self.folder / "results.json", results)
        shutil.rmtree(self.scratch, ignore_errors=True)


@contextmanager
def open_run(config: RunConfig, inputs: Mapping[str, str]) -> Iterator[Run]:
    """Claim the run's folder. `inputs` maps what the run reads to a digest, which must not change between attempts.

    Check the settings first: a folder claimed for a mistyped command would refuse the corrected one.
    """
    folder, settings = config.folder(inputs), asdict(config)
    if folder.is_file():
        raise NLAError(f"out={folder} is a file; name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    leftovers = {LOCK, "run.json" + PARTIAL}
    if not (folder / "run.json").exists() and any(path.name not in leftovers for path in folder.iterdir()):
        raise NLAError(f"{folder} holds files that are not a run's, and is left as it is. Choose another out=.")
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise NLAError(f"Another process is writing to {folder}. Wait for it, or choose another out=.") from error
    with lock:
        state = _claim(folder, settings, inputs)
        finished = (folder / "results.json").exists()
        run = Run(
            folder, state, Tracker(TrackingConfig() if finished else config.tracking, folder, state["id"], settings)
        )
        try:
            yield run
        finally:
            run.tracker.close(failed=not run.finished)


@contextmanager
def passing_run() -> Iterator[Run]:
    """A run that leaves nothing behind, for work that is called from Python."""
    with TemporaryDirectory(prefix="nla-") as folder, open_run(RunConfig(out=folder), {}) as run:
        yield run


def _claim(folder: Path, settings: dict[str, Any], inputs: Mapping[str, str]) -> dict[str, Any]:
    wanted = _binding(settings)
    if not (folder / "run.json").exists():
        fresh = {"id": uuid.uuid4().hex[:12], "settings": wanted, "inputs": inputs, "seconds": 0, "stages": {}}
        write_json(folder / "run.json", fresh)
    state = read_json(folder / "run.json")
    for name, value in wanted.items():
        if state["settings"].get(name, value) != value:
            raise NLAError(
                f"{folder} holds a run with {name}={state['settings'][name]}, not {value}, and is left as it is. "
                "Choose another out=."
            )
    for name, digest in inputs.items():
        if state["inputs"].get(name) != digest:
            raise NLAError(f"The {name} has changed since the run in {folder} began. Choose another out=.")
    if not (folder / "config.yaml").exists():
        write_text(folder / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
    return state


def _binding(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that make a run what it is, under dotted names."""
    return flatten({name: value for name, value in settings.items() if name not in FREE_SETTINGS})


def digest_of(*contents: Any) -> str:
    """Of plain values and dataclasses, for a run's inputs."""
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in nested.items():
        flat.update(flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value})
    return flat
