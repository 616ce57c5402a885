"""Read texts with a trained NLA, layer by layer."""

import hashlib
import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from nla.activations.differences import shared_texts
from nla.activations.passages import parse_positions
from nla.autoencoder.grid import Grid, measure_pace
from nla.autoencoder.reader import NLA, main_layer
from nla.autoencoder.subjects import borrowed
from nla.data.table import SUFFIXES
from nla.data.texts import DataConfig, Texts
from nla.errors import NLAError, printable
from nla.models.model import Model
from nla.models.tokens import Text
from nla.report.report import Report
from nla.runs.files import filling, require_empty

# With the time that loading takes, this ends in under a minute.
DEFAULT_SECONDS = 32
MOST_CELLS = 500_000


@dataclass
class Config:
    reader: str
    text: str | None = None
    file: str | None = None
    column: str | None = None
    sheet: str | None = None
    layers: str | None = None
    positions: str | None = None
    untrained: bool = False
    best_of: int = 1
    search: int = 0
    samples: int = 4
    base: str | None = None
    model: str | None = None
    out: str | None = None


def run(config: Config) -> Report:
    texts, notes = _texts(config)
    out = Path(config.out).expanduser() if config.out else None
    if out:
        require_empty(out)
    reader = NLA.load(config.reader, config.base)
    tuned = Model.load(config.model) if config.model else None
    if tuned:
        texts = list(shared_texts(reader.model, tuned, texts))
        notes.append(borrowed(reader.model, tuned))
    positions = parse_positions(config.positions)
    whole = Grid.make(reader, texts, _layers(config, reader), positions)
    options = {"best_of": config.best_of, "search": config.search, "samples": config.samples}
    per_token, per_cell = measure_pace(reader, whole.layers, **options)
    affordable = max(DEFAULT_SECONDS - per_token * whole.tokens, 5) / per_cell
    grid = whole.thinned(affordable, layers=config.layers is None, positions=config.positions is None)
    if grid.cells > MOST_CELLS:
        raise NLAError(f"{grid.cells:,} decodings are more than the {MOST_CELLS:,} that a page holds. Split the file.")
    if grid.cells < whole.cells:
        notes.append(
            f"To save time, this reads {len(grid.layers)} of {len(whole.layers)} layers and {grid.columns:,} of "
            f"{whole.columns:,} tokens. For more, give --layers and --positions; each takes `all`."
        )
    seconds = per_token * grid.tokens + per_cell * grid.cells
    shape = f"{len(grid.layers)} x {grid.columns:,}"
    estimate = f"Decoding a {shape} grid of layers and tokens will take about {max(1, seconds):.0f} s."
    print(estimate, *map(printable, notes), sep="\n", file=sys.stderr)

    searches = [f"best of {config.best_of}"] * (config.best_of > 1) + [f"beam search {config.search}"] * (
        config.search > 0
    )
    method = " and ".join(searches) or "greedy"
    table = grid.decode(tuned, **options).assign(method=method)
    report = Report(
        f"Reading {(tuned or reader.model).name}",
        f"Decodings ({method}): {len(table):,}. On the page, click a token to read it at each layer.",
        {"layer": main_layer(grid.layers, reader.model.depth)},
        notes=notes,
        tables={"grid": table},
        documents=grid.documents(),
        settings=asdict(config),
    )
    # Named for its content, so that a folder of that name already holds this page.
    name = hashlib.sha256(json.dumps([report.documents, table.to_json()]).encode()).hexdigest()[:8]
    folder = out or Path("runs") / f"decode-{name}"
    if out or not folder.exists():
        with filling(folder) as scratch:
            report.save(scratch)
    report.folder = folder
    return report


def _texts(config: Config) -> tuple[list[Text], list[str]]:
    if (config.text is None) == (config.file is None):
        raise NLAError("Give either a text or --file.")
    if config.text is not None:
        if not config.text.strip():
            raise NLAError("The text is empty. Give some words to read.")
        if any("\ud800" <= character <= "\udfff" for character in config.text):
            raise NLAError("The text is not valid UTF-8. Check the terminal's encoding, or use --file.")
        is_file = Path(config.text).suffix in SUFFIXES and os.path.isfile(config.text)  # noqa: PTH113
        return [config.text], [f"{config.text} is read as the text itself; for its contents, use --file."] * is_file
    texts = Texts(DataConfig(config.file, config.column, sheet=config.sheet))
    return list(texts), [texts.summary()]


def _layers(config: Config, reader: NLA) -> list[int]:
    if config.layers is None or (config.layers == "all" and not config.untrained):
        return reader.layers
    layers = reader.model.layers(config.layers.strip("[]").split(","))
    if not config.untrained and (unknown := sorted(set(layers) - set(reader.layers))):
        raise NLAError(
            f"This NLA was not trained on layer {unknown[0]}. Choose from {reader.layers}, or add --untrained."
        )
    return layers
