"""GRPO on the reference recipe's adapters, beside an unchanged GRPOTrainer with the same reward and updates.

The halves are untrained, and so write to the length limit. The default recipe trains another, smaller network.
"""

import copy
import itertools
from contextlib import ExitStack
from tempfile import mkdtemp

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from nla.autoencoder.config import RLConfig, TrainConfig
from nla.autoencoder.grpo import reinforce
from nla.autoencoder.reference.reconstructor import direction_error
from nla.autoencoder.training import Training
from nla.experiments import train
from nla.learning.schedule import Budget
from nla.models.model import Model, ModelConfig
from nla.runs.folder import passing_run

from .inputs import Inputs
from .job import Job, chosen_layer, operations
from .measure import Work

NEW_TOKENS, PROMPT_TOKENS, GROUP = 18, 4, 8
# Runs stay open until the process that times them ends.
OPEN = ExitStack()


def grpo(model: Model, inputs: Inputs, scale: int) -> Job:
    rl, steps = RLConfig(vectors=2, group=GROUP, temperature=1.0), scale

    def set_up(recipe: str = "reference") -> Training:
        settings = TrainConfig(recipe=recipe, steps=steps, tokens=1, window=8, rl=rl)
        named = ModelConfig(model.name, dtype=str(model.module.dtype).removeprefix("torch."))
        training = train.set_up(train.Config(model=named, train=settings, layers=[layer], seed=inputs.seed))
        if recipe == "reference":
            training.autoencoder.verbalizer.max_tokens = NEW_TOKENS
            training.autoencoder.verbalizer.explanations = training.lexicon.spell
        return training

    def ours(recipe: str = "reference") -> Work:
        training, run, turns = set_up(recipe), OPEN.enter_context(passing_run()), itertools.count()
        training.tokens = 64 * 8
        examples, halves = training.gather(run), training.autoencoder
        training.lexicon.fit()
        halves.geometry.fit(layer, examples.batch(examples.spread(layer, 1000), layer).vectors)
        halves.prepare(examples)
        return lambda: reinforce(halves, training.lesson(run, f"rl{next(turns)}", Budget(steps), examples)) and None

    def stock() -> Work:
        training = set_up()
        halves = training.autoencoder
        learn, _ = halves.regression(training.config)

        def reward(completions: list[str], **_: object) -> list[float]:
            vectors = torch.randn(len(completions), model.width, device=model.device)
            pairs = zip(learn(completions, vectors, torch.empty(0)), vectors, strict=True)
            return [-float(direction_error(*pair).log()) for pair in pairs]

        def work() -> None:
            arguments = GRPOConfig(
                output_dir=mkdtemp(),
                max_steps=steps,
                per_device_train_batch_size=rl.vectors * GROUP,
                num_generations=GROUP,
                max_completion_length=NEW_TOKENS,
                beta=rl.beta,
                use_cpu=model.device.type == "cpu",
                bf16=model.module.dtype == torch.bfloat16,
                activation_checkpointing=False,
                pad_to_multiple_of=None,
                save_strategy="no",
                report_to=[],
                disable_tqdm=True,
            )
            rows = Dataset.from_dict(
                {"prompt": [model.tokenizer.decode(halves.verbalizer.prompt)] * rl.vectors * steps}
            )
            tokenizer = copy.deepcopy(model.tokenizer)
            GRPOTrainer(halves.verbalizer.module, reward, arguments, rows, processing_class=tokenizer).train()
            halves.after_rl()

        return work

    rollouts, layer = steps * rl.vectors * GROUP, chosen_layer(model)
    # Writing, the reference's pass, the policy's forward and backward; and the reconstructor's two.
    each = 4 * operations(model, PROMPT_TOKENS + NEW_TOKENS - 1, NEW_TOKENS) + 2 * operations(
        model, NEW_TOKENS, 0, layer
    )
    return Job(
        f"{rollouts} rollouts",
        {"nla": ours, "TRL": stock, "nla, default recipe": lambda: ours("compact")},
        rollouts * each,
    )
