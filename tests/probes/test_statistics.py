import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as SklearnRidge

from nla.probes.bootstrap import bootstrap
from nla.probes.linear import Ridge, fit_probe
from nla.probes.variance import fve, fve_gain


def test_fve_by_hand():
    vectors = [[2.0, 0.0], [0.0, 5.0]]
    # The unit vectors' mean is (0.5, 0.5), so the denominator is 0.5. The errors are 0 and 2.
    assert fve([[7.0, 0.0], [3.0, 0.0]], vectors).value == pytest.approx(-1)
    assert fve(vectors, vectors).value == 1
    assert fve_gain(vectors, [[7.0, 0.0], [3.0, 0.0]], vectors).value == pytest.approx(2)


@pytest.mark.parametrize("arguments", [([[1, 0]], np.eye(2)), ([[1, 0]], [[1, 0]]), (np.eye(2), np.eye(2), [0])])
def test_fve_refuses_rows_that_do_not_pair(arguments):
    with pytest.raises(ValueError, match=r"pair|same|groups"):
        fve(*arguments)


def test_intervals_cover_the_truth_only_when_groups_are_drawn_together():
    generator, groups, covered = np.random.default_rng(0), np.repeat(np.arange(40), 10), np.zeros(2)
    for _ in range(60):
        values = generator.normal(size=40)[groups] + 0.1 * generator.normal(size=400)
        covered += [each.low < 0 < each.high for each in (bootstrap(values, groups), bootstrap(values))]
    assert covered[0] >= 52 and covered[1] < 40


def test_streamed_weighted_ridge_equals_scikit_learn():
    torch.manual_seed(0)
    inputs, targets, ridge = torch.randn(200, 6) + 3, torch.randn(200, 2), Ridge()
    weights = torch.rand(200)
    for rows in torch.arange(200).split(64):
        ridge.update(inputs[rows], targets[rows], weights[rows])
    alpha = 0.1 * float((weights @ (inputs - weights @ inputs / weights.sum()).square()).mean())
    expected = SklearnRidge(alpha).fit(inputs.numpy(), targets.numpy(), weights.numpy()).predict(inputs.numpy())
    assert ridge.solve(0.1)(inputs).numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("planted", "low", "high"), [(3.0, 0.9, 1.0), (0.0, 0.17, 0.33)])
def test_the_probe_finds_a_planted_label_and_no_other(planted, low, high):
    torch.manual_seed(0)
    labels = torch.randint(4, (1200,))
    inputs = torch.randn(1200, 20) + planted * torch.eye(20)[labels]
    probe = fit_probe(inputs[:800], labels[:800], torch.arange(800) // 8)
    assert low <= (probe(inputs[800:]) == labels[800:]).float().mean() <= high
