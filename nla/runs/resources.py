"""Refuse a job that the machine cannot hold, before it starts."""

import shutil
from pathlib import Path

import psutil
import torch

from nla.errors import NLAError

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_disk(folder: Path, needed: float, advice: str) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    _require(f"disk space in {existing}", needed, shutil.disk_usage(existing).free, advice)


def require_memory(device: torch.device, needed: float, advice: str) -> None:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        _require("GPU memory", needed, torch.cuda.mem_get_info(device)[0] + cached, advice)
        return
    free = psutil.virtual_memory().available
    # In a container psutil reports the host's memory.
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    _require("memory", needed, free, advice)


def _require(what: str, needed: float, free: float, advice: str) -> None:
    if needed > free:
        raise NLAError(
            f"Too little {what}: the job needs {needed / 1e9:.2f} GB and {free / 1e9:.2f} GB is free. {advice}"
        )
