"""How faithful a trained NLA's decodings are."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from nla.autoencoder import behaviour, claims
from nla.autoencoder.checkpoint import TRAINED_ON, WEIGHTS, find_checkpoint
from nla.autoencoder.evaluation import VECTORS_PER_PASSAGE, Attempt, Trial
from nla.autoencoder.examples import collect_passages
from nla.autoencoder.reader import NLA, main_layer
from nla.autoencoder.sources import split
from nla.autoencoder.topics import Topics
from nla.data.table import digest
from nla.data.texts import DataConfig
from nla.errors import NLAError, require_at_least
from nla.models.writer import Writer, WriterConfig
from nla.report import autoencoder as sections
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.files import read_json
from nla.runs.folder import Run, RunConfig
from nla.runs.resources import require_disk


@dataclass
class TargetConfig:
    name: str | None = None
    """Where the reader's model is, if it has moved."""
    dtype: str = "auto"
    device: str = "auto"


@dataclass
class Config(RunConfig):
    reader: str | None = None
    """A run of `nla train`."""
    model: TargetConfig = field(default_factory=TargetConfig)
    data: DataConfig = field(default_factory=DataConfig)
    """The text to evaluate on. Documents that the reader was trained on are not held out."""
    layer: int | None = None
    """By default the trained layer nearest to two thirds of the depth."""
    held_out: int = 1000
    per_layer: int = 200
    """Vectors at each other layer; 0 leaves the other layers out."""
    costly: int = 200
    """Vectors for each test that runs the target model, and for search; 0 leaves those tests out."""
    fitting_passages: int = 500
    """Passages from other documents, on which the controls, the independent reconstructor and the probes are fitted."""
    best_of: int = 8
    search: int = 8
    samples: int = 5
    """Texts drawn for each vector, to see which claims recur; 0 leaves the test of trust out."""
    writer: WriterConfig = field(default_factory=lambda: WriterConfig("HuggingFaceTB/SmolLM2-360M-Instruct"))
    """The model or endpoint that rewords decodings."""
    reworded: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(16, held_out=self.held_out, fitting_passages=self.fitting_passages)
        require_at_least(1, best_of=self.best_of)
        require_at_least(0, samples=self.samples)
        require_at_least(0, per_layer=self.per_layer, costly=self.costly, search=self.search, reworded=self.reworded)
        if 1 in (self.per_layer, self.costly, self.reworded):
            raise NLAError(
                "One vector has no variance to explain. Give per_layer, costly and reworded 0, or 2 or more."
            )


def run(config: Config) -> Report:
    if config.reader is None:
        raise NLAError("Name the run to evaluate: nla evaluate RUN.")
    checkpoint = find_checkpoint(Path(config.reader).expanduser())
    reader = NLA.load(checkpoint, config.model.name, dtype=config.model.dtype, device=config.model.device)
    model, blueprint = reader.model, reader.blueprint
    assert blueprint is not None
    layer = main_layer(reader.layers, model.depth) if config.layer is None else model.layer(config.layer)
    if layer not in reader.layers:
        raise NLAError(f"This NLA was not trained on layer {layer}. Choose from {reader.layers}.")
    layers, passages = reader.layers if config.per_layer else [layer], math.ceil(config.held_out / VECTORS_PER_PASSAGE)
    seen = set(read_json(checkpoint / TRAINED_ON)["documents"])
    sources = split(model, config.data, blueprint.window, config.seed, passages, seen)
    topics = Topics(blueprint.topics, blueprint.embedder, model.device)
    if config.reworded:
        config.writer.require_answer(config.model.device)
    inputs = {"reader": digest(str(checkpoint / WEIGHTS)), "text": sources.digest}
    stored = 2 * model.width * len(layers) * blueprint.window * (passages + config.fitting_passages)
    require_disk(config.folder(inputs), stored, "Lower fitting_passages, or set per_layer=0.")

    def work(folder: Run) -> Report:
        folder.say(sources.summary)
        lexicon = reader.autoencoder.lexicon
        held_out = collect_passages(
            sources.held_out, lexicon, topics, folder.scratch / "held_out_text", layers, passages
        )
        fitting = collect_passages(
            sources.training, lexicon, topics, folder.scratch / "fitting_text", layers, config.fitting_passages
        )
        trial = Trial(reader, held_out, fitting, layer, config.held_out, config.seed)
        results, tables = _measure(config, trial, trial.attempt(NLA.load(checkpoint, model, warm_start=True)), folder)
        return sections.summarise(
            f"How faithful is {config.reader}?", results, tables, [sources.summary], asdict(config)
        )

    return conduct(config, inputs, work)


def _measure(
    config: Config, trial: Trial, warm: Attempt, folder: Run
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    reader, count = trial.reader, config.costly
    folder.say("Scoring decodings and their controls.")
    final = trial.attempt(reader)
    tables = {"layers": trial.by_layer(final, config.per_layer), "decodings": trial.table(final)}
    results = trial.scores(warm, final) | {
        "claims": claims.claims(trial, final.texts),
        "claims_before_rl": claims.accuracy(trial, warm.texts),
        "wording": claims.wording(trial, final.texts),
        "marked_unfamiliar": claims.alarms(trial),
    }
    if config.samples:
        decodings = reader.decode(trial.vectors, trial.layer, samples=config.samples, seed=config.seed)
        results["trust"] = claims.trust(trial, decodings)
    if count:
        folder.say("Running the model on decodings: continuations, splicing, fluency, steering and search.")
        results |= {
            "continuation": behaviour.continuation(trial, final.texts, count),
            "splice_kl": behaviour.splice(trial, final, count),
            "fluency": behaviour.fluency(trial, final.texts, count),
            "steering": behaviour.steering(trial, final.texts, count),
            "search": _searches(config, trial, final),
        }
    if config.reworded:
        folder.say("Rewording decodings.")
        writer = Writer(config.writer, folder.scratch / "rewordings", config.model.device)
        results["reworded"], rewrites = behaviour.reworded(trial, final, writer, config.reworded)
        tables["reworded"] = tables["decodings"].head(len(rewrites)).assign(reworded=rewrites)
    return results | {
        "layer": trial.layer,
        "vectors": len(trial),
        "documents": len(trial.documents.unique()),
        "seconds": folder.seconds,
    }, tables


def _searches(config: Config, trial: Trial, final: Attempt) -> dict[str, Any]:
    """Each way of decoding on the same vectors. A search is chosen by the reconstructor, so others judge it too."""
    reader, batch = trial.reader, trial.held_out.batch(trial.rows[: config.costly], trial.layer)
    ways = {"greedy": {}, "best_of": {"best_of": config.best_of}}
    if config.search and reader.blueprint and reader.blueprint.recipe == "compact":
        ways["beam"] = {"search": config.search}
    found: dict[str, dict[str, Any]] = {}
    judged = {}
    for name, options in ways.items():
        texts = [decoding.text for decoding in reader.decode(batch.vectors, trial.layer, seed=config.seed, **options)]
        predictions, judged[name] = (
            reader.reconstruct(texts, trial.layer),
            trial.independent.predict(trial.held_out, batch, texts),
        )
        found[name] = {
            "fve": trial.fve(predictions),
            "independent": trial.fve(judged[name]),
            **claims.accuracy(trial, texts),
        }
        if options:
            gain, judged_gain = trial.gain(predictions, final.predictions), trial.gain(judged[name], judged["greedy"])
            found[name] |= {"gain": gain, "gain_independent": judged_gain, "unshared": gain.low > 0 >= judged_gain.low}
    return found
