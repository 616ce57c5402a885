"""Decodings and GRPO rollouts per second: stock transformers and TRL, beside both of our recipes.

"Same model" rows run the target itself with an equal prompt, 18 new tokens and equal batches, so they compare
implementations. The compact rows run another, smaller network, so they compare recipes.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from nla.autoencoder.config import RLConfig, TrainConfig
from nla.autoencoder.grpo import reinforce
from nla.autoencoder.reference.recipe import Reference
from nla.autoencoder.reference.reconstructor import direction_error
from nla.autoencoder.training import Training
from nla.experiments import train
from nla.learning.schedule import Budget
from nla.learning.trainer import unreported
from nla.models.model import ModelConfig
from nla.runs.folder import open_run

NEW_TOKENS = 18
DECODINGS = 128
STEPS = 3
RL = RLConfig(vectors=4, group=8, temperature=1.0)


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def ours(name: str, recipe: str, folder: Path) -> tuple[Training, dict[str, float]]:
    """Untrained halves, which write to the length limit, time the same as trained ones of that length."""
    settings = TrainConfig(
        recipe=recipe, steps=STEPS, warm_steps=1, batch_size=8, rl=RL if recipe == "reference" else RLConfig()
    )
    config = train.Config(out=str(folder), model=ModelConfig(name), train=settings)
    training = train.set_up(config)
    halves, reader = training.autoencoder, training.reader
    if isinstance(halves, Reference):
        halves.verbalizer.max_tokens = NEW_TOKENS
        halves.verbalizer.explanations = halves.lexicon.spell  # type: ignore[method-assign]
    with open_run(config, {}) as run:
        examples = training.gather(run)
        training.warm_start(run, examples)
        layer = train.main_layer(reader.layers, training.model.depth)
        vectors = examples.batch(examples.spread(layer, DECODINGS), layer).vectors
        examples.layers = [layer]
        rollouts = STEPS * settings.rl.vectors * settings.rl.group
        return training, {
            "decodings": DECODINGS / seconds(lambda: reader.describe(vectors, layer)),
            "rollouts": rollouts
            / seconds(lambda: reinforce(halves, training.lesson(run, "rl", Budget(STEPS), examples))),
        }


def stock(training: Training, folder: Path) -> dict[str, float]:
    """The reference recipe's adapters under `generate` and an unchanged GRPOTrainer, with the same reward."""
    halves, model = training.autoencoder, training.model
    assert isinstance(halves, Reference)
    policy, tokenizer = halves.verbalizer.module, copy.deepcopy(model.tokenizer)
    prompt = tokenizer.decode(halves.verbalizer.prompt)
    ids = torch.tensor(
        halves.verbalizer.prompts(torch.randn(DECODINGS, model.width, device=model.device)), device=model.device
    )
    lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
    decoding = seconds(lambda: policy.generate(input_ids=ids, do_sample=False, pad_token_id=0, **lengths))

    learn, _ = halves.regression(training.config)

    def reward(completions: list[str], **_: Any) -> list[float]:
        vectors = torch.randn(len(completions), model.width, device=model.device)
        pairs = zip(learn(completions, vectors, torch.empty(0)), vectors, strict=True)
        return [-float(direction_error(*pair).log()) for pair in pairs]

    arguments = GRPOConfig(
        output_dir=str(folder),
        max_steps=STEPS,
        per_device_train_batch_size=RL.vectors * RL.group,
        num_generations=RL.group,
        max_completion_length=NEW_TOKENS,
        beta=RL.beta,
        use_cpu=model.device.type == "cpu",
        bf16=model.module.dtype == torch.bfloat16,
        activation_checkpointing=False,
        pad_to_multiple_of=None,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    prompts = Dataset.from_dict({"prompt": [prompt] * RL.vectors * STEPS})

    def fit() -> None:
        with unreported():
            trainer = GRPOTrainer(policy, reward, arguments, prompts, processing_class=tokenizer)
        trainer.remove_callback(PrinterCallback)
        trainer.train()

    return {"decodings": DECODINGS / decoding, "rollouts": STEPS * RL.vectors * RL.group / seconds(fit)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=ModelConfig.name)
    name = parser.parse_args().model
    with tempfile.TemporaryDirectory() as scratch:
        training, reference = ours(name, "reference", Path(scratch, "reference"))
        rows = {
            "stock generate and GRPOTrainer": stock(training, Path(scratch, "stock")),
            "reference recipe, same model": reference,
            "compact recipe": ours(name, "compact", Path(scratch, "compact"))[1],
        }
    baseline = next(iter(rows.values()))
    print(f"| {name} | decodings/s | rollouts/s |\n|---|---|---|")
    for label, rates in rows.items():
        print(f"| {label} |", *(f"{rate:.1f} ({rate / baseline[job]:.1f}x) |" for job, rate in rates.items()))


if __name__ == "__main__":
    main()
