import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nla.probes.bootstrap import Estimate
from nla.probes.folds import PENALTIES, assign_folds, cross_fit
from nla.probes.layerwise import Target, sweep
from nla.probes.mentions import Names, mention_signal
from nla.probes.scores import auc, correlation
from nla.probes.settling import cuts, settled


@pytest.mark.parametrize("width", [12, 150])
def test_nested_fits_are_scikit_learns(width):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(100, width)) * generator.uniform(0.1, 30, width) + 50
    inputs[:, 3] = 7.1
    truth = inputs[:, :2] / inputs[:, :2].std(0) + generator.normal(size=(100, 2))
    folds = assign_folds(np.arange(100) // 2)
    ours = cross_fit(torch.tensor(inputs).float(), torch.tensor(truth).float()[None], folds).predictions[0]
    for held in (folds.numpy() == fold for fold in range(5)):
        grid, split = {"ridge__alpha": np.array(PENALTIES) * 100}, PredefinedSplit(folds.numpy()[~held])
        search = GridSearchCV(
            make_pipeline(StandardScaler(), Ridge()), grid, scoring="neg_mean_squared_error", cv=split
        )
        assert ours[held].numpy() == pytest.approx(
            search.fit(inputs[~held], truth[~held]).predict(inputs[held]), abs=0.01
        )


@pytest.mark.parametrize(("classes", "chance"), [(2, 0.5), (4, 0.25), (0, 0.0)])
def test_a_planted_cell_is_found_and_the_controls_are_at_chance(classes, chance):
    generator = np.random.default_rng(1)
    values = generator.integers(classes, size=300) if classes else generator.normal(size=300)
    cells = generator.normal(size=(6, 300, 40))
    cells[4, :, : max(classes, 1)] += 4 * (np.eye(classes)[values] if classes else values[:, None])
    target = Target(values, classify=bool(classes))
    found = sweep(target, enumerate(cells))
    assert found.best == 4 and target.score(found.chosen).low > 0.8
    assert abs(found.scores()[0].value - chance) < 0.1
    assert abs(target.score(found.chosen, shuffled=True).value - chance) < 0.1
    assert target.gain(found.chosen, found.fits[0]).low > 0.3


def test_choosing_among_many_cells_of_noise_finds_nothing():
    generator, chosen, greatest = np.random.default_rng(2), [], []
    for seed in range(8):
        target = Target(generator.integers(2, size=80), seed=seed)
        found = sweep(target, enumerate(generator.normal(size=(25, 80, 6))))
        chosen.append(target.score(found.chosen).value)
        greatest.append(max(score.value for score in found.scores().values()))
    assert abs(np.mean(chosen) - 0.5) < 0.06 and np.mean(greatest) > 0.6


def test_what_only_identifies_a_group_is_not_found_across_groups():
    generator, groups = np.random.default_rng(3), np.arange(400) // 5
    inputs, labels = generator.normal(size=(80, 100))[groups], generator.integers(2, size=80)[groups]
    leaky, grouped = Target(labels), Target(labels, groups)
    assert leaky.score(leaky.fit(inputs)).low > 0.9
    assert grouped.score(grouped.fit(inputs)).low < 0.5


def test_words_predict_what_they_say():
    labels = np.arange(60) % 2
    target = Target(labels)
    assert (
        target.score(target.fit_words([f'Expects "{["cats", "dogs"][n]}" {i}' for i, n in enumerate(labels)])).value
        == 1
    )
    assert target.score(target.fit_words([""] * 60)).value == 0.5


def test_scores_are_the_libraries_and_their_intervals_cover():
    generator, covered = np.random.default_rng(4), []
    for _ in range(100):
        positive = generator.random(120) < 0.3
        scores = generator.normal(size=120) + positive
        found = auc(scores, positive)
        covered.append(found.low < 0.7602 < found.high)
    assert 0.88 <= np.mean(covered) < 1
    assert auc(scores.round(), positive).value == pytest.approx(roc_auc_score(positive, scores.round()))
    assert correlation(scores, positive).value == pytest.approx(pearsonr(scores, positive)[0])
    assert correlation(scores, np.ones(120)) == Estimate(0, 0, 0)


def test_names_are_whole_words_and_the_longest_counts():
    names = Names(["India", "Africa", "South Africa", "C++"], {"India": ["Indian"]})
    text = r'Reading "Indiana, INDIAN\nIndia and South  Africa". Expects "…India", "C++" or "Africans".'
    assert names.count(text) == {"India": 2, "South Africa": 1, "C++": 1}


def test_the_mention_signal_follows_a_planted_preference_and_not_none():
    generator = np.random.default_rng(5)
    options = [["India", "France"], ["Japan", "India", "Egypt"]] * 100
    chances = [generator.dirichlet(np.ones(len(own)) / 2) for own in options]

    def signal(weights):
        samples = [[*generator.choice(own, 15, p=p), "Egypt"] for own, p in zip(options, weights, strict=True)]
        return mention_signal(samples, options, chances, ["A text"] * 200)

    planted, none = signal(chances), signal([None] * 200)
    assert planted.correlation.low > 0.9 and abs(planted.shuffled.value) < 0.15 and abs(none.correlation.value) < 0.15
    assert planted.invented.value == 1 / 32 and planted.mentioning.value == 1


def test_settling_needs_the_score_to_stay_up():
    curve = {layer: Estimate(v, v - 0.03, v + 0.03) for layer, v in enumerate([0.5, 0.99, 0.7, 0.98, 1.0])}
    assert settled(curve, 0.5, 1.0) == 3
    assert settled(dict.fromkeys(range(4), Estimate(0.52, 0.45, 0.6)), 0.5, 0.52) is None


def test_a_cut_keeps_the_layer_that_writes_the_answer():
    assert cuts(2, 8, 12) == {"cut": [0, 1, 2, 3, 4, 5, 6, 8], "safe_cut": list(range(9))}
    assert cuts(10, 11, 12) == {} == cuts(None, 5, 12)
