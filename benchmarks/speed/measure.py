"""Each measurement has a process of its own, so that its peak memory is its own."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

Work = Callable[[], Any]


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    result: Any = None

    def __str__(self) -> str:
        return f"{self.seconds:.{1 if self.seconds >= 1 else 2}f} s, {self.gigabytes:.1f} GB"


def in_python(prepare: Callable[[], Work], log: Path, repeats: int = 1) -> Measured:
    """The quickest of `repeats` calls of what `prepare` returns, in a fork of this process and its imports."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child() -> None:
        with log.open("w") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        work, seconds = prepare(), []
        for _ in range(repeats):
            began = time.perf_counter()
            result = work()
            seconds.append(time.perf_counter() - began)
        sender.send((min(seconds), result))

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    peak = _peak(process.pid, lambda: process.is_alive() and not receiver.poll())
    if not receiver.poll():
        raise RuntimeError(log.read_text()[-2000:])
    seconds, result = receiver.recv()
    process.join()
    return Measured(seconds, peak, result)


def in_shell(arguments: Sequence[str], log: Path) -> Measured:
    """A whole command, with its imports."""
    with log.open("w") as file:
        began, process = (
            time.perf_counter(),
            subprocess.Popen([sys.executable, "-m", "nla", *arguments], stdout=file, stderr=file),
        )
        peak = _peak(process.pid, lambda: process.poll() is None)
    if process.returncode:
        raise RuntimeError(log.read_text()[-2000:])
    return Measured(time.perf_counter() - began, peak)


def arithmetic_limit(dtype: torch.dtype, device: torch.device) -> float:
    """Operations a second in the quickest of some large matrix products."""
    rates = []
    for size in [1024, 2048] * 10 if device.type == "cpu" else [8192] * 10:
        first, second, product = torch.randn(3, size, size, dtype=dtype, device=device)
        float(product[0, 0])
        began = time.perf_counter()
        float(torch.mm(first, second.T, out=product)[0, 0])
        rates.append(2 * size**3 / (time.perf_counter() - began))
    return max(rates)


def _peak(pid: int, running: Callable[[], bool]) -> float:
    process, most = psutil.Process(pid), 0
    while running():
        with suppress(psutil.Error):
            most = max(most, process.memory_info().rss)
        time.sleep(0.01)
    return most / 1e9
