"""Where a model settles the answer to a reasoning task, and how much faster it learns without the later layers."""

import math
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pandas as pd

from nla.activations.snapshots import snapshot
from nla.autoencoder.inspection import InspectConfig, inspect
from nla.autoencoder.readouts import Questions
from nla.autoencoder.subjects import Subjects
from nla.data.contests import ASKED, CUE, PARTS, TEAMS, contests, ends, one_each, uneven
from nla.data.examples import Pair
from nla.errors import NLAError, require_at_least
from nla.learning.finetune import TuneConfig, tune_once
from nla.learning.supervision import supervise
from nla.models.model import TUNED_FOLDER, Model, ModelConfig
from nla.models.scoring import choose
from nla.models.tokens import encode, encode_pairs
from nla.probes.layerwise import Target, sweep
from nla.report import layerwise
from nla.report import sequence as sections
from nla.report.report import Report
from nla.report.sequence import Attempt
from nla.runs.folder import Run, RunConfig, open_run

MOST_HELD_OUT = 1500
# A cut model needs a few layers after the decision, to turn it into the answer's token.
SPARE_SHARE = 0.1


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    reader: str | None = None
    """The model's NLA. It adds probes on the words of decodings, its readout and the mention signal."""
    tune: TuneConfig = field(default_factory=lambda: TuneConfig(steps=128, batch_size=16, learning_rate=5e-4))
    probed: int = 400
    tested: int = 600
    """Held-out problems: for the probes that choose the cut, and others for the accuracies."""
    keep: int | None = None
    """Layers to keep, in place of the recommendation."""
    control: bool = True
    """Also train a model that is cut below the layer where the answer is settled."""
    inside: InspectConfig = field(default_factory=lambda: InspectConfig(positions=4))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(20, probed=self.probed, tested=self.tested)
        require_at_least(1, keep=self.keep)
        if self.probed + self.tested > MOST_HELD_OUT:
            raise NLAError(f"probed and tested leave too few problems to train on. Keep their sum to {MOST_HELD_OUT}.")
        if self.tune.keep_layers:
            raise NLAError("This study trains at full depth first. Give the depth of the cut as keep=.")


def run(config: Config) -> Report:
    subjects = Subjects.open(config.model, config.reader)
    if config.keep and config.keep >= subjects.base.depth:
        raise NLAError(f"keep={config.keep} cuts nothing; {subjects.base.name} has {subjects.base.depth} layers.")
    with open_run(config, subjects.digests) as folder:
        if folder.finished:
            return Report.load(folder.folder)
        report = _study(config, subjects, folder)
        report.add({"seconds": folder.seconds})
        report.save(folder.folder)
        folder.finish(report.results, report.tables)
        return report


def _study(config: Config, subjects: Subjects, folder: Run) -> Report:
    base, problems = subjects.base, contests(config.seed)
    single = one_each(problems, config.seed)
    probed, tested = single[: config.probed], single[config.probed : config.probed + config.tested]
    taught = uneven(problems[problems["match"] >= config.probed + config.tested], config.seed)
    pairs = [Pair(text.removesuffix(CUE), f"{CUE} {answer}") for text, answer in taught[["text", "answer"]].to_numpy()]
    rows = supervise(base, pairs, config.tune.loss, config.tune.window, end=False)

    def attempt(name: str, keep: int | None) -> tuple[Model, Attempt]:
        folder.say(f"Training with {keep or base.depth} of {base.depth} layers.")
        home = folder.scratch / name if name == "control" else folder.folder / (TUNED_FOLDER if keep is None else name)
        tuned = tune_once(base, rows, replace(config.tune, keep_layers=keep), folder, config.seed, home, name)
        steps = pd.DataFrame([row for row in folder.metrics() if row["stage"] == name])
        return tuned, Attempt(keep or base.depth, _right(tuned, tested), steps)

    tuned, full = attempt("full", None)
    report = Report(f"Where {base.name} decides", "", notes=[sections.task_note(probed), *subjects.notes()])
    settled = _look_inside(config, subjects, tuned, probed, report)
    solved = report.results["solved"]
    recommended = (
        min(base.depth, settled + 1 + math.ceil(SPARE_SHARE * base.depth)) if solved and settled is not None else None
    )
    attempts, keep = {"full": full}, config.keep or recommended
    if keep and keep < base.depth:
        attempts["cut"] = attempt("cut", keep)[1]
        if config.control and settled:
            attempts["control"] = attempt("control", max(1, min(keep, settled) // 2))[1]
    sections.add_cut(report, attempts, _right(base, tested), recommended)
    report.settings = asdict(config)
    return report


def _questions(model: Model, problems: pd.DataFrame) -> Questions:
    texts, options = problems["text"].tolist(), problems[["first", "second"]].to_numpy().tolist()
    return Questions(texts, options, choose(model, texts, options), problems["match"].to_numpy(), TEAMS)


def _right(model: Model, problems: pd.DataFrame) -> np.ndarray:
    firsts = np.array([each[0] for each in _questions(model, problems).probabilities])
    return np.where(problems["label"] == "first", firsts > 0.5, firsts < 0.5)


def _look_inside(
    config: Config, subjects: Subjects, tuned: Model, problems: pd.DataFrame, report: Report
) -> int | None:
    """Probe every word and layer for which team is the answer. Returns the layer where that is settled."""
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
    return sections.add_settling(report, sweeps["activations"], right.to_numpy(), inspection.readouts, cue)
