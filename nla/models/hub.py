"""Where a model's files are read from, with a network or without."""

import time
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants, get_session, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from nla.errors import NLAError

ANSWER_SECONDS = 5


def located(name: str, revision: str | None = None) -> str:
    """A folder or a Hub id as it is, except that a cached copy's folder stands in while the Hub does not answer.

    Left to itself, transformers retries each of a dozen files for half a minute before it looks in the cache.
    """
    if not _is_hub_id(name) or _answers(constants.ENDPOINT, int(time.monotonic() // 60)):
        return name
    if folder := snapshot(name, revision):
        return str(folder)
    raise NLAError(f"{name} is no folder and is not cached, and the Hub does not answer. Connect, or give a folder.")


def snapshot(name: str, revision: str | None) -> Path | None:
    """The cached copy, whose name is its commit."""
    for file in ("adapter_config.json", "config.json") if _is_hub_id(name) else ():
        if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(cached).parent
    return None


def _is_hub_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return not Path(name).exists()


@lru_cache(1)
def _answers(endpoint: str, _minute: int) -> bool:
    try:
        status = get_session().head(endpoint, timeout=ANSWER_SECONDS).status_code
    except Exception:
        # The Hub's client has changed its transport, and with it its errors. Offline mode raises one of its own.
        return False
    return status != 429 and status not in range(502, 505)
