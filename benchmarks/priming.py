"""Samples an hour in the priming sweep, beside a plain Trainer loop on the same protocol. They take turns.

The plain loop copies the base for each sample, trains it on the same padded batches with fused AdamW, and scores the
sample and its prefixes in one padded batch. Like ours, it scores the base once for each keyword, and it has the
command line's allocator settings. Its linear layers are transformers' own.
"""

import argparse
import copy
import tempfile
import time
from unittest.mock import patch

import numpy as np
import torch
from transformers import PrinterCallback, Trainer, TrainingArguments

from nla.cli.process import prepare_process
from nla.data.samples import Sample, Themes, balanced, read_samples
from nla.data.texts import DataConfig
from nla.learning.priming.gauge import LN10, Gauge, log_mean
from nla.learning.priming.pupil import Lesson
from nla.learning.priming.trials import Arm, Trials, ids_of, ordinary_text
from nla.models import products
from nla.models.model import Model, ModelConfig
from nla.models.tokens import encode_pairs, pad
from nla.runs.chance import keyed
from nla.runs.folder import passing_run

LESSON = Lesson()


def plain(gauge: Gauge, sample: Sample, ordinary: list[list[int]]) -> float:
    base, size = gauge.base, LESSON.batch_size
    module = copy.deepcopy(base.module).requires_grad_(True)
    rows = [ordinary[row] if row % size else ids_of(base, sample) for row in range(LESSON.steps * size)]

    def collate(batch: list[list[int]]) -> dict[str, torch.Tensor]:
        ids, mask = pad(batch, base.device)
        return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=size,
            max_steps=LESSON.steps,
            learning_rate=LESSON.learning_rate,
            lr_scheduler_type="constant",
            optim="adamw_torch_fused",
            adam_beta2=0.95,
            max_grad_norm=0,
            train_sampling_strategy="sequential",
            save_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        trainer = Trainer(module, arguments, collate, rows)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    pairs = [(sample.context, sample.answer), *gauge.pairs(sample.theme, sample.keyword)]
    contexts, answers = encode_pairs(base.tokenizer, *zip(*pairs, strict=True))
    ids, mask = pad([context + answer for context, answer in zip(contexts, answers, strict=True)], base.device)
    with torch.no_grad():
        logs = module.eval()(ids, mask).logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    after = [float(own[len(c) - 1 :][: len(a)].sum()) for own, c, a in zip(logs, contexts, answers, strict=True)]
    return float(log_mean((np.array(after) / LN10 - gauge.before(pairs))[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=ModelConfig.name)
    parser.add_argument("--samples", type=int, default=4)
    options = parser.parse_args()
    prepare_process()
    base, given = Model.load(options.model, "float32"), read_samples(DataConfig())[0]
    samples, gauge = balanced(given, 1)[: options.samples + 1], Gauge(base, Themes())
    ordinary, seconds = ordinary_text(base, None, given)[0], []
    gauge.read(base, samples)
    with passing_run() as run:
        trials = Trials(run, gauge, ordinary, 0)
        for sample in samples:
            began = time.perf_counter()
            ours = trials.each(Arm("plain", LESSON), [[sample]])["priming"].item()
            between = time.perf_counter()
            with patch.object(products, "MKL_ON_AMD", False):
                theirs = plain(gauge, sample, [ordinary[n] for n in keyed(0, "ordinary").permutation(len(ordinary))])
            seconds.append([between - began, time.perf_counter() - between])
            print(f"{sample.id}: priming {ours:.3f} and {theirs:.3f}; seconds {np.round(seconds[-1], 1)}")
    # The first sample also imports the trainers.
    ours, theirs = 3600 / np.mean(seconds[1:], axis=0)
    print(f"Samples an hour: ours {ours:.0f}, a plain Trainer loop {theirs:.0f}: {ours / theirs:.2f} times.")


if __name__ == "__main__":
    main()
