"""Both halves trained together: GRPO for the verbalizer, regression on the same rollouts for the reconstructor.

TRL's GRPOTrainer runs the loop. Each step draws its own vectors, keyed by the step's number, so the dataset is only
a counter. The reward is minus the logarithm of the reconstruction error, and a malformed rollout gets the worst.
"""

import copy
import math
import warnings
from typing import Any

from datasets import Dataset
from trl import GRPOConfig

from nla.autoencoder.halves import Autoencoder, Lesson
from nla.learning.schedule import Schedule, trainable
from nla.learning.trainer import adam, one_device, train, trainer_settings, unreported
from nla.runs import ranks
from nla.runs.chance import drawn, keyed

STEPS_PER_EPOCH = 64
# Vectors from few layers let the reconstructor stop early, in large batches.
LAYERS_PER_STEP = 2
GREATEST_ERROR = 4.0
LOGGED = {"fve": "fve", "reward": "reward", "kl": "kl", "entropy": "entropy"}


def reinforce(autoencoder: Autoencoder, lesson: Lesson) -> int:
    """Returns the steps reached."""
    rl, examples, model = lesson.config.rl, lesson.examples, autoencoder.lexicon.model
    learn, optimizers = autoencoder.regression(lesson.config)
    policy_optimizer = adam(autoencoder.policy_groups(rl.learning_rate), rl.learning_rate)
    parameters = trainable(autoencoder)
    latest: dict[str, Any] = {}

    def roll_out(_prompts: list[str], _trainer: Any) -> dict[str, Any]:
        turn = schedule.step * LAYERS_PER_STEP
        order = keyed(lesson.seed, "layers", turn // len(examples.layers)).permutation(examples.layers)
        among = order.take(range(turn, turn + LAYERS_PER_STEP), mode="wrap").tolist()
        generator = drawn(lesson.seed, lesson.stage, schedule.step)
        latest["batch"] = examples.draw(rl.vectors, generator, reserved=True, among=among)
        rollouts = autoencoder.roll_out(latest["batch"], rl.group, rl.temperature)
        return {**vars(rollouts), "logprobs": None}

    def reconstruction(texts: list[str], log_metric: Any, **_: Any) -> list[float]:
        vectors, layers = (
            rows.repeat_interleave(rl.group, 0) for rows in (latest["batch"].vectors, latest["batch"].layers)
        )
        geometry = autoencoder.geometry
        explained = geometry.explained(learn(texts, vectors, layers), vectors, layers)
        log_metric("fve", float(explained.mean()))
        errors = ((1 - explained) * geometry.spread[geometry.places(layers)]).clamp(min=1e-6).tolist()
        return [-math.log(error if text else GREATEST_ERROR) for text, error in zip(texts, errors, strict=True)]

    schedule = Schedule(
        lesson.run, lesson.stage, lesson.budget, lesson.seed, parameters, [policy_optimizer, *optimizers], LOGGED
    )
    arguments = GRPOConfig(
        **trainer_settings(model, schedule),
        per_device_train_batch_size=rl.vectors * rl.group,
        num_generations=rl.group,
        beta=rl.beta,
        temperature=rl.temperature,
        shuffle_dataset=False,
    )
    with warnings.catch_warnings(), unreported():
        warnings.filterwarnings("ignore", "You are using `rollout_func`")
        trainer = autoencoder.grpo_trainer(
            args=one_device(arguments),
            reward_funcs=reconstruction,
            rollout_func=roll_out,
            train_dataset=Dataset.from_dict({"prompt": [""] * (rl.vectors * ranks.count() * STEPS_PER_EPOCH)}),
            # TRL sets a pad token on the tokenizer that it is given.
            processing_class=copy.deepcopy(model.tokenizer),
            optimizers=(policy_optimizer, None),
            callbacks=[schedule],
        )
    # Only now, because the trainer has copied the warm start as its reference.
    schedule.restore()
    trainer.args.max_steps = schedule.remaining
    try:
        if schedule.remaining > 0:
            train(trainer)
    finally:
        autoencoder.after_rl()
    return schedule.step
