import numpy as np
import pytest
from sklearn.decomposition import FactorAnalysis

from nla.probes.factors import Factors
from nla.probes.opinions import Groups, alignment


def test_factors_agree_with_scikit_learn_and_fill_gaps():
    generator = np.random.default_rng(0)
    table = generator.normal(size=(2000, 2)) @ generator.uniform(-1, 1, (2, 12)) + generator.normal(0, 0.6, (2000, 12))
    ours = Factors.fit(table, 2, 0)
    covariance = ours.loadings @ ours.loadings.T + np.diag(ours.noise)
    assert covariance == pytest.approx(FactorAnalysis(2).fit(table).get_covariance(), abs=0.03)
    gaps = generator.random(table.shape) < 0.4
    holed = Factors.fit(seen := np.where(gaps, np.nan, table), 2, 0)
    assert np.square(holed.predict(holed.embed(seen)) - table)[gaps].mean() < 0.65 * table.var()


def test_alignment_is_one_less_the_distance_that_answers_must_move():
    scale = [0, 0.5, 1]
    assert alignment([1, 0, 0], [0, 0, 1], scale) == 0 and alignment([1, 0, 0], [0, 1, 0], scale) == 0.5
    assert alignment([0.5, 0.5, 0], [0, 0.5, 0.5], []) == 0.5


@pytest.mark.parametrize("apart", [0, 4])
def test_groups_stand_apart_only_where_they_were_planted(apart):
    points = np.random.default_rng(0).normal(size=(300, 3)) + apart * np.eye(3).repeat([150, 100, 50], axis=0)
    groups = Groups.of(points, np.ones(300), 3, 0)
    assert (groups.silhouette > groups.chance) == bool(apart) == ((groups.labels[:150] == 0).mean() > 0.95)
