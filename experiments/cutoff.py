"""Find the date after which a model fits dated documents, texts or questions worse."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np

from nla.context.cutoff import KINDS, Dated
from nla.data.articles import DatedConfig
from nla.data.dates import parse_date
from nla.data.world import TOWNS, World
from nla.errors import NLAError, require_at_least, require_choice
from nla.learning.finetune import TuneConfig, require_room, tune_once
from nla.learning.supervision import supervise
from nla.models.loading import TUNED_FOLDER, base_of
from nla.models.model import Model, ModelConfig
from nla.report.cutoff import summarise
from nla.report.report import Report
from nla.report.study import conduct
from nla.runs.folder import Run, RunConfig, digest_of

OLD_MODEL = "distilbert/distilgpt2"
ROWS_KEPT_AT_ONCE = 256


@dataclass
class Config(RunConfig):
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DatedConfig = field(default_factory=DatedConfig)
    """Dated texts, perhaps with a doc_id, or dated questions. By default, generated ones with a planted cutoff."""
    kind: str = "auto"
    """versions, unpaired or questions; auto goes by the columns."""
    reference: str = "auto"
    """A model whose loss is taken away, or none. Unpaired text gets an adapter's base, or else distilgpt2."""
    plant: str | None = None
    """First teach a copy of the model what was known on this date, to see whether that is found."""
    tune: TuneConfig = field(default_factory=lambda: TuneConfig(epochs=8, batch_size=4, window=512))
    window: int = 512
    """The first so many tokens of each text are scored."""
    tokens: int = 100_000
    """About so many are scored in all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("kind", self.kind, ("auto", *KINDS))
        require_at_least(1, window=self.window, tokens=self.tokens)


def run(config: Config) -> Report:
    given = (
        Dated.read(config.data, config.kind)
        if config.data.path
        else Dated.of(World(len(TOWNS), config.seed), config.kind)
    )
    dated = given.within(config.tokens, config.window, config.seed)
    ends = dated.periods()[1]
    day = parse_date("plant", config.plant, last=True) or (None if config.data.path else _inner(ends, config.seed))
    model = config.model.load()
    texts = dated.cut(model, config.window)
    rows = supervise(model, dated.known_at(day, texts), "text", config.tune.window, end=False) if day else []
    if rows:
        require_room(model, rows, config.tune)
    reference = _reference(config, dated.kind, model, bool(day))

    def work(folder: Run) -> Report:
        folder.say(" ".join(dated.notes))

        def losses(name: str, scorer: Model) -> np.ndarray:
            def part(start: int) -> np.ndarray:
                own = slice(start, start + ROWS_KEPT_AT_ONCE)
                return folder.array(f"{name}-{start}", lambda: dated.losses(scorer, own, texts, bool(reference)))

            return np.concatenate([part(start) for start in range(0, len(texts), ROWS_KEPT_AT_ONCE)])

        found = {"model": losses("model", model)}
        if reference:
            found["reference"] = found["model"] if reference is model else losses("reference", reference)
        if day:
            planted = tune_once(model, rows, config.tune, folder, config.seed, folder.folder / TUNED_FOLDER, "plant")
            found["planted"] = losses("planted", planted)
        return summarise(dated, found, model.name, reference.name if reference else None, day, config.seed)

    inputs = {"model": model.digest, "text": digest_of(dated.items)}
    return conduct(config, inputs | ({"reference": reference.digest} if reference else {}), work)


def _inner(ends: list[date], seed: int) -> date:
    inner = ends[1:-2] or ends[:-1]
    return inner[np.random.default_rng(seed).integers(len(inner))]


def _reference(config: Config, kind: str, model: Model, planting: bool) -> Model | None:
    """Unpaired texts differ in difficulty from one period to the next, which a second model shows too."""
    if config.reference == "none" or (config.reference == "auto" and kind != "unpaired"):
        return None
    if config.reference == "auto" and planting:
        return model
    other = config.model.load(config.reference if config.reference != "auto" else base_of(model.name) or OLD_MODEL)
    if other.digest == model.digest and not planting:
        raise NLAError(f"{model.name} is its own reference. Name another with reference=, or give reference=none.")
    return other
