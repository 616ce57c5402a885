"""An activation store from the user's text, or from the bundled examples."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nla.activations.capture import CapturePlan, points_of
from nla.activations.interchange import write_parquet
from nla.activations.passages import parse_positions
from nla.data import lists
from nla.data.texts import DataConfig, Texts
from nla.errors import NLAError, require_choice
from nla.models.loading import DTYPES
from nla.models.model import ModelConfig
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs import ranks
from nla.runs.folder import Run, RunConfig


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    layers: list[Any] | None = None
    """Block numbers, ranges such as 10:30:2, or TransformerLens hook names. By default all."""
    sites: list[str] = field(default_factory=lambda: ["residual"])
    positions: str | None = None
    """In each document: a list such as [3,7,-1], or a range such as 12:48. By default all."""
    window: int | None = None
    dtype: str = "float32"
    """How vectors are stored."""
    parquet: bool = False
    """Also write each layer's residuals in the released checkpoints' Parquet format."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("dtype", self.dtype, DTYPES)


def run(config: Config) -> Report:
    model = config.model.load()
    points, positions = points_of(model, config.layers, config.sites), parse_positions(config.positions)
    exported = [layer for site, layer in points if site == "residual" and config.parquet]
    if config.parquet and not exported:
        raise NLAError("parquet=true writes residuals, and sites= has none.")
    texts = Texts(config.data) if config.data.path else None
    plan = CapturePlan.make(model, texts or lists.examples(), points, positions, config.window)
    inputs = {"model": model.fingerprint, "text": plan.digest}
    if not config.folder(inputs).exists():
        plan.require_room(config.folder(inputs), DTYPES[config.dtype].itemsize + 4 * config.parquet)

    def work(folder: Run) -> Report:
        notes = [texts.summary() if texts else "With no data.path=, the bundled examples were read."]
        if unselected := plan.skipped - (texts.empty if texts else 0):
            notes.append(f"{unselected:,} more hold none of the positions.")
        folder.say(" ".join(notes))
        store = plan.write(folder.folder / "activations", config.dtype)
        for layer in exported:
            ranks.own(partial(write_parquet, store, folder.folder / f"layer_{layer}.parquet", layer))
        results = {"vectors": len(store), "layers": store.layers, "sites": store.sites}
        return Report(
            f"Activations of {config.model.name}",
            f"Captured {len(store):,} tokens at {len(points)} points. "
            f'Open them with nla.Activations.load("{folder.folder}").',
            results | {"empty_rows": texts.empty if texts else 0},
            notes=notes,
        )

    return conduct(config, inputs, work)
