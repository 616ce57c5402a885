"""Reading and editing what a model computes. Every hook is removed on the way out, and no other is touched."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from threading import get_ident
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from nla.models.model import Model
from nla.models.structure import find_site

Point = tuple[str, int]
"""A site and a layer, such as ("residual", 19)."""

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Enough(Exception):
    """Ends a forward pass once every wanted activation is in hand."""


@contextmanager
def hooked(model: Model, points: Sequence[Point], visit: Callable[[Point, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `visit` with the output at each point. A tensor that it returns replaces that output."""

    def hook_for(point: Point) -> Callable[..., Any]:
        def hook(_module: Any, _inputs: Any, output: Any) -> Any:
            is_tuple = isinstance(output, tuple | list)
            edited = visit(point, output[0] if is_tuple else output)
            return (edited, *output[1:]) if is_tuple and edited is not None else edited

        vars(hook).update(vars(visit))
        return _on_this_thread(hook)

    with ExitStack() as stack:
        for site, layer in points:
            stack.enter_context(find_site(model.blocks[layer], site).register_forward_hook(hook_for((site, layer))))
        yield


@contextmanager
def recording(model: Model, points: Sequence[Point], stop: bool = False) -> Iterator[dict[Point, Tensor]]:
    """Yield a dict that holds the latest output at each point. With `stop`, the pass ends when it is full."""
    seen: dict[Point, Tensor] = {}

    def keep(point: Point, output: Tensor) -> None:
        # Falcon adds to a sublayer's output in place.
        seen[point] = output if point[0] == "residual" else output.clone()
        if stop and len(seen) == len(points):
            raise _Enough

    vars(keep)["records"] = True
    with hooked(model, points, keep), suppress(_Enough):
        yield seen


def only_recorded(model: Model) -> bool:
    """Whether the model has no hooks but `recording`'s, whose tensors a replayed pass fills again."""
    hooks = (each for part in model.module.modules() for each in (part._forward_hooks, part._forward_pre_hooks))
    return all(getattr(hook, "records", False) for each in hooks for hook in each.values())


def undisturbed(part: nn.Module) -> bool:
    """Whether calling a module runs its class's `forward` and nothing else."""
    everywhere = vars(torch.nn.modules.module)
    return "forward" not in vars(part) and not any(vars(part)[kind] or everywhere[f"_global{kind}"] for kind in HOOKS)


def read(
    model: Model, ids: Int[Tensor, "row token"], points: Sequence[Point]
) -> dict[Point, Float[Tensor, "row token width"]]:
    """The activations of a right-padded batch. Nothing past the last point is computed."""
    with recording(model, points, stop=True) as seen:
        model.module(input_ids=ids, **_unmasked(ids))
    return {point: by_token(output, ids) for point, output in seen.items()}


def by_token(output: Tensor, ids: Int[Tensor, "row token"]) -> Float[Tensor, "row token width"]:
    # OPT flattens its MLP's input, and prompt tuning puts virtual tokens in front.
    return output.reshape(len(ids), -1, output.shape[-1])[:, -ids.shape[1] :]


def logits_at(
    model: Model, ids: Int[Tensor, "row token"], where: Tensor, wrapper: nn.Module | None = None, **more: Any
) -> Float[Tensor, "chosen vocabulary"]:
    """Logits of a right-padded batch where `where` is true, with the head applied nowhere else.

    The model's own forward pass runs, so whatever it does after the head, such as capping, still happens. A
    trainer's `wrapper` is called in its place.
    """

    with head_on(model, lambda states: by_token(states, ids)[where][None]):
        output = (wrapper or model.module)(input_ids=ids, **_unmasked(ids) | more)
    return output.logits[0].to(torch.float32)


def head_on(model: Model, choose: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
    """Meanwhile the head is given only what `choose` takes of the last states."""
    head = model.module.get_output_embeddings()
    return head.register_forward_pre_hook(_on_this_thread(lambda _module, inputs: (choose(inputs[0]),)))


def _on_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Another thread's pass through the same model is left alone."""
    owner = get_ident()
    return wraps(hook)(lambda *given: hook(*given) if get_ident() == owner else None)


def _unmasked(ids: Tensor) -> dict[str, Any]:
    """No token sees the padding to its right, and with nothing masked the attention takes its fastest kernel."""
    return {"attention_mask": torch.ones_like(ids), "use_cache": False}
