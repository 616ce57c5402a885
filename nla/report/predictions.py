"""Ways to predict the same held-out answers, side by side."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nla.data.survey import Survey
from nla.learning.opinions.holdout import Asked
from nla.probes.bootstrap import Estimate, bootstrap

Chosen = Mapping[str, np.ndarray]
"""Each way's option for each row."""


def label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def accuracies(asked: Asked, chosen: Chosen, over: str | None = None) -> dict[str, Estimate]:
    """Or paired gains `over` one of them. Intervals resample people."""
    less = 1.0 * (chosen[over] == asked.truth) if over else 0.0
    return {name: bootstrap((own == asked.truth) - less, asked.people) for name, own in chosen.items()}


def rows_of(survey: Survey, asked: Asked, chosen: Chosen) -> pd.DataFrame:
    people, items = survey.traits.index[asked.people], [survey.items[item] for item in asked.items]
    columns = {"answer": asked.truth, **chosen}
    return pd.DataFrame(
        {"id": [f"{person}/{item.key}" for person, item in zip(people, items, strict=True)], "person": people}
        | {"text": [item.text for item in items]}
        | {name: [item.options[n] for item, n in zip(items, own, strict=True)] for name, own in columns.items()}
    )
