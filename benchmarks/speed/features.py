"""Every verb and study, through the command line and through Python."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

import nla
from nla.experiments import STUDIES, decode

from .inputs import Inputs
from .measure import Work

EDITED = 'Food. Reading "of the". Expects "and".'
FIRST = ("train", "finetune", "decode")
"""The others read what these leave."""
FEATURES = (*FIRST, "steer", "report", *(name for name in STUDIES if name not in FIRST))


class Features:
    def __init__(self, model: str, inputs: Inputs, folder: Path) -> None:
        self.model, self.inputs, self.folder = model, inputs, folder
        self.reader = str(self.out("train", 1, "shell"))

    def out(self, name: str, scale: int, way: str) -> Path:
        return self.folder / f"{name}-{scale}-{way}"

    def both(self, name: str, n: int) -> tuple[list[str], Callable[[], Work]]:
        """The command's arguments, and the same work in Python. Its input grows with `n`."""
        shell, python = (str(self.out(name, n, way)) for way in ("shell", "python"))
        if name == "decode":
            given = {"file": self._table(n, 30), "layers": "all", "positions": "all"}
            flags = [f"--{flag}={value}" for flag, value in {**given, "out": shell}.items()]
            return [
                name,
                self.reader,
                *flags,
            ], lambda: lambda: decode.run(decode.Config(self.reader, **given, out=python)).finding
        if name == "steer":
            [text] = self.inputs.texts(1, 3 * n)
            arguments = [name, self.reader, text, EDITED, f"--tokens={8 * n}"]
            return arguments, lambda: lambda: nla.NLA.load(self.reader).steer(text, EDITED, new_tokens=8 * n)
        if name == "report":
            run = str(self.out("decode", n, "shell"))
            return [name, run], lambda: lambda: len(nla.Report.load(run).html())
        settings = [f"experiment={name}", "size=smoke", *self._settings(name, n)]
        return ["run", *settings, *self._outs(name, shell)], partial(
            _study, name, [*settings, *self._outs(name, python)]
        )

    def _outs(self, name: str, folder: str) -> list[str]:
        return [f"out={folder}", *[f"index={folder}-index"] * (name == "retrieve")]

    def _table(self, count: int, words: int) -> str:
        return str(self.inputs.table(self.folder, count, words))

    def _settings(self, name: str, n: int) -> list[str]:
        league = {"league.earlier": 10, "league.before": 20, "league.after": 12, "rows": 20, "plant.memory.steps": 2}
        growing = {
            "train": {"train.steps": 1, "train.warm_steps": 10, "train.tokens": 1200, "held_out": 16},
            "evaluate": {"held_out": 32, "costly": 4, "fitting_passages": 32},
            "finetune": {"tune.steps": 3},
            "diff": {"tokens": 200, "cells": 30},
            "probe": {"generated": 40},
            "sequence": {"probed": 20, "tested": 20, "tune.steps": 2},
            "memorization": league,
            "divergence": league,
            "priming": {"samples": 1},
            "cutoff": {"tokens": 600},
            "realtimeqa": {"samples": 2},
            "update": {"data.max_rows": 2},
            "persona": {"tested": 4},
            "virtual_tokens": {"tested": 6, "tokens.steps": 3},
        }
        tables = {"capture": (20, 100), "finetune": (24, 40), "membership": (24, 15), "priming_risk": (30, 15)}
        tables |= {"retrieve": (100, 40), "timeline": (1000, 60)}
        settings = [f"{key}={size * n}" for key, size in growing.get(name, {}).items()]
        settings += [f"data.path={self._table(tables[name][0] * n, tables[name][1])}"] if name in tables else []
        settings += [f"model.name={self.model}"] * (name not in ("evaluate", "diff"))
        readers = ("evaluate", "diff", "probe", "sequence", "memorization", "priming", "update", "virtual_tokens")
        settings += [f"reader={self.reader}"] * (name in readers)
        more = {
            "train": ["layers=null"],
            "diff": [f"tuned={self.out('finetune', 1, 'shell')}"],
            "retrieve": ["question=weather"],
        }
        return settings + more.get(name, [])


def _study(name: str, overrides: list[str]) -> Work:
    study = import_module(f"nla.experiments.{name}")
    ConfigStore.instance().store("schema", study.Config)
    with initialize_config_module("nla.conf", version_base="1.3"):
        config = OmegaConf.to_object(compose("config", overrides))
    return lambda: study.run(config).finding
