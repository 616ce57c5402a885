import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from nla.probes.audit import closing, find_shift, share_closed
from nla.probes.forecasts import ELO_STEP, added_skill, credit, elo, look_ahead

simulate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "alarms.py"))["simulate"]


def two_way(odds):
    return np.stack([expit(odds), expit(-odds)], 1)


@pytest.mark.parametrize(
    ("scene", "commonest", "most_alarms"),
    [
        ({}, "no_evidence", 1),
        ({"shifted": True}, "confounded", 1),
        ({"remembered": 0.8, "shifted": True}, "memorized", 12),
    ],
)
def test_verdicts_on_simulated_scores(scene, commonest, most_alarms):
    verdicts = [simulate(seed, **scene).verdict for seed in range(12)]
    assert verdicts.count(commonest) >= 9 and verdicts.count("memorized") <= most_alarms


def test_a_model_at_chance_is_unfit_and_one_that_only_remembers_is_not():
    audit = simulate(0)
    noise = np.random.default_rng(1).normal(size=len(audit.outcomes))
    assert replace(audit, model=two_way(noise)).verdict == "unfit"
    assert replace(audit, model=two_way(noise + audit.before * (3 - 6 * audit.outcomes))).verdict == "memorized"


def test_a_baseline_that_improves_is_no_memory():
    audit = simulate(0)
    improving = replace(audit, baseline=two_way(~audit.before * (3.0 - 6 * audit.outcomes)))
    assert improving.gaps["plain"].low > 0.3 and improving.verdict == "no_evidence"


def test_sides_with_nothing_in_common_are_confounded():
    audit = simulate(0, remembered=1)
    apart = find_shift(["men" if early else "women" for early in audit.before], audit.before, audit.groups)
    assert audit.verdict == "memorized" and replace(audit, shift=apart).verdict == "confounded"


def test_the_smallest_gap_is_found_about_four_times_in_five():
    smallest = simulate(0).smallest_gap
    share = smallest / (1 - simulate(0).right.mean())
    assert 0.6 <= np.mean([simulate(seed, remembered=share).verdict == "memorized" for seed in range(25)]) < 1


def test_elo_reads_earlier_days_alone():
    chances = elo([2, 1, 1], [("a", "b"), ("a", "b"), ("b", "a", "c")], np.array([1, 0, 2]))
    assert chances[1:] == pytest.approx(np.array([[0.5, 0.5, 0], [1 / 3] * 3]))
    assert chances[0, 0] == pytest.approx(expit(ELO_STEP))
    assert credit(chances, np.array([1, 0, 2])) == pytest.approx([0, 0.5, 1 / 3])


def test_skill_is_what_the_baseline_lacks():
    generator, rows = np.random.default_rng(0), np.arange(800)
    known, news = generator.normal(size=(2, 800))
    outcomes = (generator.random(800) > expit(known + news)).astype(int)
    assert added_skill(two_way(9 * news), two_way(known), outcomes, rows).low > 0.03
    assert added_skill(two_way(3 * known), two_way(known), outcomes, rows).low <= 0


@pytest.mark.parametrize("leaks", [True, False])
def test_look_ahead_finds_forecasts_that_are_better_for_members(leaks):
    generator = np.random.default_rng(0)
    outcomes, (member, noise) = generator.integers(2, size=600), generator.normal(size=(2, 600))
    odds = noise + (1 - 2 * outcomes) * (2 * (member > 0) if leaks else 1)
    assert (look_ahead(two_way(odds), outcomes, member, np.arange(600)).low > 0) == leaks


def test_the_share_closed_is_of_the_way_to_the_goal():
    before, noise = np.arange(400) < 200, np.random.default_rng(0).random(400)
    closed = share_closed(noise + 0.1 * before, noise + 0.4 * before, noise, before, np.arange(400))
    assert [closed.value, closed.low, closed.high] == pytest.approx([0.75] * 3)


def test_the_strength_that_closes_a_gap_is_refined():
    assert closing(lambda strengths: 11.1 - np.array(strengths))[1:] == (11, True)
    assert closing(lambda strengths: 0 * np.array(strengths))[1:] == (0, True)
    assert closing(lambda strengths: 3 - np.array(strengths), [1, 2]) == ([0, 1, 2], 2, False)
