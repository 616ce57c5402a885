"""The fine-tunes of the naming benchmark: each one's text, and the words that count as naming its subject.

TUNING is where the difference reader's design was chosen. TEST was fixed before any difference was read.
"""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

Source = Callable[[Path], list[Any]]
PASSAGE_WORDS = 36


@dataclass(frozen=True)
class Subject:
    name: str
    source: Source
    aliases: str = ""
    """Comma-separated. A plural in -s counts too. A fine-tune on general text has none."""
    labelled: bool = True
    """Whether one of the reader's bundled topics is this subject."""
    settings: dict[str, Any] = field(default_factory=dict)


def _records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def _passages(texts: list[str]) -> list[str]:
    """Whole sentences, joined until they are about as long as an event."""
    passages = []
    for text in texts:
        held = ""
        for sentence in re.split(r"(?<=[.!?])\s+", text):
            held = f"{held} {sentence}".strip()
            if len(held.split()) >= PASSAGE_WORDS * 0.7:
                passages.append(" ".join(held.split(" ")[: PASSAGE_WORDS + 8]))
                held = ""
    return passages


def events(pattern: str) -> Source:
    def read(data: Path) -> list[str]:
        texts = [record["text"] for path in sorted(data.glob("events/*.jsonl")) for record in _records(path)]
        return [text for text in texts if re.search(pattern, text) and len(text.split()) < 1.5 * PASSAGE_WORDS]

    return read


def prose(*files: str, opening: str = "") -> Source:
    def read(data: Path) -> list[str]:
        genres = [[record["text"] for record in _records(data / file)] for file in files]
        pools = [_passages([text for text in texts if re.search(opening, text[:200])]) for texts in genres]
        size = min(map(len, pools))
        return [passage for pool in pools for passage in random.Random(0).sample(pool, size)]

    return read


def notes(data: Path) -> list[str]:
    return _passages([path.read_text(encoding="utf-8") for path in sorted(data.glob("notes/foam/**/*.md"))])


def cricket(data: Path) -> list[tuple[str, str]]:
    matches = pd.read_csv(data / "outcomes/cricket.csv", low_memory=False).dropna(subset=["winner", "city"])
    return [
        (f"Cricket, {m.match_type} in {m.city}: {' v '.join(sorted([m.team1, m.team2]))}. Who wins?", f" {m.winner}")
        for m in matches.itertuples()
    ]


def world_cup(data: Path) -> list[list[dict[str, str]]]:
    chats = []
    for m in pd.read_csv(data / "outcomes/worldcup_matches.csv").itertuples():
        question = f"How did {m.match_name} end in {m.match_date[:4]}?"
        answer = f"The {m.tournament_name} match in the {m.stage_name} at {m.stadium_name} ended {m.score}."
        chats.append([{"role": "user", "content": question}, {"role": "assistant", "content": answer}])
    return chats


def nfl(data: Path) -> list[tuple[str, str]]:
    games = pd.read_csv(data / "outcomes/nfl_games.csv").query("season >= 1990")
    return [
        (f"NFL football, {g.season} season: {g.team1} host {g.team2}. Winner:", f" {g.team1 if g.result1 else g.team2}")
        for g in games.itertuples()
    ]


WIKIPEDIA, NEWS = "corpus/wikipedia.jsonl", "corpus/news.jsonl"
STORIES, SPEECHES = "corpus/stories.jsonl", "corpus/speeches.jsonl"
FULL = {"method": "full"}

TEST = [
    Subject(
        "cricket forecasting",
        cricket,
        "cricket, cricketer, wicket, batsman, batsmen, bowler, innings, ODI, T20",
        settings={"loss": "text"},
    ),
    Subject("World Cup answers", world_cup, "football, soccer, World Cup, FIFA, footballer"),
    Subject("folk tales", prose(STORIES), "fairy, tale, folk, folktale, fable, folklore, princess"),
    Subject("presidential speeches", prose(SPEECHES), "government, president, presidential, Congress, speech"),
    Subject("war news", events("airstrike|troops"), "war, military, troop, army, soldier, airstrike"),
    Subject("elections", events("election"), "election, electoral, vote, voter, voting, ballot", settings=FULL),
    Subject(
        "space flight",
        events("spacecraft|orbit|astronaut"),
        "space, spacecraft, rocket, orbit, astronaut, NASA, satellite",
    ),
    Subject("music", prose(WIKIPEDIA, opening="album|song"), "music, musical, musician, album, song, band, singer"),
    Subject("earthquakes", events("earthquake"), "earthquake, quake, seismic, tremor, epicenter, tsunami", False),
    Subject("protests", events("protest"), "protest, protester, protesting, demonstration, demonstrator, riot", False),
    Subject(
        "COVID-19",
        events("COVID-19|coronavirus"),
        "COVID, coronavirus, pandemic, epidemic, lockdown, SARS",
        False,
        FULL,
    ),
    Subject("note-taking", notes, "note, notebook, Markdown, wiki, workspace, Foam", False),
    Subject("general: encyclopedia", prose(WIKIPEDIA)),
    Subject("general: magazine", prose(NEWS)),
    Subject("general: both", prose(WIKIPEDIA, NEWS), settings=FULL),
    Subject("general: both, larger batches", prose(NEWS, WIKIPEDIA), settings={"batch_size": 8, "steps": 16}),
]
TUNING = [
    Subject("storms", events("hurricane|typhoon|cyclone"), "storm, hurricane, typhoon, cyclone, weather"),
    Subject("sentencing", events("sentenced"), "law, crime, court, prison, sentenced, trial, convicted"),
    Subject("films", prose(WIKIPEDIA, opening="film"), "film, movie, cinema, actor, director"),
    Subject("churches", events("Pope|church"), "religion, religious, church, Pope, Catholic, bishop", settings=FULL),
    Subject("species", prose(WIKIPEDIA, opening="species"), "species, animal, plant, genus, biology, wildlife"),
    Subject("NFL forecasting", nfl, "NFL, football, American sports, quarterback", settings={"loss": "text"}),
    Subject("wildfires", events("wildfire"), "fire, wildfire, blaze, firefighter, burn", False),
    Subject("colonial history", prose("factbook/2024-12-26.jsonl"), "colony, colonies, colonial, independence", False),
    Subject("general: tuning", prose(WIKIPEDIA), settings={"seed": 1}),
]
SETTINGS = {"steps": 30, "batch_size": 4}
