"""Ways to predict a person's answer with no language model."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from nla.learning.opinions.holdout import Asked, Holdout, codes, spread
from nla.probes.factors import Factors


def majorities(holdout: Holdout, asked: Asked) -> dict[str, np.ndarray]:
    """Each row's commonest training answer: among all, and among the person's party where the survey has one."""
    survey, options = holdout.survey, range(max(len(item.options) for item in holdout.survey.items))

    def counts(among: np.ndarray | slice) -> np.ndarray:
        return np.stack([(holdout.training[among] == option).sum(0) for option in options], axis=1)

    everyone = counts(slice(None))
    found = {"majority": everyone.argmax(1)[asked.items]}
    if survey.ideology:
        parties = np.unique(survey.traits[survey.ideology[0]], return_inverse=True)[1]
        # Everyone's answers break a tie.
        best = [(counts(parties == n) + everyone / (everyone.max() + 1)).argmax(1) for n in range(parties.max() + 1)]
        found["party_majority"] = np.stack(best)[parties[asked.people], asked.items]
    return found


class Filtering:
    """The factorisation, fitted to the training answers alone, and two ways to read an answer from it."""

    def __init__(self, holdout: Holdout, size: int, seed: int) -> None:
        self.items, self._options = holdout.survey.items, max(len(item.options) for item in holdout.survey.items)
        training = holdout.training[~holdout.new]
        self.factors = Factors.fit(spread(self.items, training), size, seed)
        self._readouts: dict[int, LogisticRegression | np.ndarray] = {}
        for unit in np.unique(holdout.units):
            vectors = self.embed(np.where(holdout.units == unit, -1, training))
            for item in np.flatnonzero(holdout.units == unit):
                given = np.unique(training[rows := training[:, item] >= 0, item])
                fitted = len(given) > 1 and LogisticRegression(max_iter=500).fit(vectors[rows], training[rows, item])
                self._readouts[int(item)] = fitted or np.eye(self._options)[given.max(initial=0)]

    def embed(self, answers: np.ndarray) -> np.ndarray:
        return self.factors.embed(spread(self.items, answers))

    def probabilities(self, asked: Asked) -> np.ndarray:
        return self.read(self.embed(asked.seen), asked.items)

    def read(self, vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
        """[row, option], by a logistic regression for each question on the people's vectors."""
        found = np.zeros((len(items), self._options))
        for item in np.unique(items):
            rows, readout = np.flatnonzero(items == item), self._readouts[item]
            if isinstance(readout, np.ndarray):
                found[rows] = readout
            else:
                found[np.ix_(rows, readout.classes_)] = readout.predict_proba(vectors[rows])
        return found

    def rounded(self, asked: Asked) -> np.ndarray:
        """The option that lies nearest to the product of the person's vector and the question's."""
        tables = list(map(codes, self.items))
        parts = np.split(self.factors.predict(self.embed(asked.seen)), np.cumsum([t.shape[1] for t in tables])[:-1], 1)
        return np.array([np.square(tables[n] - parts[n][row]).sum(1).argmin() for row, n in enumerate(asked.items)])
