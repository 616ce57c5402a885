"""Which notes link to which."""

import posixpath
import unicodedata
from collections.abc import Sequence

from nla.data.notes import SUFFIXES, Note


class Links:
    """A link counts in both directions. Names match in any letter case."""

    def __init__(self, notes: Sequence[Note]) -> None:
        self._paths = [_key(note.name) for note in notes]
        self._exact = {path: number for number, path in enumerate(self._paths)}
        self._endings: dict[str, list[int]] = {}
        self._aliases: dict[str, list[int]] = {}
        for number, (note, path) in enumerate(zip(notes, self._paths, strict=True)):
            for start in range(len(parts := path.split("/"))):
                self._endings.setdefault("/".join(parts[start:]), []).append(number)
            for alias in note.aliases:
                self._aliases.setdefault(_key(alias), []).append(number)
        self.neighbours: list[set[int]] = [set() for _ in notes]
        self.count = self.dangling = 0
        for number, note in enumerate(notes):
            for other in {self.find(target, number, target) for target in note.links} - {number}:
                self.count += 1
                if isinstance(other, str):
                    self.dangling += 1
                else:
                    self.neighbours[number].add(other)
                    self.neighbours[other].add(number)

    def find(self, target: str, source: int | None = None, default: str = "") -> int | str:
        """A path from the note's folder, then from the top; then the nearest note that ends so, or has the alias."""
        wanted, folder = _key(target), "" if source is None else posixpath.dirname(self._paths[source])
        for path in (posixpath.join(folder, wanted), wanted):
            if (path := posixpath.normpath(path).lstrip("/")) in self._exact:
                return self._exact[path]

        def distance(number: int) -> tuple[int, int]:
            return -len(posixpath.commonpath([folder, self._paths[number]])), self._paths[number].count("/")

        return min(self._endings.get(wanted) or self._aliases.get(wanted, []), key=distance, default=default)


def _key(name: str) -> str:
    """macOS stores an accented file name decomposed, and a link to it composed."""
    folded = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").strip()
    stem, suffix = posixpath.splitext(folded)
    return stem if suffix in SUFFIXES else folded
