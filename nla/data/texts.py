"""Documents and chats from a table."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from nla.data.rows import Row, column_key
from nla.data.table import UNITS, digest, files_in, read_rows
from nla.errors import NLAError, require_at_least, require_choice
from nla.models.tokens import Text

DEFAULT_COLUMNS = ("text", "messages")
Record = TypeVar("Record")


@dataclass
class DataConfig:
    path: str | None = None
    """A text, JSONL, CSV, Excel or Parquet file, a folder of them, or a Hub dataset."""
    column: str | None = None
    """The column of texts or chats. By default `text`, or else `messages`."""
    unit: str | None = None
    """What a document of a text file is: line, paragraph or file. By default a line, or in a folder a file."""
    split: str = "train"
    subset: str | None = None
    """A Hub dataset's split and configuration."""
    sheet: str | None = None
    """A workbook's sheet, where several have the columns."""
    max_rows: int | None = None
    """Read no more than this many rows."""

    def __post_init__(self) -> None:
        require_at_least(1, **{"data.max_rows": self.max_rows})
        if self.unit is not None:
            require_choice("data.unit", self.unit, UNITS)


class Records(ABC, Generic[Record]):
    """A record for each row of a source, streamed anew by each iteration.

    An empty row is counted and yielded too, so a document's number is its row's number.
    """

    def __init__(self, config: DataConfig) -> None:
        assert config.path is not None
        self.config, self.path = config, config.path
        self.columns: tuple[str, ...] = (column_key(config.column),) if config.column else DEFAULT_COLUMNS
        self.rows = self.empty = 0
        self.stopped_early = False

    @abstractmethod
    def parse(self, row: Row) -> Record:
        """The row's record, which is false if the row is empty."""

    def __iter__(self) -> Iterator[Record]:
        config = self.config
        self.rows = self.empty = 0
        for row in read_rows(self.path, self.columns, config.unit, config.split, config.subset, config.sheet):
            if self.rows == config.max_rows:
                self.stopped_early = True
                break
            record = self.parse(row)
            self.rows, self.empty = self.rows + 1, self.empty + (not record)
            yield record
        if self.rows == self.empty:
            raise NLAError(
                f"There is no text in {self.path}: {self.rows} rows, all empty. Check the path and the column."
            )

    @property
    def is_local(self) -> bool:
        return Path(self.path).expanduser().exists()

    @property
    def digest(self) -> str:
        return digest(self.path)

    def summary(self) -> str:
        """What the latest iteration read, and all that it left out."""
        parts = [f"Read {self.rows:,} rows from {self.path}; {self.empty:,} empty and skipped."]
        if self.stopped_early:
            parts.append(f"Stopped at data.max_rows={self.rows}.")
        if others := files_in(Path(self.path).expanduser())[1]:
            parts.append(f"{len(others):,} files of other kinds, such as {others[0].name}, were not read.")
        return " ".join(parts)


class Texts(Records[Text]):
    def parse(self, row: Row) -> Text:
        return text_of(row, self.columns)


def lines_in(items: Sequence[str]) -> list[str]:
    """A setting's items, with each that names a .txt file replaced by the file's lines."""
    parts = (Texts(DataConfig(item)) if Path(item).suffix == ".txt" else [item] for item in items)
    return [str(line) for part in parts for line in part if line]


def aliases_in(items: Sequence[str]) -> dict[str, list[str]]:
    """From lines of the form "India: Indian, IND"."""
    aliases: dict[str, list[str]] = {}
    for name, colon, others in (line.partition(":") for line in lines_in(items)):
        if not colon:
            raise NLAError(f"{name!r} gives no alias. Write aliases as 'India: Indian, IND', or name a .txt file.")
        aliases.setdefault(name.strip(), []).extend(filter(None, map(str.strip, others.split(","))))
    return aliases


def text_of(row: Row, columns: tuple[str, ...]) -> Text:
    present = [name for name in columns if name in row.cells]
    if row.cells and not present:
        raise NLAError(
            f"{row.place} has no column {' or '.join(columns)}, only {', '.join(row.cells)}. "
            "Set data.column= or --column."
        )
    for name in present:
        value = row.cells[name]
        # pandas writes a missing value as NaN, which is not equal to itself.
        if value is None or value != value or not str(value).strip():
            continue
        if isinstance(value, list) or name == "messages":
            return _chat(value, row.place)
        if isinstance(value, dict):
            raise NLAError(f"{row.place}: {name} holds an object. Give text, or a list of messages.")
        return _encodable(str(value), row.place)
    return ""


def _chat(turns: Any, place: str) -> Text:
    try:
        chat = [
            {**turn, "role": str(turn["role"]), "content": _encodable(_content(turn["content"]), place)}
            for turn in (json.loads(turns) if isinstance(turns, str) else turns)
        ]
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise NLAError(f"{place} is not a chat. Give a JSON list of objects with a role and text content.") from error
    return chat if any(turn["content"].strip() for turn in chat) else ""


def _content(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content or [])


def _encodable(text: str, place: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise NLAError(f"{place} holds half of an escaped character, {text[error.start]!a}. Remove it.") from error
    return text
