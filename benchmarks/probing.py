"""Probes over all layers, beside scikit-learn loops on the same folds and penalties.

    python benchmarks/probing.py [ROWS]

The activations are a real model's, on the generated reasoning task. Each side also fits the shuffled control.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nla
from nla.activations.snapshots import offsets_in, snapshot
from nla.data.contests import contests, one_each
from nla.models.tokens import encode
from nla.probes.folds import PENALTIES
from nla.probes.layerwise import Target, sweep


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


def main(count: int = 400) -> None:
    model, problems = nla.Model.load("HuggingFaceTB/SmolLM2-135M"), one_each(contests(0), 0).head(count)
    rows = encode(model.tokenizer, problems["text"].tolist())
    layers = snapshot(model, rows, range(model.depth), offsets_in(rows, ["-1"])).vectors[:, 0].numpy()
    target = Target(problems["answer"], problems["match"])
    codes, folds = (
        np.eye(len(target.classes), dtype=np.float32)[np.unique(problems["answer"], return_inverse=True)[1]],
        target.folds.numpy(),
    )
    began = time.perf_counter()
    ours = np.stack([fit.predictions[0] for fit in sweep(target, enumerate(layers)).fits.values()])
    seconds = time.perf_counter() - began
    print(f"{len(layers)} layers of {layers.shape[1]} x {layers.shape[2]}. nla: {seconds:.2f} s")
    for name, fit in {"GridSearchCV": by_groups, "RidgeCV": by_rows}.items():
        began = time.perf_counter()
        theirs = loop(fit, layers, codes, folds)
        alone = time.perf_counter() - began
        loop(fit, layers, np.random.default_rng(0).permutation(codes), folds)
        both = time.perf_counter() - began
        scores = [(each.argmax(-1) == codes.argmax(-1)).mean(1) for each in (ours, theirs)]
        print(
            f"{name}: {both:.2f} s, {both / seconds:.1f} times as long ({alone / seconds:.1f} without its control). "
            f"Accuracies differ by at most {np.abs(scores[0] - scores[1]).max():.4f}."
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
