"""Where a model settles the answer to a reasoning task, and how much faster it learns without the later layers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nla.activations.snapshots import snapshot
from nla.autoencoder.inspection import InspectConfig, inspect
from nla.autoencoder.readouts import Questions
from nla.autoencoder.subjects import Subjects
from nla.data.contests import ASKED, CUE, PARTS, TEAMS, contests, ends, one_each, uneven
from nla.data.examples import Pair
from nla.errors import NLAError, require_at_least
from nla.learning.finetune import TuneConfig, step_seconds, tune_once
from nla.learning.supervision import supervise
from nla.models.loading import TUNED_FOLDER
from nla.models.model import Model, ModelConfig
from nla.models.scoring import choose
from nla.models.tokens import encode, encode_pairs
from nla.probes.layerwise import Target, sweep
from nla.probes.settling import cuts
from nla.report import layerwise
from nla.report import sequence as sections
from nla.report.report import Report
from nla.report.sequence import Attempt
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig

MOST_HELD_OUT = 1500
TOLERANCE = 0.01


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    reader: str | None = None
    """The model's NLA. It adds probes on the words of decodings, its readout and the mention signal."""
    tune: TuneConfig = field(default_factory=lambda: TuneConfig(steps=176, batch_size=16, learning_rate=5e-4))
    probed: int = 400
    tested: int = 600
    """Held-out problems: for the probes that choose the cut, and others for the accuracies."""
    keep: list[Any] | None = None
    """Layers to keep, as numbers or ranges, in place of the recommended ones."""
    control: bool = True
    """Also train a model that is cut right after the layer where a probe finds the answer."""
    inside: InspectConfig = field(default_factory=lambda: InspectConfig(positions=4))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(20, probed=self.probed, tested=self.tested)
        if self.probed + self.tested > MOST_HELD_OUT:
            raise NLAError(f"probed and tested leave too few problems to train on. Keep their sum to {MOST_HELD_OUT}.")
        if self.tune.keep_layers:
            raise NLAError("This study trains at full depth first. Give the layers to keep as keep=.")


def run(config: Config) -> Report:
    subjects = Subjects.open(config.model, config.reader)
    if config.keep and len(subjects.base.layers(config.keep)) == subjects.base.depth:
        raise NLAError(f"keep={config.keep} cuts nothing; {subjects.base.name} has {subjects.base.depth} layers.")
    return conduct(config, subjects.digests, lambda folder: _study(config, subjects, folder))


def _study(config: Config, subjects: Subjects, folder: Run) -> Report:
    base, problems = subjects.base, contests(config.seed)
    single = one_each(problems, config.seed)
    probed, tested = single[: config.probed], single[config.probed : config.probed + config.tested]
    taught = uneven(problems[problems["match"] >= config.probed + config.tested], config.seed)
    pairs = [Pair(text.removesuffix(CUE), f"{CUE} {answer}") for text, answer in taught[["text", "answer"]].to_numpy()]
    rows = supervise(base, pairs, config.tune.loss, config.tune.window, end=False)

    def attempt(name: str, keep: list[int] | None) -> tuple[Model, Attempt]:
        layers = base.layers(keep)
        folder.say(f"Training with {len(layers)} of {base.depth} layers.")
        home = folder.scratch / name if name == "control" else folder.folder / (name if keep else TUNED_FOLDER)
        tuned = tune_once(base, rows, replace(config.tune, keep_layers=keep), folder, config.seed, home, name)
        steps = pd.DataFrame([row for row in folder.metrics() if row["stage"] == name])
        return tuned, Attempt(layers, _right(tuned, tested), steps)

    tuned, full = attempt("full", None)
    report = Report(f"Where {base.name} decides", "", notes=[sections.task_note(probed), *subjects.notes()])
    _look_inside(config, subjects, tuned, probed, report)
    found, written = (report.results["settled"][name] for name in ("layer", "written"))
    attempts, recommended = {"full": full}, None
    candidates = {"cut": base.layers(config.keep)} if config.keep else cuts(found, written, base.depth)
    for name, keep in candidates.items():
        short, attempts[name] = attempt(name, keep)
        # Judged on the probes' problems, so that the reported accuracies choose nothing.
        if report.results["solved"] and _right(short, probed).mean() >= report.results["probed"] - TOLERANCE:
            recommended = name
            break
    if config.control and found is not None and found + 1 < base.depth:
        attempts["control"] = attempt("control", list(range(found + 1)))[1]
    variants = [
        replace(config.tune, keep_layers=own.layers if name != "full" else None) for name, own in attempts.items()
    ]
    durations = dict(zip(attempts, step_seconds(base, rows, variants), strict=True)) if len(attempts) > 1 else {}
    sections.add_cut(report, attempts, durations, _right(base, tested), recommended)
    return report


def _questions(model: Model, problems: pd.DataFrame) -> Questions:
    texts, options = problems["text"].tolist(), problems[["first", "second"]].to_numpy().tolist()
    return Questions(texts, options, choose(model, texts, options), problems["match"].to_numpy(), TEAMS)


def _right(model: Model, problems: pd.DataFrame) -> np.ndarray:
    firsts = np.array([each[0] for each in _questions(model, problems).probabilities])
    return np.where(problems["label"] == "first", firsts > 0.5, firsts < 0.5)


def _look_inside(config: Config, subjects: Subjects, tuned: Model, problems: pd.DataFrame, report: Report) -> None:
    """Probe every word and layer for which team is the answer."""
    questions, reader, tokenizer = _questions(tuned, problems), subjects.reader, tuned.tokenizer
    texts = questions.texts
    offsets = {
        part: np.array([len(ids) - 1 for ids in encode(tokenizer, [t[: ends(t)[part]] for t in texts])])
        for part in PARTS
    }
    seen = snapshot(tuned, encode(tokenizer, texts), range(tuned.depth), dict(offsets))
    target = Target(problems["label"], questions.groups, seed=config.seed)
    sweeps = {"activations": sweep(target, seen.cells())}
    if reader and (cells := config.inside.cells(reader, seen)):
        sweeps["words"] = sweep(target, ((cell, reader.describe(seen.at(*cell), cell[0])) for cell in cells))
    inspection = inspect(tuned, reader, seen, [ASKED, PARTS[-1]], target, questions, config.inside, config.seed)
    firsts = np.array([each[0] for each in questions.probabilities])
    report.tables["examples"] = problems.assign(id=problems["match"].astype(str), probability=firsts)
    layerwise.add_probes(report, sweeps, target.fit_words(texts))
    layerwise.add_readouts(report, inspection.readouts, PARTS[-1])
    layerwise.add_mentions(report, inspection)
    cue = encode_pairs(tokenizer, [texts[0].removesuffix(CUE)], [CUE])[1][0][0]
    right = (firsts > 0.5) == (problems["label"] == "first")
    sections.add_settling(report, sweeps["activations"], right.to_numpy(), inspection.readouts, cue)
