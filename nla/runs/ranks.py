"""The processes of one `torchrun` or `accelerate launch`, which share a run's folder. Rank 0 leads.

Only the command line joins them. Everywhere else there is one rank, and each function here does the obvious thing.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from nla.errors import NLAError

Result = TypeVar("Result")

# The others wait while the leader evaluates. A rank that dies closes its sockets, which ends the wait at once.
LONGEST_WAIT = timedelta(days=7)

_group: Any = None


def launched() -> int:
    """The number of ranks that a launcher started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


@contextmanager
def joined() -> Iterator[None]:
    global _group
    if launched() == 1:
        yield
        return
    if gpus := torch.cuda.device_count():
        if (place := int(os.environ["LOCAL_RANK"])) >= gpus:
            raise NLAError(f"This machine has {gpus} GPUs. Start one rank for each, or hide them to use its CPU.")
        torch.cuda.set_device(place)
    # The trainers take up this group. Messages have one of their own, for its patience.
    dist.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
    _group = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)
    try:
        yield
    finally:
        _group = None
    dist.destroy_process_group()


def count() -> int:
    return 1 if _group is None else dist.get_world_size()


def rank() -> int:
    return 0 if _group is None else dist.get_rank()


def as_input() -> dict[str, str]:
    """For the inputs of a run whose batches depend on the number of ranks."""
    return {"number of ranks": str(count())} if count() > 1 else {}


def own(work: Callable[[], Result], owner: int = 0) -> Result | None:
    """One rank does `work`, as if it were alone, while the others wait. They get None, or the error that it met."""
    global _group
    if _group is None:
        return work()
    result, fault, mine, group = None, None, rank() == owner, _group
    # No rank is still reading what the owner is about to write.
    dist.barrier(group)
    if mine:
        _group = None
        try:
            result = work()
        except (NLAError, OSError) as error:
            fault = error
        finally:
            _group = group
    if fault := agreed(fault, owner):
        raise fault
    return result


def once(work: Callable[[], Result], owner: int = 0) -> Result:
    """As `own`, and every rank gets the result."""
    return agreed(own(work, owner), owner)  # type: ignore[return-value]


def agreed(value: Result, owner: int = 0) -> Result:
    """One rank's value on all of them. Whatever a clock decides goes through this."""
    held = [value]
    if _group is not None:
        dist.broadcast_object_list(held, owner, _group)
    return held[0]


def summed(tensor: Tensor) -> Tensor:
    if _group is not None:
        dist.all_reduce(tensor := tensor.contiguous())
    return tensor


def average_gradients(weights: Iterable[Tensor]) -> None:
    """For weights that no trainer holds."""
    for weight in weights if _group is not None else ():
        weight.grad = summed(torch.zeros_like(weight) if weight.grad is None else weight.grad).div_(count())
