"""Text from a prompt, by a local model or an OpenAI-compatible endpoint, cached on disk."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx

from nla.errors import NLAError, first_line, require_at_least
from nla.models.model import Model
from nla.models.sampling import sample_all
from nla.models.tokens import encode
from nla.runs.files import write_text

ATTEMPTS = 5
LONGEST_WAIT = 60.0
PARALLEL_REQUESTS = 8
PASSING_FAULTS = (408, 409, 429, 500, 502, 503, 504)


@dataclass
class WriterConfig:
    model: str | None = None
    """A Hub id or a folder; with `url`, the endpoint's name for its model."""
    url: str | None = None
    """An OpenAI-compatible base address, such as http://localhost:8000/v1."""
    key_variable: str = "NLA_API_KEY"
    """The environment variable that holds the endpoint's key. The key itself is never a setting."""
    max_tokens: int = 48
    timeout: float = 120.0

    def __post_init__(self) -> None:
        require_at_least(1, max_tokens=self.max_tokens)
        if self.url is None:
            return
        address = urlsplit(self.url)
        if address.username or address.password or address.query:
            raise NLAError(
                f"A url is saved with the run, so it may hold no key or query. Put a key in {self.key_variable}."
            )
        if address.scheme not in ("http", "https") or not self.model:
            raise NLAError("An endpoint needs a url that begins with http:// or https://, and its model's name.")

    def require_answer(self, device: str) -> None:
        """Ask once, so that a wrong name, address or key stops a job before its work and not after."""
        with TemporaryDirectory() as cache:
            Writer(replace(self, max_tokens=1), Path(cache), device)(["Hello"])


class Writer:
    """Greedy answers. Each is kept under `cache` as it arrives, so a killed job pays for none twice."""

    def __init__(self, config: WriterConfig, cache: Path, device: str = "auto") -> None:
        self.config, self.cache, self.device = config, cache, device

    def __call__(self, prompts: Sequence[str]) -> list[str]:
        missing = [prompt for prompt in dict.fromkeys(prompts) if not self._path(prompt).exists()]
        if missing and self.config.url:
            key = os.environ.get(self.config.key_variable, "").strip()
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            with httpx.Client(base_url=self.config.url, headers=headers, timeout=self.config.timeout) as client:
                # One request goes alone, so that a wrong address or key fails once.
                self._ask(client, missing[0])
                with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
                    list(pool.map(lambda prompt: self._ask(client, prompt), missing[1:]))
        elif missing:
            self._generate(missing)
        return [self._path(prompt).read_text(encoding="utf-8") for prompt in prompts]

    @cached_property
    def _model(self) -> Model:
        return Model.load(str(self.config.model), device=self.device)

    def _path(self, prompt: str) -> Path:
        request = json.dumps([self.config.url, self.config.model, self.config.max_tokens, prompt])
        return self.cache / f"{hashlib.sha256(request.encode()).hexdigest()[:32]}.txt"

    def _generate(self, prompts: Sequence[str]) -> None:
        tokenizer = self._model.tokenizer
        turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
        chats = tokenizer.chat_template and tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True
        )
        rows = encode(tokenizer, chats or prompts)
        for row, answer in sample_all(self._model, rows, self.config.max_tokens, temperature=0):
            write_text(self._path(prompts[row]), tokenizer.decode(answer, skip_special_tokens=True).strip())

    def _ask(self, client: httpx.Client, prompt: str) -> None:
        config = self.config
        messages = [{"role": "user", "content": prompt}]
        request = {"model": config.model, "messages": messages, "max_tokens": config.max_tokens, "temperature": 0}
        wait = 0.0
        for attempt in range(ATTEMPTS):
            time.sleep(wait)
            wait = 0.5 * 2**attempt
            try:
                response = client.post("chat/completions", json=request)
            except httpx.TransportError as error:
                # A protocol error would quote the header that holds the key.
                fault = type(error).__name__ if isinstance(error, httpx.ProtocolError) else first_line(error)
                continue
            if response.is_success:
                return write_text(self._path(prompt), _answer(response))
            fault = f"status {response.status_code}"
            if response.status_code not in PASSING_FAULTS:
                break
            if (asked := response.headers.get("retry-after", "")).isdigit():
                wait = min(float(asked), LONGEST_WAIT)
        raise NLAError(f"{config.url} failed: {fault}. Check the address, the model's name and {config.key_variable}.")


def _answer(response: httpx.Response) -> str:
    try:
        return response.json()["choices"][0]["message"]["content"].strip()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise NLAError(f"{response.url} gave no chat completion. Check that it is OpenAI-compatible.") from error
