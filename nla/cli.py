"""The command line. Studies take Hydra overrides; free text is always a plain argument."""

import argparse
import ctypes
import io
import os
import platform
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from nla.errors import NLAError, first_line
from nla.experiments import STUDIES

ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "WANDB_ERROR_REPORTING": "false",
    # torch then asks for huge pages, which spares a large gradient thousands of page faults.
    "THP_MEM_ALLOC_ENABLE": "1",
}
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Otherwise it gives each step's gradients back to the kernel, and
# faults them in again for the next.
ALLOCATOR = {-1: 2**30, -3: 2**25}
# Hydra's grammar would trip on the commas, brackets and equals signs that paths and ranges hold.
VERBATIM = (
    *("out", "reader", "tuned", "join", "positions", "target", "group", "model.name", "train.embedder"),
    *("data.path", "data.column", "data.prompt", "data.answer", "data.date", "data.outcome", "data.strata"),
    *("cutoff", "since", "ideal", "corpus", "general", "reference", "label", "auxiliary.name"),
    *("prefixes", "ordinary", "questions", "index", "embedder", "search", "articles", "plant", "until"),
    *("data.questions", "data.weight", "persona.path"),
)
# Nothing in these is Hydra's or OmegaConf's: no sweep, no quotes and no ${interpolation}.
FREE_TEXT = ("question", "topic")
# These may be given without their brackets.
LISTS = (
    "layers",
    "sites",
    "topics",
    "options",
    "aliases",
    "columns",
    "keep",
    "tune.keep_layers",
    "sizes",
    "rewrites",
    "alphas",
    "ranks",
    "distil.shares",
    "data.options",
    "data.baseline",
    "spacings",
    "tune.anchor",
    "mitigation.methods",
    "routes",
    "opinions",
    "data.demographics",
    "data.ideology",
)
HYDRA_FLAGS = ("--multirun", "--cfg", "--resolve", "--package", "--info", "--config-dir", "--hydra-help")
OVERRIDES = "settings such as model.name=gpt2 data.path=notes.jsonl out=runs/mine; --cfg job lists them, -m sweeps"


class _PastHydra(BaseException):
    """Carries a job's error out through Hydra, which would print a line of its own before it."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.verb == "decode" and arguments.text is None and rest and not rest[0].startswith("-"):
        # Before Python 3.12, argparse misses an optional argument that follows a flag.
        arguments.text = rest.pop(0)
    if rest and arguments.act is not _study:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    prepare_process()
    try:
        arguments.act(arguments, rest)
    except KeyboardInterrupt:
        print("\nnla: Stopped. Repeat the command to resume.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except NLAError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{first_line(error)}: {error.filename or 'the run folder'}. Put that right and repeat the command."
        )
    return 0


def prepare_process() -> None:
    """Settings for a process of our own, which a library may not make in its user's."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, size)


def _fail(message: str) -> int:
    print(f"nla: {' '.join(message.splitlines())}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nla", description="Read a language model's activations in English.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, act: Any, summary: str) -> argparse.ArgumentParser:
        epilog = f"Then give any {OVERRIDES}." if act is _study else None
        sub = verbs.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        sub.set_defaults(act=act)
        return sub

    verb("train", _study, "Train an NLA, evaluate it and write its report.")
    decode = verb("decode", _decode, "Read a text with a trained NLA: a table here, and a page.")
    verb("evaluate", _study, "Measure how faithful an NLA's decodings are.").add_argument("reader", metavar="RUN")
    steer = verb("steer", _steer, "Edit the decoding of a text's last token, and continue the text with that change.")
    verb("capture", _study, "Write an activation store.")
    diff = verb("diff", _study, "Say what a fine-tune changed, in words.")
    diff.add_argument("reader", metavar="RUN", help="the base model's NLA: a folder that `nla train` made")
    diff.add_argument("tuned", metavar="TUNED", help="a model or an adapter: a Hub id, a folder or a fine-tuning run")
    verb("run", _study, f"Run a study, named by experiment= ({', '.join(STUDIES)}).")
    report = verb("report", _report, "Draw a run's report again, or compare runs.")

    for sub in (decode, steer):
        sub.add_argument("reader", metavar="RUN", help="a folder that `nla train` made")
        sub.add_argument("--base", help="where the run's model is, if it has moved")
    decode.add_argument("text", metavar="TEXT", nargs="?")
    decode.add_argument("--model", metavar="TUNED", help="read a fine-tune of the run's model, with the same NLA")
    decode.add_argument("--file", help="many texts: a text, JSONL, CSV or Parquet file, or a folder")
    decode.add_argument("--column", help="the file's column of texts")
    decode.add_argument("--layers", help="19, 5,19, 10:30:2 or all (default: as many as take under a minute)")
    decode.add_argument("--positions", help="as --layers; write --positions=-5: for the last five tokens")
    decode.add_argument("--untrained", action="store_true", help="allow layers that the NLA was not trained on, marked")
    decode.add_argument(
        "--best-of", type=int, default=1, metavar="N", help="keep the best of N texts (default: greedy)"
    )
    decode.add_argument(
        "--search", type=int, default=0, metavar="N", help="beam search with N words tried in each place"
    )
    decode.add_argument(
        "--samples", type=int, default=4, metavar="N", help="texts drawn to see what recurs (default: 4)"
    )
    decode.add_argument("--json", action="store_true", help="print every cell as JSON, in place of the table")
    decode.add_argument("--out", help="a new folder for the page (default: runs/decode-HASH)")
    steer.add_argument("text", metavar="TEXT")
    steer.add_argument("edited", metavar="EDITED", help="the decoding as you would have it")
    steer.add_argument("--layer", type=int, help="default: two thirds of the depth")
    steer.add_argument(
        "--strength", type=float, default=1.0, help="the change's norm over the activation's (default: 1)"
    )
    steer.add_argument("--tokens", type=int, default=24, help="how many to write (default: 24)")
    report.add_argument("runs", metavar="RUN", nargs="+")
    report.add_argument("--out", help="the page to write (default: RUN/report.html, or runs/comparison.html)")
    return parser


def _study(arguments: argparse.Namespace, rest: list[str]) -> None:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.hydra_config import HydraConfig
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    named = [item.partition("=")[2] for item in rest if item.startswith("experiment=")]
    name = arguments.verb if arguments.verb != "run" else named[-1] if named else None
    if name not in STUDIES:
        raise NLAError(f"Name a study with experiment=; choose from {', '.join(STUDIES)}.")
    for flag in rest:
        if flag.startswith("--") and flag.partition("=")[0] not in HYDRA_FLAGS:
            raise NLAError(
                f"{flag} is not a flag of nla {arguments.verb}. Write a setting as name=value, with no dashes."
            )
    sweeping = bool({"-m", "--multirun"} & set(rest))
    rest = [*(f"{key}={value}" for key, value in vars(arguments).items() if key in ("reader", "tuned")), *rest]
    _quieten()
    try:
        study = import_module(f"nla.experiments.{name}")
    except ModuleNotFoundError as error:
        raise NLAError(f"experiment={name} needs {error.name}. Run `pip install '.[context]'` in a clone.") from error
    ConfigStore.instance().store("schema", study.Config)

    def job(composed: Any) -> None:
        try:
            config: Any = OmegaConf.to_object(composed)
            if sweeping and config.out:
                config.out = str(Path(config.out) / str(HydraConfig.get().job.num))
            _announce(study.run(config))
        except (NLAError, OSError, OmegaConfBaseException) as error:
            raise _PastHydra from error

    flags = next((place for place, item in enumerate(rest) if item.startswith("-")), len(rest))
    # Hydra reads sys.argv, wants its flags apart from the overrides, and prints a page for an error unless told not to.
    ordered = sorted(rest[flags:], key=lambda item: "=" not in item or item.startswith("-"))
    overrides = [_quoted(item, sweeping) for item in [*rest[:flags], *ordered] if not item.startswith("experiment=")]
    held, sys.argv = sys.argv, ["nla", f"experiment={name}", *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        try:
            hydra.main(config_path="pkg://nla.conf", config_name="config", version_base="1.3")(job)()
        except _PastHydra as carrier:
            raise carrier.__cause__ or carrier from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else None
        detail = ": ".join(dict.fromkeys(first_line(each) for each in (error, cause) if each))
        choices = ", ".join(getattr(error, "options", None) or ())
        fix = f"Choose from {choices}." if choices else f"`nla run experiment={name} --cfg job` lists the settings."
        raise NLAError(f"{detail}. {fix}") from error
    finally:
        sys.argv = held


def _quoted(override: str, sweeping: bool) -> str:
    key, equals, value = override.partition("=")
    if key in LISTS and equals and value != "null" and not value.startswith("[") and not sweeping:
        return f"{key}=[{value}]"
    if key in FREE_TEXT and equals:
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    elif key not in VERBATIM or value in ("", "null") or value[0] in "'\"" or (sweeping and "," in value):
        return override
    return "{}='{}'".format(key, re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value))


def _quieten() -> None:
    from transformers.utils.logging import disable_progress_bar

    # Loading a cached model is quick, and a bar for it would bury the one line of an error. Downloads keep theirs.
    disable_progress_bar()
    import_module("huggingface_hub.utils").enable_progress_bars()


def _announce(report: Any) -> None:
    from nla.report.terminal import printable

    print(*map(printable, [report.finding, *report.warnings]), f"Report: {report.folder / 'report.html'}", sep="\n")


def _decode(arguments: argparse.Namespace, _rest: list[str]) -> None:
    _quieten()
    from nla.experiments import decode
    from nla.report.terminal import print_grid

    report = decode.run(decode.Config(**{k: v for k, v in vars(arguments).items() if k not in ("verb", "act", "json")}))
    grid = report.tables["grid"]
    if arguments.json:
        print(grid.to_json(orient="records"))
    else:
        print_grid(grid if arguments.layers else grid[grid["layer"] == report.results["layer"]])
    print(report.finding, f"Page: {report.folder}/report.html", sep="\n", file=sys.stderr)


def _steer(arguments: argparse.Namespace, _rest: list[str]) -> None:
    _quieten()
    from nla.autoencoder.reader import NLA
    from nla.autoencoder.steering import steer
    from nla.report.terminal import printable

    reader = NLA.load(arguments.reader, arguments.base)
    outcome = steer(reader, arguments.text, arguments.edited, arguments.layer, arguments.strength, arguments.tokens)
    for name, text in vars(outcome).items():
        print(f"{name:>9}: {printable(text)}")


def _report(arguments: argparse.Namespace, _rest: list[str]) -> None:
    from nla.report.comparison import compare
    from nla.report.report import Report
    from nla.runs.files import write_text

    reports = [Report.load(run) for run in arguments.runs]
    default = Path(str(reports[0].folder), "report.html") if len(reports) == 1 else Path("runs", "comparison.html")
    page = Path(arguments.out or default).expanduser()
    if page.suffix != ".html":
        raise NLAError(f"--out {page} must name an .html file.")
    write_text(page, (reports[0] if len(reports) == 1 else compare(reports)).html())
    print(f"Report: {page}")
