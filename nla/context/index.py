"""Notes with their passages' vectors, kept on disk so that only what has changed is read and embedded again."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from nla.data.articles import Article, DatedConfig, read_articles
from nla.data.notes import SUFFIXES, Note, note_of, parse_note
from nla.data.table import files_in
from nla.data.workbook import WORKBOOKS
from nla.errors import NLAError, first_line
from nla.models.embedder import Embedder
from nla.models.loading import choose_device
from nla.runs.files import LOCK, read_json, replacing, require_ours, write_json
from nla.runs.folder import digest_of

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SAVE_SECONDS = 60.0
NOTES_AT_ONCE = 512
LARGEST_NOTE = 20 * 2**20
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", *WORKBOOKS)

Sources = Mapping[str, tuple[str, Callable[[], Note]]]
"""By each note's name: a digest of its content, and how to read it."""


@dataclass(frozen=True)
class Entry:
    digest: str
    note: Note
    vectors: np.ndarray | None
    """One for each passage, in half precision."""


def sources_at(config: DatedConfig) -> tuple[Sources, list[str]]:
    """The Markdown and text files of a folder; or, where tables are most of what it holds, their dated articles."""
    root = Path(str(config.path)).expanduser()
    files = sorted(file for listed in files_in(root) for file in listed)
    notes = [file for file in files if file.suffix.lower() in SUFFIXES]
    tables = [file for file in files if file.suffix.lower() in TABLES]
    if not notes or (
        len(tables) > sum(file.stem.casefold() != "readme" for file in notes) and not (root / ".obsidian").exists()
    ):
        articles, said = read_articles(config)
        return article_sources(articles), said
    texts = {file.relative_to(root if root.is_dir() else root.parent).as_posix(): _read(file) for file in notes}
    others = f" {len(files) - len(notes):,} files of other kinds were not read." * (len(files) > len(notes))
    return note_sources(texts), [f"Read {len(notes):,} notes from {config.path}.{others}"]


def note_sources(texts: Mapping[str, str]) -> Sources:
    return {name: (digest_of(text), partial(parse_note, name, text)) for name, text in texts.items()}


def article_sources(articles: Sequence[Article]) -> Sources:
    return {article.id: (digest_of(article), partial(note_of, article)) for article in articles}


def default_folder(path: str | None, embedder: str) -> Path:
    """Beside the runs: a folder of notes may be read-only, or synchronised."""
    source = str(Path(path).expanduser().resolve()) if path else ""
    return Path("runs") / f"index-{hashlib.sha256(f'{source} {embedder}'.encode()).hexdigest()[:8]}"


def embedded(note: Note) -> list[str]:
    """Each passage under its note's title, which often says what the passage leaves unsaid."""
    return [f"{note.title}\n{passage}".strip() for passage in note.passages]


class Index:
    def __init__(self, folder: Path, embedder: str = EMBEDDER, device: str = "auto") -> None:
        self.folder, self._name, self._device = folder, embedder, device
        self.counts = {"notes": 0, "read": 0, "embedded": 0, "removed": 0}
        """What the latest update did. `embedded` counts passages."""

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self._name, choose_device(self._device))

    def update(self, sources: Sources, dense: bool = True) -> list[Entry]:
        """An entry for each source. A passage whose text the index holds anywhere is not embedded again."""
        require_ours(self.folder, "index.json", "an index")
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / LOCK):
            held = self._load()
            entries = {
                name: held[name] if name in held and held[name].digest == digest else Entry(digest, read(), None)
                for name, (digest, read) in sources.items()
            }
            read = sum(entry is not held.get(name) for name, entry in entries.items())
            self.counts = {"notes": len(entries), "read": read, "embedded": 0, "removed": len(set(held) - set(entries))}
            saved, changed = time.monotonic(), read or self.counts["removed"]
            for fresh in self._embed(entries, held) if dense else ():
                entries, changed = entries | fresh, True
                if time.monotonic() - saved > SAVE_SECONDS:
                    self._save(entries)
                    saved = time.monotonic()
            if changed:
                self._save(entries)
        return list(entries.values())

    def _embed(self, entries: Mapping[str, Entry], held: Mapping[str, Entry]) -> Iterator[dict[str, Entry]]:
        if not (lacking := [entry for entry in entries.values() if entry.vectors is None]):
            return
        kept = (entry for entry in held.values() if entry.vectors is not None)
        known = {text: row for entry in kept for text, row in zip(embedded(entry.note), entry.vectors, strict=True)}  # type: ignore[arg-type]
        for start in tqdm(range(0, len(lacking), NOTES_AT_ONCE), desc="embed", delay=3, leave=False):
            part = lacking[start : start + NOTES_AT_ONCE]
            if texts := list(dict.fromkeys(text for e in part for text in embedded(e.note) if text not in known)):
                known |= zip(texts, self.embedder(texts).half().numpy(), strict=True)
                self.counts["embedded"] += len(texts)
            yield {e.note.name: Entry(e.digest, e.note, np.stack([known[t] for t in embedded(e.note)])) for e in part}

    def _load(self) -> dict[str, Entry]:
        header, table = self.folder / "index.json", self.folder / "notes.parquet"
        if not header.exists():
            write_json(header, {"embedder": self._name})
        if (made := read_json(header).get("embedder")) != self._name:
            raise NLAError(f"The index in {self.folder} was made with embedder={made}. Choose another index=.")
        try:
            rows = pq.read_table(table).to_pylist() if table.exists() else []
        except (OSError, pa.ArrowException) as error:
            raise NLAError(f"{table} is damaged: {first_line(error)}. Delete it, and it is made again.") from error
        entries = {}
        for row in rows:
            digest, stored = row.pop("digest"), row.pop("vectors")
            vectors = stored and np.frombuffer(stored, "<f2").reshape(len(row["passages"]), -1)
            entries[row["name"]] = Entry(digest, Note(**row), vectors)
        return entries

    def _save(self, entries: Mapping[str, Entry]) -> None:
        rows = [
            asdict(e.note)
            | {"digest": e.digest, "vectors": None if e.vectors is None else e.vectors.astype("<f2").tobytes()}
            for e in entries.values()
        ]
        with replacing(self.folder / "notes.parquet") as scratch:
            pq.write_table(pa.Table.from_pylist(rows), scratch)


def _read(file: Path) -> str:
    if file.stat().st_size > LARGEST_NOTE:
        raise NLAError(f"{file} is larger than a note may be, {LARGEST_NOTE >> 20} MiB. Split it, or move it out.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise NLAError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
