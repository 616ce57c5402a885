"""Weights & Biases, when the user asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nla.errors import NLAError, first_line, require_choice


@dataclass
class TrackingConfig:
    mode: str = "disabled"
    """disabled, offline (files to sync later) or online."""
    project: str = "nla"
    entity: str | None = None

    def __post_init__(self) -> None:
        require_choice("tracking.mode", self.mode, ("disabled", "offline", "online"))


class Tracker:
    """One W&B run. When tracking is disabled, W&B is not even imported."""

    def __init__(self, config: TrackingConfig, folder: Path, run_id: str, settings: Mapping[str, Any]) -> None:
        self._run = None
        if config.mode == "disabled":
            return
        import wandb

        try:
            self._run = wandb.init(
                project=config.project,
                entity=config.entity,
                name=folder.name,
                id=run_id,
                resume="allow",
                dir=folder.absolute(),
                config=dict(settings),
                # None leaves the choice to WANDB_MODE, which clusters without a network set.
                mode="offline" if config.mode == "offline" else None,
            )
        except wandb.Error as error:
            raise NLAError(f"W&B did not start: {first_line(error)}. Log in, or use tracking=offline.") from error

    def log(self, metrics: Mapping[str, Any]) -> None:
        if self._run:
            self._run.log(dict(metrics))

    def publish(self, results: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], page: Path) -> None:
        if self._run:
            import wandb

            self._run.summary.update(dict(results))
            self._run.log({name: wandb.Table(dataframe=table) for name, table in tables.items()})
            self._run.log({"report": wandb.Html(page.read_text(encoding="utf-8"), inject=False)})

    def close(self, failed: bool) -> None:
        if self._run:
            self._run.finish(exit_code=int(failed))
