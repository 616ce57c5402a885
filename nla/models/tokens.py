"""Tokenising, padding and batching, done one way everywhere."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from operator import eq
from typing import Any

import torch
from jaxtyping import Int
from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream
from torch import Tensor

from nla.errors import NLAError, first_line, require_rows

Messages = Sequence[Mapping[str, Any]]
Text = str | Messages

# Past this a CPU gains nothing, and loses to its caches.
CPU_BATCH_TOKENS = 1024
# On a CPU, a pass of its own costs about as much as this many tokens.
PASS_TOKENS = 48
# A token's logits, their softmax and its activations take up to 2 MB, and the weights need most of the rest.
GPU_BYTES_A_TOKEN = 6 * 2**20
# In characters. The tokenizer takes over a hundred bytes for each.
LONGEST_TEXT, CHARACTERS_AT_ONCE = 20_000_000, 2**21


def render(tokenizer: Any, text: Text) -> str:
    """A chat as the model would see it. Without a chat template, each turn is a line `role: content`."""
    if isinstance(text, str):
        return text
    if not isinstance(text, Iterable):
        raise NLAError(f"A text is {text!r:.40}. Give a string, or a list of chat messages.")
    if not tokenizer.chat_template:
        return "\n".join(f"{turn['role']}: {turn['content']}" for turn in text)
    try:
        return tokenizer.apply_chat_template(list(text), tokenize=False)
    except TemplateError as error:
        raise NLAError(f"The model's chat template refuses a row: {first_line(error)}. Fix its turns.") from error


def opening_ids(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before a text: a BOS token, or nothing."""
    bos = tokenizer.bos_token_id
    return [bos] if tokenizer("a").input_ids[0] == bos else []


def encode(tokenizer: Any, texts: Sequence[Text], opening: bool = True) -> list[list[int]]:
    """Token ids of each text, never cut. With `opening`, a model that wants a BOS token gets exactly one."""
    require_rows(texts)
    if not (rendered := [render(tokenizer, text) for text in texts]):
        return []
    if (longest := max(map(len, rendered))) > LONGEST_TEXT:
        raise NLAError(
            f"A text has {longest:,} characters, and the limit is {LONGEST_TEXT:,}. Split it into documents."
        )
    options, rows = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}, []
    for first in range(0, len(rendered), size := max(1, CHARACTERS_AT_ONCE // (longest + 1))):
        rows += tokenizer(rendered[first : first + size], **options).input_ids
    start = opening_ids(tokenizer) if opening else []
    return [row if row[: len(start)] == start else start + row for row in rows]


def start_id(tokenizer: Any) -> int:
    """The token that stands before a text with no context."""
    return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id


def encode_pairs(
    tokenizer: Any, prompts: Sequence[str], continuations: Sequence[str]
) -> tuple[list[list[int]], list[list[int]]]:
    """Each pair, tokenised as one text and cut at the join. A token that straddles it goes with the continuation."""
    wholes = encode(tokenizer, [prompt + rest for prompt, rest in zip(prompts, continuations, strict=True)])
    contexts, answers = [], []
    for prompt, whole in zip(encode(tokenizer, prompts), wholes, strict=True):
        join = common_length(prompt, whole)
        contexts.append(whole[:join] or [start_id(tokenizer)])
        answers.append(whole[join:])
    return contexts, answers


def pieces(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """The text that each token adds. A character split over tokens belongs, whole, to the last of them."""
    stream = DecodeStream(skip_special_tokens=False)
    return [stream.step(tokenizer.backend_tokenizer, token) or "" for token in ids]


def spell(tokenizer: Any, rows: Sequence[Sequence[int]]) -> list[str]:
    """The text of each row of ids. Decoded alone, some tokenizers would drop its leading space."""
    anchor = encode(tokenizer, ["a"], opening=False)[0]
    anchored = [anchor, *([*anchor, *row] for row in rows)]
    lead, *texts = tokenizer.backend_tokenizer.decode_batch(anchored, skip_special_tokens=False)
    return [text[len(lead) :] for text in texts]


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def pad(
    rows: Sequence[Sequence[int]], device: torch.device, left: bool = False
) -> tuple[Int[Tensor, "row token"], Int[Tensor, "row token"]]:
    """Ids and their mask. The mask comes from the lengths, so it does not matter which id pads."""
    lengths = torch.tensor([len(row) for row in rows])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    mask = mask.flip(1) if left else mask
    ids = torch.zeros(mask.shape, dtype=torch.long)
    ids[mask] = torch.tensor([token for row in rows for token in row], dtype=torch.long)
    return ids.to(device), mask.long().to(device)


def batches(lengths: Sequence[int], device: torch.device, scale: float = 1, passes: float = 1) -> Iterator[list[int]]:
    """Row numbers in batches of similar length, longest first, each within `scale` times the device's tokens.

    On a CPU, a batch also ends where its padding would cost more than another batch's `passes` through the model.
    """
    on_gpu = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_A_TOKEN if device.type == "cuda" else 0
    budget = scale * max(CPU_BATCH_TOKENS, on_gpu)
    most_padding, padding = passes * PASS_TOKENS if device.type == "cpu" else budget, 0
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        padding += lengths[batch[0]] - lengths[row] if batch else 0
        if batch and ((len(batch) + 1) * lengths[batch[0]] > budget or padding > most_padding):
            yield batch
            batch, padding = [], 0
        batch.append(row)
    if batch:
        yield batch
