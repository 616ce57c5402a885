"""An NLA on disk: nla.json says how to build it and for which model, and safetensors files hold its weights."""

from dataclasses import asdict, dataclass
from pathlib import Path

from nla.autoencoder.compact.recipe import Compact
from nla.autoencoder.config import RECIPES
from nla.autoencoder.geometry import Geometry
from nla.autoencoder.halves import Autoencoder
from nla.autoencoder.lexicon import Lexicon, Slots
from nla.autoencoder.reference.recipe import Reference
from nla.autoencoder.topics import topic_name
from nla.errors import NLAError, require_choice
from nla.learning.schedule import assign
from nla.models.model import Model
from nla.runs.files import read_json, read_tensors, write_json

FOLDER = "nla"
WEIGHTS = "weights.safetensors"
WARM_START = "warm_start.safetensors"
TRAINED_ON = "trained_on.json"


@dataclass(frozen=True)
class Blueprint:
    model: str
    revision: str | None
    fingerprint: str
    recipe: str
    layers: list[int]
    topics: list[str]
    embedder: str
    window: int
    quoted: int
    expected: int
    hidden: int
    rank: int
    max_tokens: int

    def build(self, model: Model) -> Autoencoder:
        """Untrained halves for `model`."""
        require_choice("recipe", self.recipe, RECIPES)
        geometry = Geometry(model.layers(self.layers), model.width)
        lexicon = Lexicon(model, [topic_name(line) for line in self.topics], Slots(self.quoted, self.expected))
        if self.recipe == "compact":
            return Compact(geometry, lexicon, self.hidden).to(model.device).eval()
        return Reference.untrained(geometry, lexicon, self.rank, self.max_tokens).to(model.device).eval()

    def save(self, folder: Path) -> None:
        write_json(folder / "nla.json", asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Blueprint":
        try:
            return cls(**read_json(folder / "nla.json"))
        except TypeError as error:
            raise NLAError(f"{folder / 'nla.json'} does not describe an NLA. Copy the run again.") from error


def find_checkpoint(run: Path) -> Path:
    for folder in (run / FOLDER, run):
        if (folder / "nla.json").exists():
            return folder
    if (run / "run.json").exists() and not (run / "results.json").exists():
        raise NLAError(f"The run in {run} did not finish. Repeat its command to resume it.")
    raise NLAError(f"{run} holds no NLA. Give a folder that `nla train` made.")


def restore(autoencoder: Autoencoder, folder: Path, warm_start: bool = False) -> None:
    """Load the final weights or, with `warm_start`, those from before RL."""
    saved = read_tensors(folder / WEIGHTS)[0]
    assign(autoencoder.tensors(), saved | read_tensors(folder / WARM_START)[0] if warm_start else saved)
