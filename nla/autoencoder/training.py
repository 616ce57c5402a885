"""The stages of training, in order. Each is saved when it ends, so a repeated command goes on from the last."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

from nla.autoencoder.checkpoint import FOLDER, TRAINED_ON, WARM_START, WEIGHTS, Blueprint
from nla.autoencoder.config import TrainConfig
from nla.autoencoder.examples import Examples, collect
from nla.autoencoder.halves import Lesson
from nla.autoencoder.reader import NLA
from nla.autoencoder.sources import Split
from nla.autoencoder.topics import Topics
from nla.learning.schedule import Budget, assign, trainable
from nla.models.model import Model
from nla.runs import ranks
from nla.runs.files import read_tensors, write_json, write_tensors
from nla.runs.folder import Run
from nla.runs.resources import require_disk, require_memory

EVALUATION_SHARE = 0.13
# A token is stored at this many layers at most. More would fill the disk with pairs that no run has time to see.
LAYERS_PER_SHARD = 8
FEWEST_TOKENS_TO_SHARD = 100_000
GEOMETRY_ROWS = 20_000
FEWEST_TOKENS = 3000
FEWEST_WARM_STEPS = 100
MOST_PASSES = 6
# More than a run can use. They bound its need for disk, which is checked before it starts.
TOKENS_PER_MINUTE = {"cpu": 16_000, "cuda": 100_000}
PASSAGES_PER_ROUND = {"cpu": 256, "cuda": 1024}


class Training:
    def __init__(
        self, model: Model, blueprint: Blueprint, config: TrainConfig, split: Split, topics: Topics, seed: int
    ) -> None:
        self.model, self.blueprint, self.config, self.split, self.topics, self.seed = (
            model,
            blueprint,
            config,
            split,
            topics,
            seed,
        )
        # Every stage that is skipped on a resume loads its weights, so only this first draw needs the seed.
        torch.manual_seed(seed)
        self.autoencoder = blueprint.build(model)
        self.lexicon = self.autoencoder.lexicon
        self.reader = NLA(self.autoencoder, model, blueprint)
        self._kind = "cpu" if model.device.type == "cpu" else "cuda"
        by_steps = config.steps and config.steps * self.autoencoder.pace.tokens
        self.tokens = config.tokens or max(
            FEWEST_TOKENS, by_steps or int(config.minutes * TOKENS_PER_MINUTE[self._kind] * ranks.count())
        )
        plenty = min(self.tokens, split.tokens or self.tokens) >= FEWEST_TOKENS_TO_SHARD
        count = math.ceil(len(blueprint.layers) / LAYERS_PER_SHARD) if plenty else 1
        self.shards = [blueprint.layers[first::count] for first in range(count)]
        self._timed = config.steps is None and config.tokens is None
        # Rounds must be short beside a timed stage, or the last overruns it.
        fewest = 16 if self._timed else 64
        self._round = min(PASSAGES_PER_ROUND[self._kind], max(fewest, self.tokens // config.window // (6 * count)))

    def require_room(self, folder: Path, held_out_tokens: int) -> None:
        width, layers = self.model.width, len(self.blueprint.layers)
        weights = sum(tensor.nbytes for tensor in self.autoencoder.tensors().values())
        tokens = min(self.tokens, 2 * (self.split.tokens or self.tokens))
        stored = 2 * width * (tokens * len(self.shards[0]) + held_out_tokens * layers)
        written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        require_disk(
            folder, stored + 4 * weights - written, "Lower train.minutes or train.tokens, or name fewer layers."
        )
        # A round's vectors, keys and values; the optimizer and the controls; a batch's activations and gradients.
        round_bytes = self._round * self.config.window * (2 * layers * width + self.model.cache_bytes)
        rows = max(self.config.batch_size, self.config.rl.vectors * self.config.rl.group)
        per_row = 2**18 if self.config.recipe == "compact" else 2**12 * width * self.model.depth
        needed = max(round_bytes, rows * per_row) + 4 * weights + 12 * GEOMETRY_ROWS * width
        require_memory(self.model.device, needed, "Choose a smaller model, fewer layers or a smaller train.batch_size.")

    def gather(self, run: Run) -> Examples:
        wanted = math.ceil(self.tokens / self.config.window)
        deadline = self._deadline(self.autoencoder.pace.corpus)

        def progress(passages: int) -> float:
            enough = passages * self.config.window >= FEWEST_TOKENS
            return max(passages / wanted, run.seconds / deadline if self._timed and enough else 0)

        folder = run.scratch / "training_text"
        examples = collect(
            self.split.training,
            self.lexicon,
            self.topics,
            folder,
            self.shards,
            self._round,
            progress,
            run.mark_progress,
        )
        run.stage("training_text", lambda: {"tokens": examples.tokens})
        return examples

    def warm_start(self, run: Run, examples: Examples) -> dict[str, int]:
        """Fit the closed forms, then train each half on true descriptions. Returns the steps that each reached."""
        halves, pace, config = self.autoencoder, self.autoencoder.pace, self.config

        def fit() -> int:
            self.lexicon.fit()
            for layer in self.blueprint.layers:
                halves.geometry.fit(layer, examples.batch(examples.spread(layer, GEOMETRY_ROWS), layer).vectors)
            halves.prepare(examples)
            return 1

        self._stage(run, "closed_forms", fit, halves.tensors())
        steps = config.warm_steps or (config.steps and config.steps * pace.warm_steps)
        spare, most = 0 if config.rl.enabled else 1 - pace.reconstructor, self._most_warm_steps(examples)
        plans = {
            "verbalizer": (halves.warm_verbalizer, pace.verbalizer, 1.0),
            "reconstructor": (
                halves.warm_reconstructor,
                pace.reconstructor,
                pace.reconstructor_steps / pace.warm_steps,
            ),
        }
        reached = {}
        for name, (warm, end, ratio) in plans.items():
            budget = Budget(steps and math.ceil(steps * ratio), self._deadline(end + spare), math.ceil(most * ratio))
            reached[name] = self._stage(
                run, name, partial(warm, self.lesson(run, name, budget, examples)), trainable(halves)
            )
        return reached

    def reinforce(self, run: Run, examples: Examples, still_to_do: float) -> int:
        """RL until the steps are done, or only `still_to_do` seconds of the run are left."""
        from nla.autoencoder.grpo import reinforce

        ranks.own(lambda: write_tensors(run.folder / FOLDER / WARM_START, trainable(self.autoencoder)))
        if not self.config.rl.enabled:
            return 0
        most = math.ceil(self._most_warm_steps(examples) / self.autoencoder.pace.warm_steps)
        lesson = self.lesson(
            run, "rl", Budget(self.config.steps, 60 * self.config.minutes - still_to_do, most), examples
        )
        return self._stage(run, "rl", partial(reinforce, self.autoencoder, lesson), trainable(self.autoencoder))

    def save(self, run: Run, examples: Examples) -> None:
        write_tensors(run.folder / FOLDER / WEIGHTS, self.autoencoder.tensors())
        write_json(run.folder / FOLDER / TRAINED_ON, {"documents": examples.documents.unique().tolist()})
        self.blueprint.save(run.folder / FOLDER)

    def lesson(self, run: Run, stage: str, budget: Budget, examples: Examples) -> Lesson:
        return Lesson(run, stage, budget, self.config, examples, self.seed)

    def _most_warm_steps(self, examples: Examples) -> int:
        """With little text, a run that used all its time would only memorise it."""
        return max(FEWEST_WARM_STEPS, MOST_PASSES * len(examples) // (self.config.batch_size * ranks.count()))

    def _deadline(self, share: float) -> float:
        return 60 * self.config.minutes * (1 - EVALUATION_SHARE) * share

    def _stage(self, run: Run, name: str, work: Callable[[], int], changed: Mapping[str, torch.Tensor]) -> int:
        path = run.scratch / f"{name}.done.safetensors"

        def work_and_save() -> dict[str, int]:
            steps = work()
            ranks.own(lambda: write_tensors(path, changed))
            return {"steps": steps}

        if name in run.stage_seconds() and not run.recall(path, read_tensors):
            run.forget(name)
        steps = run.stage(name, work_and_save)["steps"]
        assign(changed, read_tensors(path)[0])
        return steps
