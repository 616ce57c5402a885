"""Capture, sampling and scoring. A peer with no batching of its own gets ours, and stops early if it can."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

import nla
from nla.models.model import Model
from nla.models.sampling import writing_batches
from nla.models.tokens import batches, encode, encode_pairs, pad

from .inputs import Inputs
from .job import Job, chosen_layer, operations
from .measure import Work

NEW_TOKENS = 24
OPTIONS = 4


def capture(model: Model, inputs: Inputs, scale: int) -> Job:
    texts, layer = inputs.texts(8 * scale, 100), chosen_layer(model)

    def peer(read: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Work:
        @torch.no_grad()
        def work() -> np.ndarray:
            rows, found = encode(model.tokenizer, texts), {}
            for batch in batches(list(map(len, rows)), model.device):
                states = read(*pad([rows[row] for row in batch], model.device)).cpu()
                found |= {row: own[: len(rows[row])] for row, own in zip(batch, states, strict=True)}
            return torch.cat([found[row] for row in range(len(rows))]).float().norm(dim=-1).numpy()

        return work

    def lens() -> Work:
        from transformer_lens.model_bridge import TransformerBridge

        bridge = TransformerBridge.boot_transformers(model.name, dtype=model.module.dtype, device=model.device)
        name = f"blocks.{layer}.hook_out"
        return peer(lambda ids, _: bridge.run_with_cache(ids, names_filter=name, stop_at_layer=layer + 1)[1][name])

    def sight() -> Work:
        from nnsight import NNsight

        wrapped = NNsight(model.module)
        blocks = wrapped.get(next(name for name, part in model.module.named_modules() if part is model.blocks))

        def read(ids: torch.Tensor, _mask: torch.Tensor) -> torch.Tensor:
            with wrapped.trace(input_ids=ids, use_cache=False) as tracer:
                states = blocks[layer].output.save()
                tracer.stop()
            return states

        return peer(read)

    def ours() -> np.ndarray:
        return nla.capture(model, texts, [layer]).vectors(layer).norm(dim=-1).numpy()

    tokens = sum(map(len, encode(model.tokenizer, texts)))
    contenders = {"nla": lambda: ours, "TransformerLens": lens, "nnsight": sight}
    return Job(f"{tokens:,} tokens", contenders, operations(model, tokens, last=layer))


def sampling(model: Model, inputs: Inputs, scale: int) -> Job:
    prompts, end = inputs.texts(16 * scale, 12), model.tokenizer.eos_token_id

    def stock(cache: str) -> None:
        rows = encode(model.tokenizer, prompts)
        for batch in writing_batches(model, rows, NEW_TOKENS):
            ids, mask = pad([rows[row] for row in batch], model.device, left=True)
            options = {"do_sample": True, "top_k": 0, "max_new_tokens": NEW_TOKENS, "cache_implementation": cache}
            model.tokenizer.batch_decode(model.module.generate(ids, attention_mask=mask, pad_token_id=end, **options))

    def ours() -> None:
        nla.generate(model, prompts, NEW_TOKENS, temperature=1.0)

    def whole(work: Work) -> Work:
        """No row stops early, so every side writes as much."""
        model.module.generation_config.eos_token_id = model.tokenizer.eos_token = None
        return work

    contenders = {"nla": partial(whole, ours)}
    contenders |= {f"generate, {cache} cache": partial(whole, partial(stock, cache)) for cache in ("dynamic", "static")}
    written, read = NEW_TOKENS * len(prompts), sum(map(len, encode(model.tokenizer, prompts))) - len(prompts)
    return Job(f"{len(prompts)} × {NEW_TOKENS} tokens", contenders, operations(model, read + written, written))


def choices(model: Model, inputs: Inputs, scale: int) -> Job:
    prompts = [text for text in inputs.texts(4 * scale, 50) for _ in range(OPTIONS)]
    return _scoring(model, prompts, inputs.texts(len(prompts), 4), f"{len(prompts) // OPTIONS} × {OPTIONS} options")


def likelihood(model: Model, inputs: Inputs, scale: int) -> Job:
    return _scoring(model, inputs.texts(6 * scale, 10), inputs.texts(6 * scale, 60), f"{6 * scale} texts")


def _scoring(model: Model, prompts: list[str], answers: list[str], size: str) -> Job:
    answers = [f" {answer}" for answer in answers]

    def harness(batch_size: int) -> Work:
        from lm_eval.api.instance import Instance
        from lm_eval.models.huggingface import HFLM

        judge = HFLM(model.module, tokenizer=model.tokenizer, batch_size=batch_size)
        requests = [Instance("loglikelihood", {}, pair, 0) for pair in zip(prompts, answers, strict=True)]
        return lambda: np.array([value for value, _ in judge.loglikelihood(requests, disable_tqdm=True)])

    def beginnings() -> Iterator[tuple[tuple[int, ...], bool]]:
        for context, answer in zip(*encode_pairs(model.tokenizer, prompts, answers), strict=True):
            yield from (((*context, *answer)[:end], end >= len(context)) for end in range(1, len(context + answer)))

    distinct = dict(beginnings())
    contenders = {"nla": lambda: lambda: nla.score(model, prompts, answers).numpy()}
    contenders |= {f"lm-eval, batches of {rows}": partial(harness, rows) for rows in (4, 16)}
    return Job(size, contenders, operations(model, len(distinct), sum(distinct.values())))
