"""A step as a CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


class Graph:
    """Calls `step` the first time, captures it the second, and from then on replays it into the same output.

    A step that waits for the GPU, as routing to experts can, cannot be captured, and is called every time.
    """

    def __init__(self, step: Callable[[], Tensor]) -> None:
        self._step, self._stream = step, torch.cuda.Stream()
        self._waits: bool | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> Tensor:
        if self._waits is None:
            return self._rehearse()
        if self._waits:
            return self._step()
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # NCCL's watchdog goes on querying the GPU from its own thread.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self._step()
        self._graph.replay()
        return self._output

    def _rehearse(self) -> Tensor:
        """On the stream of the capture, so that the libraries have set themselves up for it."""
        main, mode = torch.cuda.current_stream(), torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(main)
        with warnings.catch_warnings(record=True) as heard, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._step()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        main.wait_stream(self._stream)
        self._waits = any("called a synchronizing" in str(each.message) for each in heard)
        return output
