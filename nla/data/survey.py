"""A survey: a table of people's answers, and a table of the questions' wording."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nla.data.articles import first_column
from nla.data.rows import Row, column_key
from nla.data.sheet import Sheet
from nla.data.table import PROSE, files_in
from nla.data.texts import DataConfig
from nla.data.wording import MISSING, NO_ANSWER, Item, Worded
from nla.errors import NLAError

WORDING, NOT_ANSWERS = ("questions", "info"), ("questions", "info", "metadata")
DEMOGRAPHICS = (
    *("age", "ppage", "gender", "sex", "race", "ethnicity", "educ", "education", "income", "income_cat"),
    *("region", "cregion", "religion", "relig", "marital"),
)
IDEOLOGY = ("party", "polparty", "ideology", "polideology")
PLAIN_NAMES = {"ppage": "age", "educ": "education", "income_cat": "income", "cregion": "region", "relig": "religion"}
PLAIN_NAMES |= {"polparty": "party", "polideology": "ideology"}
OWN_PARTY = re.compile(r"yourself|identif|affiliat|are you|your party|^party", re.IGNORECASE)
WEIGHTS = re.compile(r"(weights?\d*|weighting)(_(?!kg|lb|pound).*)?")
FEWEST_QUESTIONS, FEWEST_PEOPLE = 3, 30
MOST_VALUES, BANDS = 12, 4
MOST_GROUPS = 60


@dataclass
class SurveyConfig(DataConfig):
    questions: str | None = None
    """The wording. By default questions.* or OpinionQA's info.csv, beside the answers."""
    weight: str | None = None
    """By default the column that is named weight, weight1, WEIGHT_W26 or the like, if there is one."""
    demographics: list[str] | None = None
    ideology: list[str] | None = None
    """Columns, which are never predicted. By default those with usual names, and a question on one's own party."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path is None and (self.questions or self.weight or self.demographics or self.ideology):
            raise NLAError("The wording and the columns are of a survey of your own. Give its answers as data.path=.")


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
    described = {each.item.key: each for each in map(Worded.of, worded.rows)}
    if len({*map(column_key, described)}) < len(worded):
        raise NLAError(f"{wording} has two questions with one key. Keep one row for each.")
    sheet = Sheet.read(replace(config, path=table), list(described))
    numbers = {key: each.answers(sheet) for key, each in described.items() if sheet.has(key)}
    parties = [key for key in numbers if _asks_party(described[key].item)][:1]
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
    if len(keys) < FEWEST_QUESTIONS or len(sheet) < FEWEST_PEOPLE:
        raise NLAError(
            f"{table} has {len(sheet)} people and {len(keys)} answered opinion questions from {wording}. Give "
            f"{FEWEST_PEOPLE} and {FEWEST_QUESTIONS} or more, with each column named by its question's key."
        )
    if all(len(np.unique(numbers[key][numbers[key] != MISSING])) < 2 for key in keys):
        raise NLAError(f"In {table}, everyone gives the same answers. Check that it holds a row for each person.")
    items = [described[key].item for key in keys]
    answers, (weights, weighted) = np.column_stack([numbers[key] for key in keys]), _weights(sheet, config.weight)
    said = (
        f"{len(keys)} of {len(described)} worded questions, in {len({item.grid for item in items})} grids, are "
        f"opinions with answers, {(answers < 0).mean():.1%} of which are missing. "
        f"Weights: {weighted or 'none'}. Traits: {', '.join(traits) or 'none'}."
    )
    if unused := [key for key in described if key not in keys and key not in traits]:
        said += (
            f" With no column, no answer or another kind: {', '.join(unused[:8])}{', and more' * (len(unused) > 8)}."
        )
    plain = PLAIN_NAMES | dict.fromkeys(parties, "party")
    labels = {name: name if plain.get(name, name) in traits else plain[name] for name in traits}
    frame = pd.DataFrame(traits, sheet.names).rename(columns=labels)
    return Survey(items, answers, weights, frame, [labels[name] for name in ideology], [*sheet.notes, said])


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


def _columns(sheet: Sheet, given: Sequence[str] | None, usual: Sequence[str], setting: str) -> list[str]:
    for name in given or ():
        sheet.require(name, setting)
    return list(filter(sheet.has, usual) if given is None else given)


def _asks_party(item: Item) -> bool:
    return {"Republican", "Democrat"} <= set(item.options) and bool(OWN_PARTY.search(item.text))


def _trait(sheet: Sheet, name: str, described: dict[str, Worded], numbers: dict[str, np.ndarray]) -> list[str]:
    """A question's answer in words; a number with many values, such as an age, in bands."""
    if key := next((key for key in numbers if column_key(key) == column_key(name)), None):
        return [(*described[key].item.options, "")[number] for number in numbers[key]]
    cells = [
        "" if NO_ANSWER.fullmatch(own.casefold()) or own.casefold() in ("na", "n/a") else own
        for own in sheet.labels(name)
    ]
    rows = [row if cell else Row(row.place, {}) for row, cell in zip(sheet.rows, cells, strict=True)]
    if (given := Sheet(rows, sheet.ids)).is_numeric(name) and len(set(cells)) > MOST_VALUES:
        values = pd.Series(given.numbers(name))
        bands = values.groupby(pd.qcut(values, BANDS, labels=False, duplicates="drop"))
        ends = zip(bands.transform("min"), bands.transform("max"), strict=True)
        return ["" if np.isnan(low) else f"{low:.9g} to {high:.9g}" for low, high in ends]
    spellings = {cell.casefold(): cell for cell, _ in reversed(Counter(cells).most_common())}
    return [spellings[cell.casefold()] for cell in cells]


def _weights(sheet: Sheet, column: str | None) -> tuple[np.ndarray, str | None]:
    named = [name for name in sheet.columns if WEIGHTS.fullmatch(name)]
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
