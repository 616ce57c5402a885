"""A study under Hydra: its settings composed, and one run or a sweep of them."""

import os
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nla.cli.overrides import meant, quoted
from nla.cli.process import prepare_process, quieten
from nla.errors import NLAError, first_line, printable
from nla.experiments import SPREAD, STUDIES

HYDRA_FLAGS = ("--multirun", "--cfg", "--resolve", "--package", "--info", "--config-dir", "--hydra-help")


class _PastHydra(BaseException):
    """Carries a job's error out through Hydra, which would print a line of its own before it."""


def run_study(verb: str, rest: list[str]) -> None:
    named = [item.partition("=")[2] for item in rest if item.startswith("experiment=")]
    name = verb if verb != "run" else named[-1] if named else None
    if name not in STUDIES:
        raise NLAError(f"Name a study with experiment=; choose from {', '.join(STUDIES)}.")
    for flag in rest:
        if flag.startswith("--") and flag.partition("=")[0] not in HYDRA_FLAGS:
            raise NLAError(f"{flag} is not a flag of nla {verb}. Write a setting as name=value, with no dashes.")
    from nla.runs import ranks

    if ranks.launched() > 1 and name not in SPREAD:
        raise NLAError(f"Only {', '.join(SPREAD)} run on several ranks. Start {name} as one process, or sweep it.")
    sweeping = bool({"-m", "--multirun"} & set(rest))
    launchers = [item for item in rest if item.startswith("hydra/launcher=") and item != "hydra/launcher=basic"]
    if launchers and not {"-m", "--multirun", "--cfg"} & set(rest):
        raise NLAError(f"{launchers[0]} starts the jobs of a sweep. Add --multirun, even for one job.")
    schema = _study(name).Config
    ConfigStore.instance().store("schema", schema)
    flags = next((place for place, item in enumerate(rest) if item.startswith("-")), len(rest))
    # Hydra reads sys.argv, wants its flags apart from the overrides, and prints a page for an error unless told not to.
    ordered = sorted(rest[flags:], key=lambda item: "=" not in item or item.startswith("-"))
    overrides = [quoted(item, sweeping) for item in [*rest[:flags], *ordered] if not item.startswith("experiment=")]
    held, sys.argv = sys.argv, ["nla", f"experiment={name}", *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        with ranks.joined():
            job = partial(_job, sweeping=sweeping)
            hydra.main(config_path="pkg://nla.conf", config_name="config", version_base="1.3")(job)()
    except _PastHydra as carrier:
        raise carrier.args[0] from None
    except (HydraException, OmegaConfBaseException) as error:
        raise _explained(error, name, schema, bool(launchers)) from error
    finally:
        sys.argv = held


def _study(name: str) -> Any:
    quieten()
    try:
        return import_module(f"nla.experiments.{name}")
    except ModuleNotFoundError as error:
        raise NLAError(f"experiment={name} needs {error.name}. Run `pip install '.[context]'` in a clone.") from error


def _job(composed: Any, sweeping: bool) -> None:
    from nla.runs import ranks

    # A launcher runs this in a fresh process.
    prepare_process()
    study = _study(composed.experiment)
    try:
        config: Any = OmegaConf.to_object(composed)
        if sweeping and config.out:
            config.out = str(Path(config.out) / str(HydraConfig.get().job.num))
        report = study.run(config)
    except (NLAError, OSError, OmegaConfBaseException) as error:
        fault = (
            _explained(error, composed.experiment, study.Config) if isinstance(error, OmegaConfBaseException) else error
        )
        # In a sweep, Hydra lets the other jobs end, and then raises the first error alone.
        if sweeping:
            print(f"Job {HydraConfig.get().job.num} failed: {printable(str(fault))}", file=sys.stderr)
        raise (fault if sweeping else _PastHydra(fault)) from None
    if not ranks.rank():
        print(*map(printable, [report.finding, *report.warnings, f"Report: {report.folder / 'report.html'}"]), sep="\n")


def _explained(error: BaseException, name: str, schema: type, launching: bool = False) -> NLAError:
    from nla.runs.files import flatten

    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else None
    detail = ": ".join(dict.fromkeys(first_line(each) for each in (error, cause) if each))
    fix = f"`nla run experiment={name} --cfg job` lists the settings."
    unknown = re.search(r"Could not override '([\w.]+)'", detail)
    if launching and "hydra/launcher" in detail:
        fix = "Choose joblib, slurm or submitit_local, after `pip install '.[sweeps]'` in a clone."
    elif choices := getattr(error, "options", None):
        fix = f"Choose from {', '.join(choices)}."
    elif unknown and (near := meant(unknown[1], list(flatten(OmegaConf.to_container(OmegaConf.structured(schema)))))):  # type: ignore[arg-type]
        fix = f"Did you mean {' or '.join(near[:3])}?"
    return NLAError(f"{detail}. {fix}")
