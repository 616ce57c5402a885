"""Probes over the layers, beside scikit-learn loops on the same folds and penalties, each with its shuffled control."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nla.models.model import Model
from nla.probes.folds import PENALTIES
from nla.probes.layerwise import Target, sweep

from .inputs import Inputs
from .job import Job
from .measure import Work

LAYERS, CLASSES = 4, 3


def by_groups(inputs: np.ndarray, codes: np.ndarray, folds: np.ndarray, penalties: np.ndarray) -> GridSearchCV:
    """The same procedure as ours: summed squared error over the inner folds."""

    def error(fitted: Ridge, held: np.ndarray, truth: np.ndarray) -> float:
        return -float(np.square(fitted.predict(held) - truth).sum())

    pipeline = make_pipeline(StandardScaler(), Ridge())
    return GridSearchCV(pipeline, {"ridge__alpha": penalties}, scoring=error, cv=PredefinedSplit(folds)).fit(
        inputs, codes
    )


def by_rows(inputs: np.ndarray, codes: np.ndarray, _folds: np.ndarray, penalties: np.ndarray) -> RidgeCV:
    """scikit-learn's fastest way. It leaves out rows, not groups, so its penalties can differ."""
    return make_pipeline(StandardScaler(), RidgeCV(penalties)).fit(inputs, codes)


def loop(fit: Callable, layers: np.ndarray, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    predictions = np.empty((len(layers), *codes.shape))
    for place, inputs in enumerate(layers):
        for held in (folds == fold for fold in np.unique(folds)):
            fitted = fit(inputs[~held], codes[~held], folds[~held], np.array(PENALTIES) * len(codes))
            predictions[place, held] = fitted.predict(inputs[held])
    return predictions


def probing(model: Model, inputs: Inputs, scale: int) -> Job:
    """The vectors are random, of the model's width, with a planted class. Their values do not change the time."""
    generator, count = np.random.default_rng(inputs.seed), 200 * scale
    labels = generator.integers(CLASSES, size=count)
    layers = generator.standard_normal((LAYERS, count, model.width), dtype=np.float32)
    layers[:, np.arange(count), labels] += 2
    codes, groups = np.eye(CLASSES, dtype=np.float32)[labels], np.arange(count) // 2

    def ours() -> np.ndarray:
        fits = sweep(Target(labels.astype(str), groups), enumerate(layers)).fits.values()
        return np.stack([fit.predictions[0] for fit in fits])

    def theirs(fit: Callable) -> Work:
        folds = Target(labels.astype(str), groups).folds.numpy()

        def work() -> np.ndarray | None:
            loop(fit, layers, generator.permutation(codes), folds)
            predictions = loop(fit, layers, codes, folds)
            return predictions if fit is by_groups else None

        return work

    peers = {"GridSearchCV": partial(theirs, by_groups), "RidgeCV, which ignores groups": partial(theirs, by_rows)}
    return Job(f"{LAYERS} layers × {count:,} rows", {"nla": lambda: ours, **peers})
