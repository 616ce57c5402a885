"""Settings for a process of our own, which a library may not make in its user's."""

import ctypes
import gc
import os
import platform
from importlib import import_module

ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "WANDB_ERROR_REPORTING": "false",
    # torch then asks for huge pages, which spares a large gradient thousands of page faults.
    "THP_MEM_ALLOC_ENABLE": "1",
}
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Otherwise it gives each step's gradients back to the kernel, and
# faults them in again for the next.
ALLOCATOR = {-1: 2**30, -3: 2**25}
# Python's default of 700 walks the libraries' objects again and again while they are imported.
OBJECTS_BETWEEN_COLLECTIONS = 100_000


def prepare_process() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, size)


def quieten() -> None:
    from transformers.utils.logging import disable_progress_bar

    # Loading a cached model is quick, and a bar for it would bury the one line of an error. Downloads keep theirs.
    disable_progress_bar()
    import_module("huggingface_hub.utils").enable_progress_bars()
