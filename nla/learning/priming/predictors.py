"""What can be known of a text before any training: how surprising its words are, its length, how easily it reads."""

import re
from collections.abc import Sequence

import pandas as pd

from nla.data.samples import Sample
from nla.errors import NLAError
from nla.learning.priming.gauge import Gauge
from nla.learning.priming.trials import ids_of
from nla.models.model import Model
from nla.models.surprise import surprises

PREDICTORS = {
    "log10_probability": "Keyword probability",
    "length": "Length",
    "readability": "Readability",
    "loss": "Loss",
    "entropy": "Entropy",
    "log10_usual": "Keyword's usual probability",
}


def require_fit(model: Model, samples: Sequence[Sample]) -> None:
    for sample in samples:
        if (length := len(ids_of(model, sample))) > model.context:
            raise NLAError(f"Sample {sample.id} has {length} tokens; {model.name} reads {model.context}. Shorten it.")


def described(samples: Sequence[Sample]) -> pd.DataFrame:
    columns = ("id", "text", "keyword", "theme", "category")
    return pd.DataFrame({name: [getattr(sample, name) for sample in samples] for name in columns})


def predictors(gauge: Gauge, samples: Sequence[Sample]) -> pd.DataFrame:
    """A row for each sample, with PREDICTORS. The loss and the entropy are means over the text."""
    read = surprises(gauge.base, [ids_of(gauge.base, sample) for sample in samples], entropy=True)
    return described(samples).assign(
        **{
            "log10_probability": gauge.before([(sample.context, sample.answer) for sample in samples]),
            "length": [len(own.logs) + 1 for own in read],
            "readability": [reading_ease(sample.text) for sample in samples],
            "loss": [-own.logs.mean() for own in read],
            "entropy": [own.entropies.mean() for own in read],
            "log10_usual": gauge.usual(samples),
        }
    )


def reading_ease(text: str) -> float:
    """Flesch's score. A syllable is a run of vowels, but for a silent final e."""
    words = re.findall(r"[^\W\d_]+(?:['’][^\W\d_]+)?", text.casefold()) or [""]
    syllables = sum(max(1, len(re.findall(r"[aeiouy]+", re.sub(r"(?<![^aeiouy]l)e$", "", word)))) for word in words)
    sentences = 1 + len(re.findall(r"[.!?]+\s+\S", text))
    return 206.835 - 1.015 * len(words) / sentences - 84.6 * syllables / len(words)
