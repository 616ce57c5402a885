"""Batches side by side on a CPU, each with cores of its own.

Cores that share one pass wait for each other after every operation, and all of them wait for Python. In lanes, none
does. What a batch gives does not depend on the lane that takes it.
"""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from threading import Barrier, Event
from typing import Any, TypeVar

import torch
from torch import nn

from nla.models.hooks import undisturbed
from nla.models.model import Model
from nla.models.tokens import CPU_BATCH_TOKENS, batches

Part = TypeVar("Part")

# Each lane holds a batch's activations and logits.
MOST_LANES = 4
# Lanes that would stand idle for a greater share of the time lose what they gain.
MOST_IDLE = 0.08
# In weights times tokens. Less is done before the lanes are set up.
LEAST_WORK = 10**10


def lanes_for(model: Model) -> int:
    """One, unless the model is transformers' own, on a CPU, and nobody watches or differentiates its passes."""
    plain = model.device.type == "cpu" and torch.backends.openmp.is_available() and not torch.is_grad_enabled()
    threads = torch.get_num_threads()
    if threads == 1 or not plain or torch.is_autocast_enabled("cpu") or not _repeatable(model):
        return 1
    return max(count for count in range(1, MOST_LANES + 1) if threads % count == 0)


def abreast(model: Model, work: Callable[[Model, Part], None], parts: Sequence[Part], tokens: Sequence[int]) -> None:
    """Call `work` with the model, or a lane's stand-in for it, for each part. Calls may overlap, in any order."""
    count = lanes_for(model) if len(parts) > 1 and sum(tokens) * _weights(model) >= LEAST_WORK else 1
    loads, order = [0] * count, sorted(range(len(parts)), key=lambda part: -tokens[part])
    for number in order:
        loads[loads.index(min(loads))] += tokens[number]
    if count > 1 and sum(loads) >= (1 - MOST_IDLE) * count * max(loads):
        _spread(model, work, [parts[number] for number in order], count)
    else:
        for part in parts:
            work(model, part)


def lane_batches(model: Model, lengths: Sequence[int]) -> list[list[int]]:
    """A lane's batch is half as large: its passes cost less, and two hold no more memory than one."""
    share = 0.5 if sum(lengths) > 2 * CPU_BATCH_TOKENS and lanes_for(model) > 1 else 1
    return list(batches(lengths, model.device, scale=share, passes=share))


def in_batches(model: Model, work: Callable[[Model, list[int]], None], lengths: Sequence[int]) -> None:
    """As `abreast`, for batches of rows of these lengths."""
    parts = lane_batches(model, lengths)
    abreast(model, work, parts, [len(part) * lengths[part[0]] for part in parts])


def _spread(model: Model, work: Callable[[Model, Part], None], parts: Sequence[Part], count: int) -> None:
    threads, inference, ended = torch.get_num_threads(), torch.is_inference_mode_enabled(), Event()
    free: SimpleQueue[Model] = SimpleQueue()

    def heed(*_: Any) -> None:
        if ended.is_set():
            raise CancelledError

    def settle(_: int) -> None:
        # At its first call, a thread takes the latest number that any thread has set. So that call comes first.
        torch.get_num_threads()
        torch.set_num_threads(threads // count)
        settled.wait()

    def take(part: Part) -> None:
        lane = free.get()
        try:
            with torch.inference_mode(inference), torch.no_grad():
                work(lane, part)
        finally:
            free.put(lane)

    for _ in range(count):
        free.put(lane := _stand_in(model))
        for block in lane.blocks:
            block.register_forward_pre_hook(heed)
    pool, settled = ThreadPoolExecutor(count), Barrier(count)
    try:
        list(pool.map(settle, range(count)))
        torch.set_num_threads(threads)
        for done in as_completed([pool.submit(take, part) for part in parts]):
            done.result()
    finally:
        ended.set()
        settled.abort()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _stand_in(model: Model) -> Model:
    """With the same tensors and hooks of its own."""
    copies: dict[nn.Module, Any] = {part: object.__new__(type(part)) for part in model.module.modules()}
    for original, part in copies.items():
        vars(part).update({name: own.copy() if isinstance(own, dict) else own for name, own in vars(original).items()})
        part._modules.update({name: copies.get(child) for name, child in part._modules.items()})
    lane = copy.copy(model)
    lane.module, lane.blocks = copies[model.module], copies[model.blocks]
    return lane


def _repeatable(model: Model) -> bool:
    # Dropout draws from one generator, and a dynamic rotary embedding remembers the longest row.
    return all(
        type(part).__module__.startswith(("torch.nn.", "transformers.", "peft.", "nla."))
        and undisturbed(part)
        and not part.training
        and not part._compiled_call_impl
        and "dynamic" not in str(vars(part).get("rope_type"))
        for part in model.module.modules()
    )


def _weights(model: Model) -> int:
    return model.depth * sum(weight.numel() for weight in model.blocks[0].parameters())
