"""A run's folder: claimed by one process, resumed with the same settings, never overwritten."""

import hashlib
import io
import json
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import yaml
from tqdm.auto import tqdm

from nla.errors import NLAError, printable
from nla.runs import ranks
from nla.runs.files import claimed, flatten, read_json, replacing, require_ours, write_json, write_text
from nla.runs.tracking import Tracker, TrackingConfig

Kept = TypeVar("Kept")

PRODUCTS = (".safetensors", ".bin", ".parquet", ".json")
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
    """An open run. Work is done in named stages, and a repeated command skips those that ended.

    Where there are several ranks, all of them call its methods, and the leader alone writes.
    """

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

    def forget(self, name: str) -> None:
        """Have a stage done again, as its file is lost."""
        del self._state["stages"][name]

    def array(self, name: str, work: Callable[[], np.ndarray]) -> np.ndarray:
        """What `work` returns, kept until the run ends so that a resumed run need not do it again."""
        return self.arrays(name, lambda: {"array": work()})["array"]

    def arrays(self, name: str, work: Callable[[], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """As `array`, for several that are made together."""

        def write(path: Path) -> None:
            result = work()
            with path.open("wb") as file:
                np.savez(file, allow_pickle=False, **result)

        return self._kept(f"{name}.npz", write, lambda path: dict(np.load(io.BytesIO(path.read_bytes()))))

    def table(self, name: str, work: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """As `array`, for a table."""
        return self._kept(f"{name}.parquet", lambda path: work().to_parquet(path), pd.read_parquet)

    def recall(self, path: Path, read: Callable[[Path], Kept]) -> Kept | None:
        """A scratch file's content. None if there is none, or if it is cut short, so that its work is done again."""
        try:
            return read(path) if path.exists() else None
        except (ValueError, EOFError, BadZipFile):
            self.say(f"{path} is damaged, so the work that it held is done again.")
            return None

    def _kept(self, name: str, write: Callable[[Path], None], read: Callable[[Path], Kept]) -> Kept:
        if (found := self.recall(path := self.scratch / name, read)) is not None:
            return found
        with replacing(path) as scratch:
            write(scratch)
        self.mark_progress()
        return read(path)

    def stage_seconds(self) -> dict[str, float]:
        return {name: stage["seconds"] for name, stage in self._state["stages"].items()}

    def say(self, message: str) -> None:
        if not ranks.rank():
            tqdm.write(printable(message), file=sys.stderr)

    def mark_progress(self) -> None:
        """Record the time spent so far. Call it with each checkpoint."""
        self._state["seconds"] = self.seconds
        ranks.own(lambda: write_json(self.folder / "run.json", self._state))

    def log(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        if ranks.rank():
            return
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
        if ranks.rank():
            return
        kept = [row for row in self.metrics() if row["stage"] != stage or row["step"] <= step]
        write_text(self.folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in kept))

    def require_whole(self) -> None:
        """Refuse a finished run that has lost some of what it made."""
        for name, size in self._state.get("sizes", {}).items():
            if not (path := self.folder / name).is_file() or path.stat().st_size < size:
                raise NLAError(
                    f"{path} is missing or cut short. Copy the run again, or delete it and repeat the command."
                )

    def finish(self, results: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> None:
        """Write results.json, which marks the run as finished, and drop the scratch files."""
        self.tracker.publish(results, tables, self.folder / "report.html")
        (self.folder / "metrics.jsonl").touch()
        made = {path.relative_to(self.folder): path for path in self.folder.rglob("*") if path.suffix in PRODUCTS}
        kept = {name: path for name, path in made.items() if name.parts[0] not in ("scratch", "wandb", "run.json")}
        self._state["sizes"] = {name.as_posix(): path.stat().st_size for name, path in kept.items()}
        self.mark_progress()
        write_json(self.folder / "results.json", results)
        shutil.rmtree(self.scratch, ignore_errors=True)


@contextmanager
def open_run(config: RunConfig, inputs: Mapping[str, str]) -> Iterator[Run]:
    """Claim the run's folder. `inputs` maps what the run reads to a digest, which must not change between attempts.

    Check the settings first: a folder claimed for a mistyped command would refuse the corrected one.
    """
    folder, settings = config.folder(inputs), asdict(config)
    with ExitStack() as held:

        def claim() -> dict[str, Any]:
            require_ours(folder, "run.json", "a run")
            held.enter_context(claimed(folder))
            return _claim(folder, settings, inputs)

        state = ranks.once(claim)
        tracking = TrackingConfig() if ranks.rank() or (folder / "results.json").exists() else config.tracking
        run = Run(folder, state, Tracker(tracking, folder, state["id"], settings))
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
    for name in {**inputs, **state["inputs"]}:
        if state["inputs"].get(name) != inputs.get(name):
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
