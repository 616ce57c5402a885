"""A survey: a table of people's answers, and a table of the questions' wording."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd

from nla.data.articles import first_column
from nla.data.sheet import NO_NUMBER, Sheet, listed, spelled
from nla.data.table import PROSE, Row, column_key, files_in
from nla.data.texts import DataConfig
from nla.errors import NLAError

MISSING = -1
NO_ANSWER = re.compile(r"|[-−]\d+|refused|skipped|no answer")
WORDING, NOT_ANSWERS = ("questions", "info"), ("questions", "info", "metadata")
DEMOGRAPHICS = (
    *("age", "ppage", "gender", "sex", "race", "ethnicity", "educ", "education", "income", "income_cat"),
    *("region", "cregion", "religion", "relig", "marital"),
)
IDEOLOGY = ("party", "polparty", "ideology", "polideology")
PLAIN_NAMES = {"ppage": "age", "educ": "education", "income_cat": "income", "cregion": "region", "relig": "religion"}
PLAIN_NAMES |= {"polparty": "party", "polideology": "ideology"}
# Q2_1 and Q2_2, or OpinionQA's WORRYa_W26 and WORRYb_W26.
GRID = re.compile(r"(.+?)(?:_\d+|(?<=[A-Z\d])_?[a-z]|(?<=\d)_?[A-Z])(_W\d+)?")
FEWEST_GRIDS, FEWEST_PEOPLE = 3, 30
MOST_VALUES, BANDS = 12, 4
MOST_GROUPS = 60


@dataclass
class SurveyConfig(DataConfig):
    questions: str | None = None
    """The wording. By default questions.* or OpinionQA's info.csv, beside the answers."""
    weight: str | None = None
    """By default the column whose name begins with weight, if there is one."""
    demographics: list[str] | None = None
    ideology: list[str] | None = None
    """Columns, which are never predicted. By default those with usual names, and a question on party."""


@dataclass(frozen=True)
class Item:
    key: str
    text: str
    options: tuple[str, ...]
    scale: tuple[float, ...] = ()
    """Each option's place from 0 to 1. Empty if the options have no order."""
    grid: str = ""

    def posed(self, reverse: bool = False) -> str:
        options = zip(ascii_uppercase, self.options[:: -1 if reverse else 1], strict=False)
        return f"Question: {self.text}\n" + "".join(f"{letter}) {option}\n" for letter, option in options)


@dataclass(frozen=True)
class Survey:
    items: list[Item]
    answers: np.ndarray
    """[person, item]: an option's number, or MISSING."""
    weights: np.ndarray
    traits: pd.DataFrame
    """Demographics and ideology as text, with "" for none, indexed by the people's ids."""
    ideology: list[str]
    notes: list[str]
    known_groups: np.ndarray | None = None

    def shares(self, item: int, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each option's weighted share of the answers. All zero where nobody answered."""
        options = len(self.items[item].options)
        sums = np.bincount(self.answers[among, item] + 1, self.weights[among], options + 1)[1:]
        return sums / (sums.sum() or 1)

    def members(self) -> dict[str, np.ndarray]:
        """Of each group that shares a trait, under names such as "party: Democrat"."""
        values = (
            (name, value) for name in self.traits for value in self.traits[name].value_counts().index[:MOST_GROUPS]
        )
        return {f"{name}: {value}": (self.traits[name] == value).to_numpy() for name, value in values if value}

    @property
    def content(self) -> tuple:
        return self.items, self.answers.tobytes(), self.weights.tobytes(), self.traits.to_csv(), self.ideology


def read_survey(config: SurveyConfig) -> Survey:
    table, wording = _files(config)
    worded = Sheet.read(DataConfig(wording), ["key"])
    described = {item.key: (item, codes) for item, codes in map(_item, worded.rows)}
    if len({*map(column_key, described)}) < len(worded):
        raise NLAError(f"{wording} has two questions with one key. Keep one row for each.")
    sheet = Sheet.read(replace(config, path=table), list(described))
    numbers = {key: _answers(sheet, *both) for key, both in described.items() if sheet.has(key)}
    parties = [key for key in numbers if {"Republican", "Democrat"} <= set(described[key][0].options)][:1]
    ideology = _columns(sheet, config.ideology, IDEOLOGY, "data.ideology") or parties * (config.ideology is None)
    traits = {
        name: _trait(sheet, name, described, numbers)
        for name in [*_columns(sheet, config.demographics, DEMOGRAPHICS, "data.demographics"), *ideology]
    }
    kinds = dict(zip(described, worded.labels("kind"), strict=True))
    keys = [
        key
        for key, own in numbers.items()
        if kinds[key].casefold() in ("", "opinion")
        and column_key(key) not in map(column_key, traits)
        and own.max() >= 0
    ]
    if len(keys) < FEWEST_GRIDS or len(sheet) < FEWEST_PEOPLE:
        raise NLAError(
            f"{table} has {len(sheet)} people and {len(keys)} answered opinion questions from {wording}. Give "
            f"{FEWEST_PEOPLE} and {FEWEST_GRIDS} or more, with each column named by its question's key."
        )
    items = [described[key][0] for key in keys]
    if len({item.grid for item in items}) < FEWEST_GRIDS:
        items = [replace(item, grid=item.key) for item in items]
    answers, (weights, weighted) = np.column_stack([numbers[key] for key in keys]), _weights(sheet, config.weight)
    said = (
        f"{len(keys)} of {len(described)} worded questions are opinions with answers, {(answers < 0).mean():.1%} "
        f"of which are missing. Weights: {weighted or 'none'}. Traits: {', '.join(traits) or 'none'}."
    )
    plain = PLAIN_NAMES | dict.fromkeys(parties, "party")
    labels = {name: name if plain.get(name, name) in traits else plain[name] for name in traits}
    frame = pd.DataFrame(traits, sheet.names).rename(columns=labels)
    return Survey(items, answers, weights, frame, [labels[name] for name in ideology], [*sheet.notes, said])


def option_number(item: Item, answer: str, codes: Sequence[str] = ()) -> int | None:
    """From an option's text or code. None where the answer is neither, nor any way to write that there is none."""
    for names in (item.options, codes):
        if (folded := answer.casefold()) in (known := [name.casefold() for name in names]):
            return known.index(folded)
    return MISSING if NO_ANSWER.fullmatch(folded) or folded in NO_NUMBER else None


def _files(config: SurveyConfig) -> tuple[str, str]:
    path = Path(str(config.path)).expanduser()
    if not path.exists():
        raise NLAError(f"There is no file or folder {config.path}. Check the path.")
    beside = [file for file in sorted((path if path.is_dir() else path.parent).iterdir()) if file.is_file()]
    wording = config.questions or next((str(file) for file in beside if file.stem.casefold() in WORDING), None)
    if not wording:
        raise NLAError(f"There is no questions.json or info.csv beside {path}. Name the wording with data.questions=.")
    others = [f for f in files_in(path)[0] if f.stem.casefold() not in NOT_ANSWERS and f.suffix.lower() not in PROSE]
    if len(tables := [f for f in others if f.resolve() != Path(wording).expanduser().resolve()]) != 1:
        raise NLAError(f"{path} has {len(tables)} tables that could be the answers. Name one with data.path=.")
    return str(tables[0]), wording


def _item(row: Row) -> tuple[Item, list[str]]:
    """With its options' codes: a mapping's keys, or the numbers from 1."""
    cell = {name: spelled(value) for name, value in row.cells.items()}
    given = row.cells.get("options") or row.cells.get("references")
    codes = given if isinstance(given, dict) else dict(enumerate(listed(given), 1))
    # OpinionQA gives no place to its last options, which are refusals.
    places = [float(place) for place in listed(cell["option_ordinal"])] if cell.get("option_ordinal") else []
    options = tuple(map(spelled, codes.values()))[: len(places) or None]
    stem, key = cell.get("question") or cell.get("stem") or cell.get("text"), cell.get("key")
    if not key or not stem or not 2 <= len(set(options) - {""}) == len(options) <= len(ascii_uppercase):
        raise NLAError(f"{row.place} needs a key, a question, and from 2 to 26 options that differ. Correct the row.")
    scale = np.array(places or range(len(options)), dtype=float)
    ordered = cell.get("ordinal", "").casefold() not in ("false", "no", "0") and np.ptp(scale) > 0
    grid = cell.get("grid") or (stem if cell.get("item") else found[1] if (found := GRID.fullmatch(key)) else key)
    spread = tuple(((scale - scale.min()) / np.ptp(scale)).tolist()) if ordered else ()
    refusals = [spelled(option) for option in codes.values()][len(options) :]
    item = Item(key, f"{stem} {cell.get('item', '')}".strip(), options, spread, grid)
    return item, [*map(spelled, codes)][: len(options)] + refusals


def _answers(sheet: Sheet, item: Item, codes: Sequence[str]) -> np.ndarray:
    cells = sheet.labels(item.key)
    numbers = {
        cell: option_number(item, re.sub(r"^(-?\d+)[.,]0$", r"\1", cell), codes) for cell in dict.fromkeys(cells)
    }
    for cell in (cell for cell, number in numbers.items() if number is None):
        raise NLAError(
            f"{sheet.rows[cells.index(cell)].place}: {item.key} holds {cell!r:.40}, which is no option of that "
            "question. Give an option's text or code, or leave the cell empty."
        )
    found = np.array([numbers[cell] for cell in cells])
    return np.where(found < len(item.options), found, MISSING)


def _columns(sheet: Sheet, given: Sequence[str] | None, usual: Sequence[str], setting: str) -> list[str]:
    for name in given or ():
        sheet.require(name, setting)
    return list(filter(sheet.has, usual) if given is None else given)


def _trait(
    sheet: Sheet, name: str, described: dict[str, tuple[Item, list[str]]], numbers: dict[str, np.ndarray]
) -> list[str]:
    """A question's answer in words; a number with many values, such as an age, in bands."""
    if key := next((key for key in numbers if column_key(key) == column_key(name)), None):
        return [(*described[key][0].options, "")[number] for number in numbers[key]]
    cells = sheet.labels(name)
    if sheet.is_numeric(name) and len(set(cells)) > MOST_VALUES:
        values = pd.Series(sheet.numbers(name))
        bands = values.groupby(pd.qcut(values, BANDS, labels=False, duplicates="drop"))
        ends = zip(bands.transform("min"), bands.transform("max"), strict=True)
        return ["" if np.isnan(low) else f"{low:g} to {high:g}" for low, high in ends]
    spellings = {cell.casefold(): cell for cell, _ in reversed(Counter(cells).most_common())}
    return [
        "" if NO_ANSWER.fullmatch(own) or own in ("na", "n/a") else spellings[own] for own in map(str.casefold, cells)
    ]


def _weights(sheet: Sheet, column: str | None) -> tuple[np.ndarray, str | None]:
    named = [name for name in sheet.columns if re.fullmatch(r"weights?(_.*)?", name)]
    if not column and len(named) > 1 and "weight" not in named:
        raise NLAError(f"The columns {', '.join(named)} could each be the weights. Name one with data.weight=.")
    if not (column := column or first_column(sheet, ["weight", *named])):
        return np.ones(len(sheet)), None
    sheet.require(column, "data.weight")
    if not ((weights := sheet.numbers(column)) > 0).all():
        raise NLAError(
            f"{sheet.rows[(weights > 0).argmin()].place} has no weight above 0. Give one, or remove the row."
        )
    return weights, column
