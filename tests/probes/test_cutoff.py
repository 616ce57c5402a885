import numpy as np

from nla.probes.answers import by_coverage, exact_match, word_f1
from nla.probes.cutoff import from_unpaired, from_versions


def versions(seed, slope):
    """Documents that differ in difficulty, and drift from one version to the next."""
    generator = np.random.default_rng(seed)
    drift = generator.normal(0, 0.02, (30, 10)).cumsum(1)
    return generator.normal(3, 1, (30, 1)) + drift + slope * np.abs(np.arange(10) - 4)


def test_a_dip_in_versions_is_found_though_some_are_missing():
    losses = versions(0, 0.03)
    losses[:8, 7] = np.nan
    found = from_versions(losses)
    assert found.period.value == 4 and found.period.low <= 4 <= found.period.high and found.rise.low > 0


def test_drift_alone_and_a_curve_that_only_falls_have_no_cutoff():
    assert sum(bool(from_versions(versions(seed, 0)).period) for seed in range(20)) <= 2
    assert from_versions(versions(0, 0) - 0.05 * np.arange(10)).period is None


def test_a_step_in_unpaired_text_is_found_and_noise_is_not():
    periods, generator = np.repeat(np.arange(12), 30), np.random.default_rng(0)
    assert from_unpaired(generator.normal(size=360) + (periods > 7), periods).period.value == 7
    assert sum(bool(from_unpaired(generator.normal(size=360), periods).period) for _ in range(20)) <= 2


def test_the_end_of_an_easy_season_is_no_cutoff():
    periods, noise = np.repeat(np.arange(20), 30), np.random.default_rng(0).normal(size=600)
    assert from_unpaired(noise - 2 * ((periods > 7) & (periods < 12)), periods).period is None


def test_written_answers_and_coverage():
    assert exact_match("The  Beatles!", "beatles") and not exact_match("Beatles tour", "beatles")
    assert word_f1("Beatles tour", "the Beatles") == 2 / 3
    curve = by_coverage([0.9, 0.1, 0.8, 0.2], [True, False, True, False])
    assert (curve[0.5].value, curve[1.0].value) == (1, 0.5)
