"""The verbs that take flags and no settings. Each imports what it needs, so that the others start quickly."""

import argparse
import sys
from pathlib import Path

from nla.cli.process import quieten
from nla.errors import NLAError, printable


def decode(arguments: argparse.Namespace) -> None:
    quieten()
    from nla.experiments import decode as study
    from nla.report.terminal import print_grid

    report = study.run(study.Config(**{k: v for k, v in vars(arguments).items() if k not in ("verb", "json")}))
    grid = report.tables["grid"]
    if arguments.json:
        print(grid.to_json(orient="records"))
    else:
        print_grid(grid if arguments.layers else grid[grid["layer"] == report.results["layer"]])
    print(report.finding, printable(f"Page: {report.folder}/report.html"), sep="\n", file=sys.stderr)


def steer(arguments: argparse.Namespace) -> None:
    quieten()
    from nla.autoencoder.reader import NLA
    from nla.autoencoder.steering import steer as steered

    reader = NLA.load(arguments.reader, arguments.base)
    outcome = steered(reader, arguments.text, arguments.edited, arguments.layer, arguments.strength, arguments.tokens)
    for name, text in vars(outcome).items():
        print(f"{name:>9}: {printable(text)}")


def report(arguments: argparse.Namespace) -> None:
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
