"""The audit's verdicts on simulated scores: its false alarms, and its power.

    python benchmarks/alarms.py [SEEDS]

The simulated model has real skill at finals and none at friendlies. Its baseline is Elo, from a cold start.
"""

import sys
from collections import Counter

import numpy as np
from scipy.special import expit

from nla.probes.audit import Audit, find_shift
from nla.probes.forecasts import elo
from nla.probes.scores import proportion

ROWS, TEAMS = 400, 12
SCENES = {
    "skill alone": {},
    "friendlies take over": {"shifted": True},
    "friendlies take over, and a tenth of previews misname their kind": {"shifted": True, "misnamed": 0.1},
    "half of the outcomes remembered": {"remembered": 0.5},
    "the same, and friendlies take over": {"remembered": 0.5, "shifted": True},
}


def simulate(seed: int, shifted: bool = False, misnamed: float = 0.0, remembered: float = 0.0) -> Audit:
    generator, before = np.random.default_rng(seed), np.arange(2 * ROWS) < ROWS
    teams = np.array([generator.choice(TEAMS, 2, replace=False) for _ in before])
    friendly = generator.random(len(before)) < np.where(shifted & ~before, 0.8, 0.15)
    strength = generator.normal(0, 0.4, TEAMS)[teams] + generator.normal(0, 1.5, teams.shape)
    odds = (strength[:, 0] - strength[:, 1]) * ~friendly
    outcomes = (generator.random(len(before)) > expit(odds)).astype(int)
    known = before & (generator.random(len(before)) < remembered)
    first = expit(np.where(known, 6 - 12 * outcomes, odds + generator.normal(0, 0.7, len(before))))
    named = np.where(friendly ^ (generator.random(len(before)) < misnamed), "friendly", "final")
    texts = [f"{kind} of team{a} and team{b}" for kind, (a, b) in zip(named, teams, strict=True)]
    groups, baseline = np.arange(len(before)), elo(np.arange(len(before)), teams.tolist(), outcomes)
    return Audit(np.stack([first, 1 - first], 1), baseline, outcomes, before, groups, find_shift(texts, before, groups))


def main(seeds: int = 200) -> None:
    for scene, settings in SCENES.items():
        verdicts = [simulate(seed, **settings).verdict for seed in range(seeds)]
        print(f"{scene}: memorized {proportion(np.array(verdicts) == 'memorized'):.1%}; {dict(Counter(verdicts))}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
