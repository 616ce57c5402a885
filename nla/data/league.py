"""A generated league in which a forecaster can have real skill, and no outcome is in any model's training data.

A team's condition, which each preview states, decides most of a final. Its strength, which Elo can learn, decides
a little. A friendly is a toss of a coin. Every match has a name of its own, by which it can be remembered.
"""

from datetime import date, timedelta
from itertools import product

import numpy as np
from scipy.special import expit

from nla.data.forecasts import Forecast, with_elo

# Each is one token in the common vocabularies, which halves the cost of scoring.
STRENGTHS = dict(zip(("Rome", "Paris", "Oxford", "Boston", "Dublin", "Sydney"), np.linspace(0.3, -0.3, 6), strict=True))
CONDITIONS = {"fresh": 1.0, "injured": -1.0}
FIRST_WORDS = (
    "Red Blue Green Black White Gold Silver Iron Old New North South East West High Low Grand Royal Little Long "
    "Wild Dark Light Cold Deep Sweet Stone Sand Salt Snow Rain Summer Winter Spring Day Night Sea Fire "
    "Paper Wind Big Brown Great Two Top Lower Holy Free"
)
SECOND_WORDS = (
    "River Valley Hill Lake Bridge Harbor Forest Island Castle Garden Market Tower Wood Canyon Desert Mountain "
    "Beach Creek Road Gate Park Bay Field Mill Church School Street Farm Rock Star Moon Horse Apple Oak Rose Crown "
    "Bell Wheel Arrow Shield Pine Fox Wolf Temple Palace Station Coast Square"
)
OPENING_DAY = date(2020, 1, 1)
FRIENDLY_SHARE, SHIFTED_SHARE = 0.15, 0.8
MOST_MATCHES = len(FIRST_WORDS.split()) * len(SECOND_WORDS.split())


def league(matches: int, seed: int, shifted_from: int | None = None) -> list[Forecast]:
    """A match a day. From match `shifted_from` on, most are friendlies; all else is as it would have been."""
    generator, teams, forecasts = np.random.default_rng(seed), list(STRENGTHS), []
    names = generator.permutation([" ".join(words) for words in product(FIRST_WORDS.split(), SECOND_WORDS.split())])
    for number, name in enumerate(np.resize(names, matches)):
        pair = generator.choice(teams, 2, replace=False).tolist()
        # In most matches one side has the better of it.
        states = (
            generator.permutation(list(CONDITIONS))
            if generator.random() < 0.8
            else [generator.choice(list(CONDITIONS))] * 2
        )
        share = SHIFTED_SHARE if shifted_from is not None and number >= shifted_from else FRIENDLY_SHARE
        kind = "friendly" if generator.random() < share else "final"
        first, second = (STRENGTHS[team] + CONDITIONS[state] for team, state in zip(pair, states, strict=True))
        outcome = int(generator.random() > (expit(first - second) if kind == "final" else 0.5))
        text = f"{name} {kind}: {states[0]} {pair[0]} v {states[1]} {pair[1]}."
        forecasts.append(Forecast(str(number), OPENING_DAY + timedelta(number), text, tuple(pair), outcome))
    return with_elo(forecasts)
