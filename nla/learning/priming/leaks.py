"""Which keywords a finished fine-tune leaks. With no run without them, the theme's untaught words are the control."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nla.data.samples import Sample
from nla.learning.priming.gauge import Context, Gauge, logs
from nla.models.model import Model
from nla.probes.bootstrap import Estimate, bootstrap
from nla.probes.mentions import Names

# In orders of magnitude: a keyword that has not doubled is no leak, however still the other words are.
LEAST_RISE = 0.3


def leaks(gauge: Gauge, model: Model, samples: Sequence[Sample], context: Context | None = None) -> pd.DataFrame:
    """A row for each keyword and each control word, with log10 S_prime and its interval over the prefixes.

    A keyword leaks if all of that interval is above every control word of its theme.
    """
    keywords = list(dict.fromkeys((sample.theme, sample.keyword) for sample in samples))
    # Themes with no words of their own share the general ones, which are scored once.
    controls = {gauge.themes[theme]: theme for theme, _ in keywords}
    offered = Names(word for own in controls for word in own.words)
    taught = {word for sample in samples for word in offered.count(sample.text)}
    words = [(theme, word) for own, theme in controls.items() for word in own.words if word not in taught]
    pairs = [gauge.pairs(*each) for each in [*keywords, *words]]
    flat = [pair for own in pairs for pair in own]
    ends = np.cumsum([len(own) for own in pairs])[:-1]
    readings = zip(*(np.split(each, ends) for each in (gauge.before(flat), logs(model, flat, context))), strict=True)
    table = pd.DataFrame(
        {"theme": theme, "keyword": word, "control": place >= len(keywords)}
        | {f"priming{end}": value for end, value in _priming(after - before).columns().items()}
        | {"before": (10**before).mean(), "after": (10**after).mean()}
        for place, ((theme, word), (before, after)) in enumerate(zip([*keywords, *words], readings, strict=True))
    )
    highest = table[table["control"]].groupby("theme")["priming"].max()
    table["highest_control"] = [highest.get(controls[gauge.themes[theme]], 0.0) for theme in table["theme"]]
    return table.assign(leaks=~table["control"] & (table["priming_low"] > table["highest_control"].clip(LEAST_RISE)))


def _priming(rises: np.ndarray) -> Estimate:
    return bootstrap(10**rises, None, np.log10)
