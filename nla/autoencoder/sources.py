"""Where passages come from: the user's documents, or the model's own writing. Both split by document."""

import hashlib
import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import pandas as pd
import torch
from torch import Tensor

from nla.activations.capture import read_passages
from nla.activations.passages import Passage, cut, index_of
from nla.data import lists
from nla.data.texts import DataConfig, Texts
from nla.errors import NLAError
from nla.models.hooks import Point, by_token, recording
from nla.models.model import Model
from nla.models.sampling import in_lanes, sample
from nla.models.tokens import encode, opening_ids, pieces, render
from nla.runs.chance import keyed

HELD_OUT_SHARE = 10
FEWEST_DOCUMENTS = 10
MOST_DOCUMENTS, MOST_CHARACTERS = 100_000, 500_000_000
SPAN_GROWTH = 4
# An opening's vectors are the same in every passage that it begins.
OPENING_SHARE_KEPT = 0.25


@dataclass(frozen=True)
class Round:
    """Passages with their vectors. A passage's `document` is a digest, and the index has the column `expected`."""

    passages: list[Passage]
    index: pd.DataFrame
    vectors: dict[Point, Tensor]


class Source(Protocol):
    def round(self, first: int, size: int, points: Sequence[Point], expected: int) -> Round | None:
        """`size` passages from number `first` on, the same each time; None when there are no more."""


@dataclass(frozen=True)
class Split:
    training: Source
    held_out: Source
    summary: str
    digest: str
    tokens: int | None = None
    """Roughly how much training text there is; None where there is no end to it."""


def split(
    model: Model, data: DataConfig, window: int, seed: int, held_out: int, seen: Collection[int] | None = None
) -> Split:
    """Hold out a tenth of the documents, or ten if that is more and they can be spared, and no more than `held_out`.

    To evaluate a trained reader, give the documents that it has `seen`: up to `held_out` of the others are held out.
    """
    if window > model.context:
        raise NLAError(
            f"A window of {window} tokens is more than {model.name} reads. Set it to {model.context} or less."
        )
    if data.path is None:
        openings = lists.openings()
        apart = openings[::HELD_OUT_SHARE]
        rest = [opening for opening in openings if opening not in apart]
        summary = "The model wrote its own text from bundled openings, a tenth of which were held out."
        return Split(SelfWritten(model, rest, window, seed), SelfWritten(model, apart, window, seed), summary, "own")

    if data.max_rows is None and not Texts(data).is_local:
        data = replace(data, max_rows=MOST_DOCUMENTS)
    texts = Texts(data)
    rendered = (render(model.tokenizer, text) for text in texts if text)
    documents = _drawn(rendered)
    summary, unit = texts.summary(), "documents"
    if len(documents) < FEWEST_DOCUMENTS:
        documents, unit = _stretches(model, documents, window), "stretches of text, as there are too few documents"
    unseen = [digest for digest in documents if digest not in (seen or ())]
    if len(documents) < FEWEST_DOCUMENTS // 2 or not unseen:
        lack = "too little text to hold some out" if unseen else "only text that the reader was trained on"
        raise NLAError(f"{data.path} has {lack}. Give more text, or leave out data.path= and the model writes its own.")
    share = max(len(documents) // HELD_OUT_SHARE, min(FEWEST_DOCUMENTS, len(documents) // 2))
    size = min(held_out, share if seen is None else len(documents) // 2)
    apart_texts = {digest: documents.pop(digest) for digest in unseen[:size]}
    summary += f" Held out {len(apart_texts):,} of {len(apart_texts) + len(documents):,} distinct {unit}."
    # A token of English is about four characters.
    tokens = sum(map(len, documents.values())) // 4
    training = Documents(model, documents, window, seed)
    return Split(training, Documents(model, apart_texts, window, seed), summary, texts.digest, tokens)


class Documents:
    """Windows of the documents in turn: one at random from each, then another from each, and so on."""

    def __init__(self, model: Model, documents: dict[int, str], window: int, seed: int) -> None:
        self.model, self.documents, self.window, self.seed = model, documents, window, seed
        self._stream, self._taken = self._passages(), 0

    def round(self, first: int, size: int, points: Sequence[Point], expected: int) -> Round | None:
        if first < self._taken:
            self._stream, self._taken = self._passages(), 0
        passages = list(islice(self._stream, first - self._taken, first - self._taken + size))
        self._taken = first + size
        if not passages:
            return None
        return Round(passages, *read_passages(self.model, passages, points, torch.bfloat16, expected))

    def _passages(self) -> Iterator[Passage]:
        """A document is cut anew for each span of turns, and the spans grow. So few windows wait in memory."""
        going, turns = list(self.documents), range(1)
        while going:
            queues = {}
            for digest in going:
                if queue := self._windows(digest)[turns.start : turns.stop]:
                    queues[digest] = queue
                    yield queue[0]
            for turn in range(1, len(turns)):
                yield from (queue[turn] for queue in queues.values() if len(queue) > turn)
            going = [digest for digest, queue in queues.items() if len(queue) == len(turns)]
            turns = range(turns.stop, SPAN_GROWTH * turns.stop)

    def _windows(self, digest: int) -> list[Passage]:
        skipped = len(opening_ids(self.model.tokenizer)) or 1
        windows = [each for each in cut(self.model, [self.documents[digest]], self.window) if len(each.ids) > skipped]
        keyed(self.seed, digest).shuffle(windows)
        # A document's last window is short, so it goes last.
        windows.sort(key=lambda passage: len(passage.ids) < self.window)
        return [replace(each, document=digest, keep=range(skipped, len(each.ids))) for each in windows]


class SelfWritten:
    """The model continues openings. Its activations are kept as it writes, so the text costs one pass and not two."""

    def __init__(self, model: Model, openings: Sequence[str], window: int, seed: int) -> None:
        self.model, self.window, self.seed = model, window, seed
        self.openings = sorted(zip(map(_digest, openings), encode(model.tokenizer, openings), strict=True))

    def round(self, first: int, size: int, points: Sequence[Point], expected: int) -> Round:
        model, tokenizer = self.model, self.model.tokenizer
        digests, openings = zip(
            *(self.openings[i % len(self.openings)] for i in range(first, first + size)), strict=True
        )
        vectors = {point: torch.empty(size, self.window, model.width, dtype=torch.bfloat16) for point in points}
        likeliest = torch.empty(size, self.window, expected, dtype=torch.long)
        special = [token for token, added in tokenizer.added_tokens_decoder.items() if added.special]

        written: dict[int, list[int]] = {}
        generator = keyed(self.seed, digests[0], first)
        chances = torch.from_numpy(generator.random((size, self.window), "float32")).to(model.device)
        # Every row advances a token a step from its first, so none is padded.
        firsts = [opening[:1] for opening in openings]

        def write(model: Model, rows: list[int]) -> None:
            def follow_openings(step: int, logits: Tensor) -> Tensor:
                for point in points:
                    vectors[point][rows, step] = by_token(seen[point], logits[:, :1])[:, 0].to("cpu", torch.bfloat16)
                likeliest[rows, step] = logits.topk(expected).indices.cpu()
                logits[:, len(tokenizer) :] = -torch.inf
                logits[:, [token for token in special if token < logits.shape[1]]] = -torch.inf
                for place, row in enumerate(rows):
                    if step + 1 < len(openings[row]):
                        logits[place] = -torch.inf
                        logits[place, openings[row][step + 1]] = 0
                return logits

            with recording(model, points) as seen:
                own = [firsts[row] for row in rows]
                found = sample(model, own, self.window, 1.0, (), follow_openings, False, chances[rows])
            written.update(zip(rows, found, strict=True))

        in_lanes(model, write, firsts, self.window)
        passages, where = [], torch.zeros(size, self.window, dtype=torch.bool)
        for row, (digest, opening) in enumerate(zip(digests, openings, strict=True)):
            ids = opening[:1] + written[row][:-1]
            keep = [i for i in range(1, self.window) if i >= len(opening) or generator.random() < OPENING_SHARE_KEPT]
            keep = keep or [self.window - 1]
            passages.append(Passage(digest, 0, ids, pieces(tokenizer, ids), keep))
            where[row, keep] = True
        index = index_of(passages).assign(expected=likeliest[where].tolist())
        return Round(passages, index, {point: block[where] for point, block in vectors.items()})


def _drawn(texts: Iterable[str]) -> dict[int, str]:
    """The first that fit, in the order of their digests, which is random and the same on every machine."""
    held: dict[int, str] = {}
    heap: list[int] = []
    characters, bound = 0, math.inf
    for text in texts:
        if (digest := _digest(text)) < bound and digest not in held:
            held[digest], characters = text, characters + len(text)
            heapq.heappush(heap, -digest)
        while len(held) > MOST_DOCUMENTS or characters > MOST_CHARACTERS:
            bound = -heapq.heappop(heap)
            characters -= len(held.pop(int(bound)))
    return dict(sorted(held.items()))


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])


def _stretches(model: Model, documents: dict[int, str], window: int) -> dict[int, str]:
    """Long documents in consecutive stretches, of a window or more, to stand in for documents."""
    rows = encode(model.tokenizer, list(documents.values()), opening=False)
    size = max(window, sum(map(len, rows)) // (10 * FEWEST_DOCUMENTS))
    parts = (model.tokenizer.decode(row[start : start + size]) for row in rows for start in range(0, len(row), size))
    return dict(sorted((_digest(part), part) for part in parts))
