"""How every study runs: in a claimed folder, once, ending in a saved report."""

from collections.abc import Callable, Mapping
from dataclasses import asdict

from nla.report.report import Report
from nla.runs import ranks
from nla.runs.folder import Run, RunConfig, open_run


def conduct(config: RunConfig, inputs: Mapping[str, str], work: Callable[[Run], Report | None]) -> Report:
    """Do the `work`, or return the report of the run that has. `inputs` are as for `open_run`.

    Of several ranks, the leader alone need return a report.
    """
    with open_run(config, inputs) as run:
        if ranks.agreed(run.finished):
            run.require_whole()
            return Report.load(run.folder)
        report = work(run)

        def finish() -> Report:
            assert report is not None
            report.settings = asdict(config)
            report.results.setdefault("seconds", run.seconds)
            report.save(run.folder)
            run.finish(report.results, report.tables)
            return report

        return ranks.once(finish)
