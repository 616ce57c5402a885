"""A stand-in for CUDA. Tensors stay on the CPU, and those that would be on the GPU are marked and keep to its rules.

It shows that tensors are where they should be, and that a captured step can be replayed. It says nothing of kernels.
"""

import contextlib
import os
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.utils import is_torch_cuda_available

GPU = torch.device("cuda", 0)
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to", "_foreach_copy_"}
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "cpu", "equal"}
state = SimpleNamespace(debug=0, capturing=False, replays=0)


def tensors_in(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and not each.is_sparse]


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def marked(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = not tensor.is_meta
    return result


def wait(name):
    if state.capturing:
        raise RuntimeError(f"{name} is not permitted when the stream is capturing")
    if state.debug:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


class Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        given = tensors_in(args, kwargs)
        there = [tensor for tensor in given if on_gpu(tensor)]
        here = [tensor for tensor in given if not on_gpu(tensor) and tensor.ndim and tensor.numel()]
        if name == "__get__" and there and func.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return self.move(name, args[0], args[1:], kwargs)
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)
        if name == "__deepcopy__":
            return marked(func(*args, **kwargs)) if there else func(*args, **kwargs)
        wanted = kwargs.get("device") is not None and name != "device" and torch.device(kwargs["device"]).type
        if wanted == "cuda":
            kwargs["device"] = "cpu"
        if name in INDEXING:
            self.index(name, *args)
        elif there and here and name not in CROSSING and not wanted:
            raise RuntimeError(f"Expected all tensors on one device in {name}, but {here[0].shape} is on the CPU")
        if (there and name in WAITING) or (name in ("tensor", "as_tensor", "new_tensor") and wanted == "cuda"):
            wait(name)
        if kwargs.get("generator") is not None and (wanted == "cuda" or there):
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = func(*args, **kwargs)
        if name in CROSSING:
            return result
        if wanted == "cuda" and not there and name == "as_tensor":
            result = result.clone()
        return marked(result) if wanted == "cuda" or (there and not wanted) else result

    def move(self, name, tensor, args, kwargs):
        like = next((each for each in args if isinstance(each, torch.Tensor)), None)
        options = [*args, kwargs.get("device"), kwargs.get("dtype")]
        place = next((torch.device(e) for e in options if type(e) in (str, torch.device, int)), None)
        dtype = next(
            (each for each in options if isinstance(each, torch.dtype)), (tensor if like is None else like).dtype
        )
        if tensor.is_meta or (place and place.type == "meta"):
            return tensor.to("meta", dtype)
        to_gpu = name == "cuda" or (
            name == "to" and (place.type != "cpu" if place else on_gpu(tensor if like is None else like))
        )
        if to_gpu != on_gpu(tensor):
            wait("a copy between devices")
        moved = tensor.to(dtype, copy=kwargs.get("copy", False) or to_gpu != on_gpu(tensor))
        return marked(moved) if to_gpu else moved

    def index(self, name, tensor, index, value=None, *_):
        indices = tensors_in(index)
        if not on_gpu(tensor) and any(on_gpu(each) for each in indices if each.ndim):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        listed = any(isinstance(each, list | range) for each in (index if isinstance(index, tuple) else [index]))
        fancy = listed or any(each.ndim for each in indices)
        if fancy and isinstance(value, torch.Tensor) and value.ndim and on_gpu(value) != on_gpu(tensor):
            raise RuntimeError(f"Expected all tensors on one device in {name}")
        if on_gpu(tensor) and (listed or any(each.dtype == torch.bool or not on_gpu(each) for each in indices)):
            wait(name)


class Graph(TorchDispatchMode):
    """As in CUDA, a replay runs the same operations on the same memory, and no Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.ran = [], True

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.operations.append((func, args, kwargs or {}, result))
        return result

    def replay(self):
        # Unlike a real capture, this one computed, and so stands for the first replay.
        with torch._C.DisableTorchFunction():
            for func, args, kwargs, result in () if self.ran else self.operations:
                for old, new in zip(tensors_in(result), tensors_in(func(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)
        self.ran, state.replays = False, state.replays + 1


@contextlib.contextmanager
def capture(graph, **_):
    state.capturing = True
    with graph:
        yield
    state.capturing = False


def install():
    """For the rest of the process."""
    # A mode holds for one thread.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True}
    answers |= {"mem_get_info": (2**33, 2**33), "get_device_properties": SimpleNamespace(total_memory=2**33, major=9)}
    answers |= {"get_device_capability": (9, 0), "memory_reserved": 0, "memory_allocated": 0, "get_device_name": "none"}
    for name in ("set_device", "synchronize", "empty_cache", "get_rng_state", "set_rng_state", "_lazy_init"):
        answers[name] = None
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Stream = torch.cuda.current_stream = torch.cuda.stream = torch.cuda.device = MagicMock()
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, capture
    torch.cuda.is_current_stream_capturing = lambda: state.capturing
    torch.cuda.get_sync_debug_mode = lambda: state.debug
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(state, "debug", mode)
    torch.accelerator.current_accelerator = lambda *_, **__: GPU
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.current_stream = MagicMock(**{"return_value.is_capturing.return_value": False})
    is_torch_cuda_available.cache_clear()
    Placement().__enter__()
    return state
