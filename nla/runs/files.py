"""Files that are whole or absent, and that say which format they are in."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from nla.errors import NLAError, first_line

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
PARTIAL = ".partial"
LOCK = ".lock"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, and move it over `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(path.name + PARTIAL)
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """As `replacing`, for a folder. One that holds files is refused."""
    folder = folder.resolve()
    scratch = folder.with_name(f".{folder.name}.nla{PARTIAL}")
    with claimed(scratch):
        try:
            shutil.rmtree(made := scratch / "made", ignore_errors=True)
            made.mkdir()
            yield made
            require_empty(folder)
            # An empty folder stays, since it may be someone's working directory.
            for path in made.iterdir() if folder.exists() else ():
                shutil.move(path, folder)
            if not folder.exists():
                made.replace(folder)
        except Exception as error:
            # safetensors and tokenizers wrap the system's error in their own.
            if found := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1])), str(folder)) from error
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def require_empty(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise NLAError(f"{folder} is not an empty folder, and is left as it is. Choose another.")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """No other process writes to the folder meanwhile. The claim ends with the process, however that ends."""
    folder.resolve().mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise NLAError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from error
    with lock:
        yield


def require_ours(folder: Path, mark: str, kind: str) -> None:
    """Refuse a folder that lacks the file `mark` and holds anything but what a kill leaves."""
    if folder.is_file():
        raise NLAError(f"{folder} is a file; name a new folder.")
    if folder.exists() and not (folder / mark).exists() and {p.name for p in folder.iterdir()} - {LOCK, mark + PARTIAL}:
        raise NLAError(f"{folder} holds files that are not {kind}'s, and is left as it is. Choose another folder.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise NLAError(f"Cannot read {path}: {first_line(error)}. Check the path, or copy the folder again.") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise NLAError(f"{path} has format version {version}, and this nla reads {FORMAT_VERSION}. Upgrade nla.")
    return content


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings or results under dotted names."""
    flat = {}
    for name, value in nested.items():
        flat.update(flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value})
    return flat


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], notes: Mapping[str, Any] | None = None) -> None:
    """Save tensors with JSON `notes` in the same file, so that one rename commits both."""
    from safetensors.torch import save

    _require_finite(tensors, f"so {path} was not written. Lower the learning rate, or use model.dtype=float32.")
    own = {name: _narrowed(tensor.detach().cpu()) for name, tensor in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(own, {"notes": json.dumps(notes or {})}))


def read_tensors(path: Path) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
            notes = json.loads((file.metadata() or {}).get("notes", "{}"))
    except (OSError, SafetensorError) as error:
        raise NLAError(f"{path} is missing or damaged: {first_line(error)}. Copy it again, or retrain.") from error
    _require_finite(tensors, f"in {path}. Copy it again, or retrain.")
    return tensors, notes


def _narrowed(tensor: "Tensor") -> "Tensor":
    """A copy in bfloat16 where that loses nothing. The largest matrices are rounded to it when they are fitted."""
    half = tensor.bfloat16()
    return (half if half.to(tensor).equal(tensor) else tensor).clone().contiguous()


def _require_finite(tensors: Mapping[str, "Tensor"], advice: str) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise NLAError(f"{name} holds NaN or infinity, {advice}")
