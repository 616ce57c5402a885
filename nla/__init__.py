"""Natural language autoencoders: read a language model's activations in English."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nla.activations.capture import capture
    from nla.activations.interchange import read_parquet, write_parquet
    from nla.activations.store import Activations
    from nla.autoencoder.reader import NLA, Decoding
    from nla.context.retriever import Retriever
    from nla.errors import NLAError
    from nla.learning.finetune import finetune
    from nla.learning.opinions.personas import Personas
    from nla.learning.topk import IgnoreTopK
    from nla.models.divergence import Divergence
    from nla.models.model import Model
    from nla.models.sampling import generate
    from nla.models.scoring import score
    from nla.probes.variance import fve
    from nla.report.report import Report

# Loaded on first use, so that the command line starts without torch.
_HOMES = {
    "Activations": "activations.store",
    "Decoding": "autoencoder.reader",
    "Divergence": "models.divergence",
    "IgnoreTopK": "learning.topk",
    "Model": "models.model",
    "NLA": "autoencoder.reader",
    "NLAError": "errors",
    "Personas": "learning.opinions.personas",
    "Report": "report.report",
    "Retriever": "context.retriever",
    "capture": "activations.capture",
    "finetune": "learning.finetune",
    "fve": "probes.variance",
    "generate": "models.sampling",
    "read_parquet": "activations.interchange",
    "score": "models.scoring",
    "write_parquet": "activations.interchange",
}
__all__ = [
    "NLA",
    "Activations",
    "Decoding",
    "Divergence",
    "IgnoreTopK",
    "Model",
    "NLAError",
    "Personas",
    "Report",
    "Retriever",
    "capture",
    "finetune",
    "fve",
    "generate",
    "read_parquet",
    "score",
    "write_parquet",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nla' has no attribute {name!r}")
    return getattr(import_module(f"nla.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
