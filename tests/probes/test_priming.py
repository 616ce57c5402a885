import numpy as np
import pytest

from nla.probes import priming

KEYWORDS = np.repeat(np.arange(12), 20)


def draw(seed):
    generator = np.random.default_rng(seed)
    return generator.uniform(-8, 0, 240), generator.normal(0, 0.3, 240), generator.normal(0, 2, 12)[KEYWORDS]


def test_a_law_that_only_holds_between_keywords_is_not_found_within_them():
    chance, noise, rarity = draw(0)
    found = priming.relations(chance - 2 * rarity, rarity + noise, KEYWORDS)
    assert found["overall"].high < -0.3 and found["within"].low < 0 < found["within"].high
    assert priming.relations(chance, rarity + noise - 0.2 * chance, KEYWORDS)["within"].high < -0.5
    assert "within" not in priming.relations(rarity, noise, KEYWORDS)


def test_a_planted_threshold_is_found_and_none_is_invented():
    chance, noise, rarity = draw(1)
    primed = rarity + noise + 0.5 * (chance < -3)
    assert priming.threshold(chance, primed, KEYWORDS).value == pytest.approx(-3, abs=0.3)
    step = priming.contrast(primed, chance < -3, KEYWORDS)
    assert step.low < 0.5 < step.high
    alarms = [priming.threshold(c - r, r + n, KEYWORDS) is not None for c, n, r in map(draw, range(20))]
    assert sum(alarms) <= 3


def test_learning_less_is_no_mitigation():
    learned, primed = [1, 2, 4, 4], [0.5, 1, 2, 2.5]
    at = [priming.at_equal_memorization(value, learned, primed) for value in (-1, 0.5, 3, 5)]
    assert at == [0, 0.25, 1.5, 2.5]
    plain = np.linspace(0.5, 1.5, 25)
    assert priming.mitigated(plain, plain).cut.value == 0
    assert priming.mitigated(plain - np.log10(10 / 1.9), plain).cut.value == pytest.approx(0.9)
    assert priming.mitigated(plain, 0 * plain).cut is None
